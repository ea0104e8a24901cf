"""A quota of tool calls for each tenant, counted in the database so that all processes share it."""

import math
import time
from typing import NamedTuple

from mcp_reference_server.clients import TRIAL_TENANT
from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange


class Quota(NamedTuple):
    calls: int
    seconds: int


# The window is long enough to be probed over a connection with 400 ms of latency.
TRIAL_QUOTA = Quota(12, 10)
PAID_QUOTA = Quota(1_000_000, 60)

_COUNT_CALL_SQL = """
INSERT INTO quotas VALUES (?, 1, ?)
ON CONFLICT DO UPDATE SET calls = iif(expires > ?, calls + 1, 1), expires = iif(expires > ?, expires, excluded.expires)
RETURNING calls, expires
"""


class RateLimiter(Component):
    database: Database

    def get_quota(self, exchange: Exchange) -> Quota:
        return TRIAL_QUOTA if exchange.caller.tenant == TRIAL_TENANT else PAID_QUOTA

    def get_bucket(self, exchange: Exchange) -> str:
        return exchange.caller.tenant

    def check_quota(self, exchange: Exchange) -> None:
        if exchange.method == "tools/call":
            self.count_call(self.get_bucket(exchange), self.get_quota(exchange))

    def count_call(self, bucket: str, quota: Quota) -> None:
        """Count one call in `bucket`. A window starts at its first call, and throttled calls do not extend it."""
        now = time.time()
        calls, expires = self.database.fetch_rows(_COUNT_CALL_SQL, bucket, now + quota.seconds, now, now)[0]
        if calls > quota.calls:
            raise self.build_throttled_error(math.ceil(expires - now))

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return HttpError(
            429,
            "throttled",
            f"Quota exceeded. Try again in {wait_seconds} seconds.",
            {"Retry-After": str(wait_seconds)},
        )
