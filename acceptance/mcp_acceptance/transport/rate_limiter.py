"""The budget of requests for a target, shared by every thread and revision."""

import bisect
import contextvars
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mcp_acceptance.model import limits
from mcp_acceptance.transport.clock import Clock

# Requests reach the target a little after they are sent, and with varying delay.
_MARGIN_SECONDS = 0.25
# A reservation may return calls at any time.
_POLL_SECONDS = 0.1
# Four shares may be withheld at once. They take at most half of what is left beside one probe's reservation.
_MAX_SHARE, _NEVER_WITHHELD = 12, 14

_reservation: contextvars.ContextVar[list[float] | None] = contextvars.ContextVar("reservation", default=None)


def estimate_usage(send_times: Sequence[float], now: float, window: float) -> float:
    """Return the most that a limiter can count of the sorted `send_times`, wherever its windows start.

    The strictest kind counts its current window, plus the previous one in proportion to the time that is left. To stay
    under it, calls after the first window's must be evenly spaced.
    """
    recent = bisect.bisect(send_times, now - window)
    usage = float(len(send_times) - recent)
    for send_time in send_times[bisect.bisect(send_times, now - 2 * window) :]:
        start = send_time if send_time > now - window else send_time + window
        current = bisect.bisect_left(send_times, start)
        previous = bisect.bisect_left(send_times, start - window if start == send_time else send_time)
        usage = max(usage, len(send_times) - current + (current - previous) * (1 - (now - start) / window))
    return usage


