"""Variants of throttling."""

import math
import time
from email.utils import formatdate
from typing import ClassVar

import anyio
from starlette.responses import Response
from starlette.types import Send

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import (
    ResultEditingMiddleware,
    build_rpc_error,
    build_rpc_result,
    build_text_result,
)
from mcp_reference_server.builds.registry import variant
from mcp_reference_server.clients import TRIAL_TENANT, Client
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.issuer import Form, Issuer
from mcp_reference_server.rate_limiter import Quota, RateLimiter

_TEXT_HINT_PROFILE = {"rate_limit.refusal": r"Quota exceeded\. Try again in (\d+) seconds"}


@variant(10)
class Bare429(RateLimiter):
    """A throttled call gets 429 with no wait hint."""

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return HttpError(429, "throttled", "Too many requests.")


@variant(10)
class RetryAfterDate(RateLimiter):
    """`Retry-After` is an HTTP date."""

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        date = formatdate(time.time() + wait_seconds + 1, usegmt=True)  # A date drops the fraction of a second.
        return HttpError(429, "throttled", "Too many requests.", {"Retry-After": date})


@variant(10)
class RetryAfterZero(RateLimiter):
    """`Retry-After` is always zero, which is no hint at all."""

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return HttpError(429, "throttled", "Too many requests.", {"Retry-After": "0"})


@variant(10)
class ResetHeaderOnly(RateLimiter):
    """The wait is in `RateLimit-Reset`, with no `Retry-After`."""

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return HttpError(429, "throttled", "Too many requests.", {"RateLimit-Reset": str(wait_seconds)})


@variant(10)
class RetryAfterOnly(RateLimiter):
    """A throttled call gets 403, and only `Retry-After` shows the cause."""

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        return HttpError(403, "forbidden", "Forbidden.", {"Retry-After": str(wait_seconds)})


@variant(10, profile=_TEXT_HINT_PROFILE)
class Throttle503(RateLimiter):
    """A throttled call gets 503."""

    def build_throttled_error(self, wait_seconds: int) -> HttpError:
        error = super().build_throttled_error(wait_seconds)
        error.status = 503
        return error


@variant(10, profile=_TEXT_HINT_PROFILE)
class ThrottleAsRpcError(AuthorizationMiddleware):
    """A throttled call gets 200 and -32000, with the wait in the message text."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "throttled":
            return build_rpc_error(exchange, -32000, str(error))
        return await super().build_denial(exchange, error)


@variant(10, profile=_TEXT_HINT_PROFILE)
class ThrottleAsToolError(AuthorizationMiddleware):
    """A throttled call gets a result with `isError`, with the wait in the message text."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "throttled":
            return build_rpc_result(exchange, build_text_result(str(error), is_error=True))
        return await super().build_denial(exchange, error)


@variant(10, profile={"rate_limit.refusal": "Quota exceeded"})
class ThrottleSaysLater(AuthorizationMiddleware):
    """A throttled call gets -32000 and "try again later", where the only number is the error's code."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "throttled":
            return build_rpc_error(exchange, -32000, "Quota exceeded, try again later")
        return await super().build_denial(exchange, error)


@variant(10)
class LimitPerTool(RateLimiter):
    """Each tool has its own quota."""

    def get_bucket(self, exchange: Exchange) -> str:
        return f"{super().get_bucket(exchange)}:{exchange.tool}"


@variant(1, 2, 4)
class InitializeLimited(RateLimiter):
    """`initialize` has its own limit: 10 a second."""

    def check_quota(self, exchange: Exchange) -> None:
        if exchange.method == "initialize":
            self.count_call("initialize", Quota(10, 1))
        super().check_quota(exchange)


@variant(1, 2, 3, 4)
class TokenEndpointLimited(Issuer):
    """The token endpoint has its own limit: 10 a second."""

    rate_limiter: RateLimiter

    def issue_token(self, client: Client, form: Form) -> Json:
        self.rate_limiter.count_call("token-endpoint", Quota(10, 1))
        return super().issue_token(client, form)


@variant(4, 10, profile={"steps.read": None})
class BurstOnRecord(RateLimiter):
    """The profile has no `read` step, so the burst reads a record."""


@variant(6)
class QuotaInEveryResult(ResultEditingMiddleware):
    """Every result, errors included, reports the remaining quota in `_meta`."""

    def edit_result(self, exchange: Exchange, result: Json) -> None:
        super().edit_result(exchange, result)
        result["_meta"] = result.get("_meta", {}) | {"example.disputes/rateLimit": {"remaining": 99}}


@variant(10)
class HandshakesThrottled(RateLimiter):
    """A tenant that is over its limit cannot open a session either."""

    def check_quota(self, exchange: Exchange) -> None:
        if exchange.method == "initialize":
            self.count_call(self.get_bucket(exchange), self.get_quota(exchange))
        super().check_quota(exchange)


class _DelayedMiddleware(AuthorizationMiddleware):
    latency = 0.08

    async def handle_request(self, exchange: Exchange, send: Send) -> None:
        await anyio.sleep(self.latency)
        await super().handle_request(exchange, send)


class _DistantMiddleware(_DelayedMiddleware):
    latency = 0.25


@variant(10, extra=[_DistantMiddleware], profile={"rate_limit.per": "3s"})
class ShortWindowFarAway(RateLimiter):
    """The window is 3 seconds, and each request takes 250 ms, so sequential calls never reach the limit."""

    def get_quota(self, exchange: Exchange) -> Quota:
        return super().get_quota(exchange)._replace(seconds=3)


@variant(10, extra=[_DelayedMiddleware], profile={"rate_limit.calls": 20, "rate_limit.per": "2s"})
class FastTokenBucket(RateLimiter):
    """The limit is a token bucket that regains a call in about one round trip."""

    quota = Quota(20, 2)
    balances: ClassVar[dict[str, tuple[float, float]]] = {}
    """Each bucket's tokens, and when they were counted."""

    def get_quota(self, exchange: Exchange) -> Quota:
        return self.quota if exchange.caller.tenant == TRIAL_TENANT else super().get_quota(exchange)

    def count_call(self, bucket: str, quota: Quota) -> None:
        now, rate = time.monotonic(), quota.calls / quota.seconds
        tokens, counted_at = self.balances.get(bucket, (quota.calls, now))
        if (tokens := min(quota.calls, tokens + (now - counted_at) * rate)) < 1:
            raise self.build_throttled_error(math.ceil((1 - tokens) / rate))
        self.balances[bucket] = tokens - 1, now


@variant(10, extra=[_DistantMiddleware])
class WindowEndsDuringProbes(RateLimiter):
    """A fixed window happens to end just after its first throttled call."""

    has_ended = False

    def count_call(self, bucket: str, quota: Quota) -> None:
        try:
            super().count_call(bucket, quota)
        except HttpError:
            if not self.has_ended:
                self.has_ended = True
                self.database.execute("DELETE FROM quotas WHERE bucket = ?", bucket)
            raise
