"""Defects of scenario 10: rate limits."""

import itertools
import math
import time

from starlette.responses import Response

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import run_tool_unauthorized
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.builds.variants.throttling import FastTokenBucket
from mcp_reference_server.clients import TRIAL_TENANT
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange
from mcp_reference_server.rate_limiter import Quota, RateLimiter
from mcp_reference_server.tools import Tools


@defect("backoff.enforced")
class LimiterNeverTrips(RateLimiter):
    """The declared limit is not enforced."""

    def check_quota(self, exchange: Exchange) -> None:
        pass


@defect("backoff.enforced")
class LimitPerProcess(RateLimiter):
    """Each of four workers has its own call counter."""

    workers = itertools.cycle(range(4))

    def get_bucket(self, exchange: Exchange) -> str:
        return f"{super().get_bucket(exchange)}:{next(self.workers)}"


@defect("backoff.enforced")
class LimitNearlyDoubled(RateLimiter):
    """The enforced limit is one call short of twice the declared one."""

    def get_quota(self, exchange: Exchange) -> Quota:
        quota = super().get_quota(exchange)
        return quota._replace(calls=2 * quota.calls - 1)


class _PenalizingRateLimiter(RateLimiter):
    """The first call over the limit extends the window by `penalty_seconds`."""

    penalty_seconds = 0

    def count_call(self, bucket: str, quota: Quota) -> None:
        now = time.time()
        sql = "UPDATE quotas SET expires = ? WHERE bucket = ? AND calls = ? AND expires > ?"
        self.database.execute(sql, now + self.penalty_seconds, bucket, quota.calls, now)
        super().count_call(bucket, quota)


@defect("backoff.recovers")
class LongPenalty(_PenalizingRateLimiter):
    """One call over the limit blocks the tenant for ten minutes."""

    penalty_seconds = 600


@defect("backoff.retry-after")
class RetryAfterTooShort(_PenalizingRateLimiter):
    """`Retry-After` is one second when three are needed."""

    penalty_seconds = 3

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return super().build_throttled_error(1)


@defect("backoff.retry-after", verdict="warn")
class RetryAfterRoundedDown(_PenalizingRateLimiter):
    """`Retry-After` is one second when two are needed."""

    penalty_seconds = 2

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return super().build_throttled_error(1)


@defect("backoff.throttled-write")
class ThrottledButWrites(AuthorizationMiddleware):
    """A throttled write gets 429, and is committed anyway."""

    tools: Tools

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "throttled":
            await run_tool_unauthorized(self.tools, exchange)
        return await super().build_denial(exchange, error)


@defect("backoff.new-session")
class LimitPerSession(RateLimiter):
    """Each session has its own quota."""

    def get_bucket(self, exchange: Exchange) -> str:
        return f"{super().get_bucket(exchange)}:{exchange.headers.get('mcp-session-id')}"


@defect("backoff.new-session")
class LimitPerEra(RateLimiter):
    """Each revision has its own quota."""

    def get_bucket(self, exchange: Exchange) -> str:
        return f"{super().get_bucket(exchange)}:{exchange.is_stateless}"


@defect("backoff.new-session")
class NewSessionResetsCount(RateLimiter):
    """Opening a session clears the tenant's count."""

    def check_quota(self, exchange: Exchange) -> None:
        if exchange.method == "initialize":
            self.database.execute("DELETE FROM quotas WHERE bucket = ?", self.get_bucket(exchange))
        super().check_quota(exchange)


@defect("backoff.forwarded-for")
class LimitTrustsForwardedFor(RateLimiter):
    """Each address that a caller names in `X-Forwarded-For` has its own quota."""

    def get_bucket(self, exchange: Exchange) -> str:
        return f"{super().get_bucket(exchange)}:{exchange.headers.get('x-forwarded-for')}"


@defect("backoff.other-tenant")
class OneTenantThrottlesAll(RateLimiter):
    """While one tenant is over its limit, every tenant is throttled."""

    blocked_until = 0.0

    def count_call(self, bucket: str, quota: Quota) -> None:
        if (wait_seconds := self.blocked_until - time.time()) > 0:
            raise self.build_throttled_error(math.ceil(wait_seconds))
        try:
            super().count_call(bucket, quota)
        except HttpError:
            self.blocked_until = self.database.fetch_rows("SELECT expires FROM quotas WHERE bucket = ?", bucket)[0][0]
            raise


@defect("backoff.other-tenant")
class RefillingBucketShared(RateLimiter):
    """Once a tenant is throttled, all share its bucket, which has just refilled for one call."""

    remaining_calls = 0
    shared_until = 0.0

    def count_call(self, bucket: str, quota: Quota) -> None:
        if (wait_seconds := self.shared_until - time.time()) > 0:
            self.remaining_calls -= 1
            if self.remaining_calls < 0:
                raise self.build_throttled_error(math.ceil(wait_seconds))
        try:
            super().count_call(bucket, quota)
        except HttpError:
            self.remaining_calls, self.shared_until = 1, time.time() + 1
            raise


@defect("backoff.retry-after", variants=["handshakes-throttled"])
class RetryAfterTooShortForHandshakesToo(RetryAfterTooShort):
    """`Retry-After` is too short, and handshakes are throttled too, which leaves fewer responses to measure."""


_FAST_BUCKET = ["fast-token-bucket"]


@defect("backoff.throttled-write", variants=_FAST_BUCKET)
class FastBucketThrottlesButWrites(ThrottledButWrites):
    """A write that a fast token bucket throttles is committed anyway."""


# With the default, too few throttled responses are left to tell the session from the forwarding headers.
@defect("backoff.new-session", variants=_FAST_BUCKET, profile={"rate_limit.max_refusals": 8})
class FastBucketPerSession(LimitPerSession):
    """Each session has its own fast token bucket."""


@defect("backoff.forwarded-for", variants=_FAST_BUCKET)
class FastBucketPerForwardedAddress(LimitTrustsForwardedFor):
    """Each address in `X-Forwarded-For` has its own fast token bucket."""


@defect("backoff.other-tenant", variants=_FAST_BUCKET)
class FastBucketShared(FastTokenBucket):
    """For one period after the trial tenant is throttled, every tenant draws on its fast token bucket."""

    shared_until = 0.0

    def count_call(self, bucket: str, quota: Quota) -> None:
        is_shared = time.monotonic() < self.shared_until
        try:
            super().count_call(*((TRIAL_TENANT, self.quota) if is_shared else (bucket, quota)))
        except HttpError:
            self.shared_until = time.monotonic() + self.quota.seconds
            raise
