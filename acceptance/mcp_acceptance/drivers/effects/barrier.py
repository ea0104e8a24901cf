"""Waits until a lagging view of the target shows every earlier write."""

import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.transport.concurrency import SingleFlightCache

if TYPE_CHECKING:
    from mcp_acceptance.drivers.run_context import RunContext


class ConsistencyBarrier:
    """`write_and_confirm` makes an authorized write, waits until the view shows it, and returns its exchange."""

    def __init__(self, run: RunContext, write_and_confirm: Callable[[], Exchange]) -> None:
        self._run = run
        self._write_and_confirm = write_and_confirm
        self._latest = SingleFlightCache(self._confirm_write)
        self._failure: Inconclusive | None = None

    def wait(self, since: float = math.inf) -> Exchange:
        """Wait `policy.settle` past `since`, by default now, then for a later write to show. Return that control."""
        timestamp = min(since, time.monotonic())
        self._run.clock.wait_until(timestamp + self._run.profile.policy.settle)
        # After the queued attempts, so that one write serves them all.
        return self._latest.get_since(timestamp, self._run.http_client.rate_limiter.wait_for_short_queue)

    def _confirm_write(self) -> Exchange:
        if self._failure:
            raise self._failure
        try:
            return self._write_and_confirm()
        except Inconclusive as failure:
            self._failure = None if isinstance(failure, Transient) else failure
            raise
