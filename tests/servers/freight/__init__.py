"""A freight-booking server whose expected decision is `accepted`. It shares no code with the reference server."""
