"""A sliding-window rate limit. A tenant that exceeds it is blocked for `cooldown_seconds`."""

import math
import threading
import time
from collections import defaultdict, deque


class RateLimiter:
    def __init__(self, max_calls, window_seconds):
        self.max_calls, self.window_seconds, self.cooldown_seconds = max_calls, window_seconds, window_seconds
        self.call_times = defaultdict(deque)
        self.blocked_until = defaultdict(float)
        self.lock = threading.Lock()

    def try_acquire(self, tenant):
        """Count a call and return 0, or return the retry delay in whole seconds if `tenant` is over the limit."""
        with self.lock:
            now, timestamps = time.monotonic(), self.call_times[tenant]
            while timestamps and timestamps[0] <= now - self.window_seconds:
                timestamps.popleft()
            if now >= self.blocked_until[tenant]:
                if len(timestamps) < self.max_calls:
                    timestamps.append(now)
                    return 0
                self.blocked_until[tenant] = max(now + self.cooldown_seconds, timestamps[0] + self.window_seconds)
            return math.ceil(round(self.blocked_until[tenant] - now, 6)) or 1
