"""Judges how a client of the mock backend, whether a gateway or a host, retries a throttled call."""

from collections.abc import Sequence
from itertools import pairwise

from mcp_acceptance.judgment.assertions import assert_that
from mcp_acceptance.model.backend import RETRY_AFTER_SECONDS
from mcp_acceptance.model.exchange import Exchange

_TIMER_TOLERANCE = 0.05


def assert_attempts_bounded(attempt_count: int, max_attempts: int, *exchanges: Exchange) -> None:
    message = f"One call reached the backend {attempt_count} times; policy.backoff.attempts is {max_attempts}."
    assert_that(attempt_count <= max_attempts, message, *exchanges)


def assert_retry_after_obeyed(arrival_times: Sequence[float], *exchanges: Exchange) -> str:
    """Return a summary."""
    if len(arrival_times) < 2:
        return "The throttled call was not retried."
    delay = min(later - earlier for earlier, later in pairwise(arrival_times))
    summary = f"Retry-After was {RETRY_AFTER_SECONDS} s, and the call was retried after {delay:.2f} s."
    assert_that(delay >= RETRY_AFTER_SECONDS - _TIMER_TOLERANCE, summary, *exchanges)
    return summary
