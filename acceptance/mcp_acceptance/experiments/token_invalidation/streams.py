"""Holds a stream open with the token under test, beside a control stream with the owner's token."""

import math
import time
from concurrent.futures import Future

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.invalidation import StreamObservation
from mcp_acceptance.protocol.streams import Stream
from mcp_acceptance.transport.concurrency import run_in_background

_MIN_GRACE_SECONDS = 2
_CONTROL_MARGIN_SECONDS = 1
_POLL_SECONDS = 0.1
_MAX_SECONDS = 24 * 3600


class StreamMonitor:
    def __init__(self, client: IdentityClient) -> None:
        self._context = context = client.context
        self._deadline = math.inf
        # In the background, since some servers send a stream's headers only with its first event.
        self._control = run_in_background(lambda: Stream(context.owner.with_new_session().session, _MAX_SECONDS))
        self._stream = run_in_background(lambda: Stream(client.session, _MAX_SECONDS))
        self._closure = run_in_background(self._wait_for_closure)

    def start_grace_period(self) -> None:
        """Call it when the token's other requests must be denied."""
        self._deadline = time.monotonic() + max(self._context.policy.settle, _MIN_GRACE_SECONDS)

    def observe_closure(self, event_at: float, default_exchange: Exchange) -> StreamObservation | None:
        """Wait for the stream or the grace period to end. Return None if no stream was opened."""
        if not self._stream.done() or not (stream := self._stream.result()).was_opened:
            return None
        closed_at, is_control_open = self._closure.result()
        stream.close()
        return StreamObservation(
            exchange=stream.exchange or default_exchange,
            closed_after=None if closed_at is None else closed_at - event_at,
            timeout=self._deadline - event_at,
            is_control_open=is_control_open,
        )

    def close(self) -> None:
        def close_stream(future: Future[Stream]) -> None:
            future.result().close()

        self._deadline = 0
        for future in (self._stream, self._control):
            future.add_done_callback(close_stream)

    def _wait_for_closure(self) -> tuple[float | None, bool]:
        stream = self._stream.result()
        while not stream.wait_for_end(_POLL_SECONDS):
            if time.monotonic() > self._deadline or self._context.clock.is_halted:
                return None, True
        closed_at = time.monotonic()
        return closed_at, not self._control.result().wait_for_end(_CONTROL_MARGIN_SECONDS)
