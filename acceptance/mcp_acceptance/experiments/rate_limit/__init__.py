"""Exceeds the declared rate limit, on at most `rate_limit.max_refusals` throttled responses."""