class RateLimiter:
    """A probe in progress has priority, then those that wait to reserve calls, then every other request."""

    def __init__(self, clock: Clock, calls: int | None = None, per: float = 0, *, is_per_tenant: bool = False) -> None:
        self.throttled_count = 0
        """Of calls that kept to the declared limit."""
        self.paused_until = 0.0
        self._clock = clock
        self._calls = calls
        self._window = per + _MARGIN_SECONDS
        self._lock = threading.Lock()
        self._send_times: list[float] = []
        self._reserved_times: list[float] = []
        """When each unused call was reserved. It expires after one window."""
        self._withheld_count = 0
        self._queue_lock = threading.Lock()
        self._reservation_lock = threading.Lock()
        self._probe_lock = threading.Lock()
        self._in_flight = threading.Semaphore(
            limits.REQUESTS_IN_FLIGHT if calls else limits.REQUESTS_IN_FLIGHT_UNDECLARED
        )
        self._other_tenant = RateLimiter(clock, calls, per) if is_per_tenant else None
        """The outsider's budget. Every other identity and credential is charged to the owner's tenant."""
        self._was_exhausted = self._is_halved = False
        self._queue_length = 0
        self._queue_changed = threading.Condition()

    @contextmanager
    def reserve_calls(self, call_count: int) -> Iterator[None]:
        """Wait first for the calls of a concurrent or timed probe, whose requests then wait for nothing."""
        if _reservation.get() is not None and not call_count:
            yield
            return
        reserved = []
        if call_count:
            with self._join_queue(), self._reservation_lock:
                self._clock.wait_until(self.paused_until)
                reserved = self._acquire_calls(call_count, self._probe_lock)
        try:
            with _reservation.set(reserved):
                yield
        finally:
            while reserved:
                self._release_call(reserved)

    @contextmanager
    def acquire_slot(self, *, counted: bool, is_other_tenant: bool = False) -> Iterator[None]:
        """Wait until one request may be sent."""
        other_tenant = self._other_tenant if counted and is_other_tenant else None
        # The first window's calls are sent together, so a limit that is in fact shared would throttle several at once.
        with self._acquire_slot(counted=counted and not (other_tenant and self._was_exhausted)):
            if other_tenant:
                other_tenant._release_call(other_tenant._acquire_calls(1), is_sent=True)
            yield

    @contextmanager
    def _acquire_slot(self, *, counted: bool) -> Iterator[None]:
        if (reserved := _reservation.get()) is not None:
            while counted and not self._release_call(reserved, is_sent=True) and self._calls:
                self.top_up(1)
            yield
            return
        with self._join_queue(), self._in_flight:
            with self._queue_lock:
                while self.paused_until > time.monotonic():
                    self._clock.wait_until(self.paused_until, "the target's throttling to end")
                if counted:
                    self._release_call(self._acquire_calls(1, self._reservation_lock, self._probe_lock), is_sent=True)
            yield

    def wait_for_short_queue(self) -> None:
        """Work that many requests will share loses nothing by following those that are queued."""
        with self._queue_changed:
            self._queue_changed.wait_for(lambda: self._queue_length < limits.REQUESTS_IN_FLIGHT_UNDECLARED)

    def top_up(self, call_count: int) -> None:
        """Wait inside a reservation until it holds `call_count` calls."""
        if (reserved := _reservation.get()) is not None and len(reserved) < call_count:
            with self._probe_lock:
                reserved += self._acquire_calls(max(0, call_count - len(reserved)))

    @contextmanager
    def withhold_calls(self, share_count: int) -> Iterator[Callable[[], None]]:
        """Withhold calls for a deadline, from the next reservation on. What it yields adds a share to a reservation."""
        size = max(0, min(_MAX_SHARE, ((self._calls or 0) - _NEVER_WITHHELD) // 8))
        shares = [size] * share_count

        def claim_share() -> None:
            with self._lock:
                if shares and (reserved := _reservation.get()) is not None:
                    self._withheld_count -= shares.pop()
                    reserved += (timestamps := [time.monotonic()] * size)
                    self._reserved_times += timestamps

        with self._lock:
            self._withheld_count += sum(shares)
        try:
            yield claim_share
        finally:
            with self._lock:
                self._withheld_count -= sum(shares)

    def wait_with_reserved_call(self, deadline: float, reason: str) -> None:
        """Wait inside a reservation, which then holds one call that can be sent exactly at `deadline`."""
        if not (reserved := _reservation.get()):
            return self._clock.wait_until(deadline, reason)
        while len(reserved) > 1:
            self._release_call(reserved)
        with self._clock.show_countdown(deadline, reason):
            self._clock.wait_until(deadline - self._window + _MARGIN_SECONDS)
            with self._probe_lock:
                self._release_call(reserved)
                reserved += self._acquire_calls(1)
            return self._clock.wait_until(deadline)

    def count_unlimited_call(self) -> None:
        """Count a call that is sent without waiting, against the reservation if there is one."""
        self._release_call(_reservation.get() or [])
        with self._lock:
            self._send_times.append(time.monotonic())

    def count_throttled_response(self) -> None:
        """Merge the tenants' budgets. If they were one already, halve it once: the limit is lower, or is shared."""
        with self._lock:
            self.throttled_count += 1
            if self._calls and not self._is_halved and not (self._other_tenant and self._was_exhausted):
                self._calls, self._is_halved = max(1, self._calls // 2), True
            self._other_tenant = None

    def count_calls_in_window(self) -> int:
        with self._lock:
            return len(self._send_times) - bisect.bisect(self._send_times, time.monotonic() - self._window)

    def wait_for_empty_window(self) -> None:
        self._clock.wait_until(max(self._send_times, default=0) + self._window, "the rate limit's window to pass")

    def pause(self, seconds: float) -> None:
        self.paused_until = max(self.paused_until, time.monotonic() + seconds)

    @contextmanager
    def _join_queue(self) -> Iterator[None]:
        with self._queue_changed:
            self._queue_length += 1
        try:
            yield
        finally:
            with self._queue_changed:
                self._queue_length -= 1
                if self._queue_length < limits.REQUESTS_IN_FLIGHT_UNDECLARED:
                    self._queue_changed.notify_all()

    def _acquire_calls(self, call_count: int, *priority_locks: threading.Lock) -> list[float]:
        while self._calls and call_count:
            for lock in priority_locks:
                with lock:
                    pass
            with self._lock:
                now, capacity = time.monotonic(), max(1, self._calls - self._withheld_count)
                del self._send_times[: bisect.bisect(self._send_times, now - 2 * self._window)]
                del self._reserved_times[: bisect.bisect(self._reserved_times, now - self._window)]
                call_count = min(call_count, capacity)
                # The last of these calls must find the usage below the capacity.
                max_usage = capacity - len(self._reserved_times) - call_count + 1
                usage = float(len(self._send_times))
                if usage < max_usage or (usage := estimate_usage(self._send_times, now, self._window)) < max_usage:
                    self._reserved_times += [now] * call_count
                    return [now] * call_count
                interval, self._was_exhausted = self._window / self._calls, True
                deadline = now + max(usage - max_usage, 0.25) * interval
                if 0 < max_usage <= len(self._send_times):
                    deadline = max(deadline, self._send_times[-max_usage] + self._window)
            with self._clock.show_countdown(deadline, "the declared rate limit"):
                self._clock.wait_until(min(deadline, now + _POLL_SECONDS))
        return []

    def _release_call(self, reserved: list[float], *, is_sent: bool = False) -> bool:
        """Remove one call from a reservation. Return False if it has none, or if that call has expired."""
        with self._lock:
            if not reserved or (timestamp := reserved.pop()) not in self._reserved_times:
                return False
            self._reserved_times.remove(timestamp)
            if is_sent:
                self._send_times.append(time.monotonic())
            return True
