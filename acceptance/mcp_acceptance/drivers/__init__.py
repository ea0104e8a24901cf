"""A target as the checks see it: roles, steps, credentials, counters and logs."""
