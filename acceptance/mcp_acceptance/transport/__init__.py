"""The HTTP client: origin allow list, deadlines, retries, rate limiting and recording."""
