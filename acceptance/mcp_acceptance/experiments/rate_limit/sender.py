"""Sends calls past the rate limiter until one is rejected, and keeps the rejections within their budget."""

import math
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace

from mcp_acceptance.judgment.classification import parse_retry_after
from mcp_acceptance.model import limits
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.safeguards import RateLimit
from mcp_acceptance.transport.concurrency import run_in_background

_MAX_FAULTS = 3
_FAST_RATE_FACTOR = 6
_LATENCY_SAMPLES = 9


@dataclass(frozen=True, kw_only=True)
class Pacing:
    """A call past the allowance is an excess call. Any excess call in flight may be rejected."""

    get_allowance: Callable[[int], float] = lambda _: 0
    """Maps the number of calls served so far to the number that the declared limit allows."""
    sequential_count: int = 1
    """Excess calls do not overlap until this many calls are served, since a full window rejects them all."""
    max_count: float = math.inf
    has_own_window: bool = False
    """Whether `max_count` fits in an empty window, so that only a token bucket can reject a later call."""
    expects_service: bool = False
    """Whether a rejection fails a check, so that none need be kept for the retry."""


class BurstSender:
    def __init__(self, limit: RateLimit) -> None:
        self.limit = limit
        self.rate = limit.calls / limit.per
        self.budget = limit.max_refusals
        """How many more calls may be rejected."""
        self.withheld = 1
        """How many of them are kept for the retry."""
        self.served: list[Exchange] = []
        self._signatures: list[tuple[object, ...]] = []
        self._fault_count = self._consecutive_faults = 0

    @property
    def probe_budget(self) -> int:
        return self.budget - self.withheld

    @property
    def latency(self) -> float:
        return max(0.001, statistics.median(exchange.seconds for exchange in self.served[-_LATENCY_SAMPLES:]))

    def get_served(self, identity_name: str, since: float, until: float = math.inf) -> list[Exchange]:
        """Return that identity's served calls that were sent in the interval, in the order of their responses."""
        calls = (call for call in self.served if call.request.identity_name == identity_name)
        return [call for call in calls if since <= call.sent_at < until]

    def send_until_rejected(
        self, send: Callable[[], Exchange], is_done: Callable[[int, Exchange], bool], pacing: Pacing
    ) -> Exchange:
        """Return the last rejection, or else the last served call once `is_done(served_count, that call)`."""
        pending, sent_count, served_count, sent_at = dict[Future[Exchange], bool](), 0, 0, 0.0
        result: Exchange | None = None
        while pending or not result:
            is_excess = sent_count >= pacing.get_allowance(served_count)
            excess_width = 1 if served_count < pacing.sequential_count else self._get_excess_width(pacing)
            has_room = len(pending) < max(self._get_allowed_width(), is_excess * excess_width)
            has_room &= not (is_excess and sum(pending.values()) >= excess_width)
            has_room &= not result and served_count + len(pending) < pacing.max_count
            is_fast = pacing.expects_service or not is_excess
            interval = 1 / (_FAST_RATE_FACTOR * self.rate if is_fast else self._get_draining_rate())
            delay = sent_at + interval - time.monotonic() if has_room else None
            if not pending or (delay is not None and delay <= 0):
                pending[run_in_background(send)] = is_excess
                sent_count, sent_at = sent_count + 1, time.monotonic()
                continue
            for future in wait(pending, delay, FIRST_COMPLETED).done:
                del pending[future]
                if (exchange := _classify_wait_hint(future.result())).outcome is Outcome.SERVED:
                    self.served.append(exchange)
                    served_count, self._consecutive_faults = served_count + 1, 0
                    if not result and (is_done(served_count, exchange) or served_count >= pacing.max_count):
                        result = exchange
                elif self._count_rejection(exchange):
                    is_later = not result or result.outcome is Outcome.SERVED or result.sent_at < exchange.sent_at
                    result = exchange if is_later else result
        return result

    def send_once(self, send: Callable[[], Exchange]) -> Exchange:
        """The call is repeated only after a fault, and is not added to `served`."""
        while (exchange := _classify_wait_hint(send())).outcome is not Outcome.SERVED:
            if self._count_rejection(exchange):
                break
        return exchange

    def _get_allowed_width(self) -> int:
        """Allowed calls overlap by more than the budget only if the window would otherwise end before the probes."""
        seconds = max(self.limit.per / 2 - 2 * self.latency, self.latency)
        width = math.ceil(self.limit.calls * self.latency / seconds)
        return max(min(width, max(limits.REQUESTS_IN_FLIGHT, self.probe_budget)), min(self.probe_budget, 3))

    def _get_excess_width(self, pacing: Pacing) -> int:
        budget = self.budget if pacing.expects_service else self.probe_budget
        return budget + pacing.has_own_window * round(self.rate * self.latency)

    def _get_draining_rate(self) -> float:
        """A token bucket rejects the surplus of one round trip before its first rejection is seen."""
        return self.rate + min(self.rate, max(self.probe_budget, 3) / 4 / self.latency)

    def _count_rejection(self, exchange: Exchange) -> bool:
        """Return False if `exchange` may be a fault, or another limiter's response, so that the call is repeated."""
        if exchange.outcome in (Outcome.UNAVAILABLE, Outcome.SERVER_ERROR):
            self._fault_count += 1
            self._consecutive_faults += 1
            if self._consecutive_faults < _MAX_FAULTS and self._fault_count <= _MAX_FAULTS + len(self.served) / 10:
                return False
        signature = exchange.status, exchange.kind, re.sub(r"\S*\d\S*", "", exchange.text)
        is_known = not self._signatures or signature in self._signatures
        self._signatures.append(signature)
        self.budget -= 1
        return is_known or exchange.outcome is not Outcome.THROTTLED or self.probe_budget < 1


def _classify_wait_hint(exchange: Exchange) -> Exchange:
    """During a burst, an error with `Retry-After` is throttling whatever its status."""
    if exchange.outcome is Outcome.SERVED or (hint := parse_retry_after(exchange)) is None:
        return exchange
    return replace(exchange, classification=Outcome.THROTTLED, wait_hint=hint or exchange.wait_hint or 0)
