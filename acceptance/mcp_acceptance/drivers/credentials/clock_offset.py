"""Estimates how far a server's clock is from the local one, from its `Date` headers."""

import time
from collections.abc import Iterable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz

from mcp_acceptance.model.exchange import Exchange

# `Date` is rounded down to the second, and some servers cache it for another second.
_DATE_LAG_SECONDS = 2


def estimate_clock_offset(exchanges: Iterable[Exchange]) -> float | None:
    """Return server time minus local time: a lower bound, so that no expiry is expected early. None with no `Date`."""
    epoch, lower_bounds = time.time() - time.monotonic(), []
    for exchange in exchanges:
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(exchange.headers.get("date", "")):
                lower_bounds.append((mktime_tz(date) - epoch - exchange.ended_at, exchange.seconds))
    if not lower_bounds:
        return None
    offset, latency = max(lower_bounds)
    return 0 if -_DATE_LAG_SECONDS - latency <= offset <= 0 else offset
