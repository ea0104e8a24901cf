"""Waits that end when the run is interrupted or the target has an outage."""

import contextvars
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from mcp_acceptance.model.errors import Interrupted, Outage

_ignores_interrupts = contextvars.ContextVar("ignores_interrupts", default=False)
_on_wait = contextvars.ContextVar[Callable[[], None]]("on_wait", default=lambda: None)


class Clock:
    def __init__(self) -> None:
        self.started_at = time.monotonic()
        self.interrupted = False
        self.outage: str | None = None
        self.waits: dict[object, tuple[str, float]] = {}
        """The reason and the deadline of each wait in progress."""
        self._halted = threading.Event()

    def interrupt(self) -> None:
        self.interrupted = True
        self._halted.set()

    def declare_outage(self, reason: str) -> None:
        self.outage = self.outage or reason
        self._halted.set()

    @property
    def is_halted(self) -> bool:
        return self._halted.is_set()

    @property
    def ignores_interrupts(self) -> bool:
        return _ignores_interrupts.get()

    @contextmanager
    def ignore_interrupts(self) -> Iterator[None]:
        """For cleanup, which continues after an interruption or an outage."""
        with _ignores_interrupts.set(True):
            yield

    @contextmanager
    def notify_on_wait(self, callback: Callable[[], None]) -> Iterator[None]:
        """Call `callback` whenever this thread, or one that it starts, begins a wait that has a reason."""
        with _on_wait.set(callback):
            yield

    def raise_if_halted(self) -> None:
        if self.is_halted and not self.ignores_interrupts:
            raise Interrupted if self.interrupted else Outage(str(self.outage))

    def sleep(self, seconds: float, reason: str = "") -> None:
        self.wait_until(time.monotonic() + seconds, reason)

    def wait_until(self, deadline: float, reason: str = "") -> None:
        with self.show_countdown(deadline, reason):
            remaining = max(0.0, deadline - time.monotonic())
            if self.ignores_interrupts:
                time.sleep(remaining)
            else:
                self._halted.wait(remaining)
        self.raise_if_halted()

    @contextmanager
    def show_countdown(self, deadline: float, reason: str) -> Iterator[None]:
        key = object()
        if reason:
            self.waits[key] = (reason, deadline)
            _on_wait.get()()
        try:
            yield
        finally:
            self.waits.pop(key, None)

    def poll_until(self, deadline: float, first_interval: float = 0.1, reason: str = "") -> Iterator[None]:
        """Yield now, at doubling intervals, and a last time once `deadline` has passed."""
        interval = first_interval
        with self.show_countdown(deadline, reason):
            while time.monotonic() < deadline:
                yield
                self.wait_until(min(time.monotonic() + interval, deadline))
                interval *= 2
        yield


def get_jitter(minimum: float, maximum: float) -> float:
    # Not the global generator, which Hypothesis seeds and inspects from other threads.
    return random.SystemRandom().uniform(minimum, maximum)
