"""Separates invalid credentials, since some servers lock out a caller who sends several in a row."""

import contextvars
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_has_priority = contextvars.ContextVar("has_priority", default=False)


class LockoutGuard:
    """A reentrant FIFO semaphore, held from an invalid credential until the valid call after it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._queues: dict[bool, deque[tuple[int, threading.Event]]] = {True: deque(), False: deque()}
        """The waiting threads, by whether they have priority."""
        self._holders: list[int] = []
        self._block_count = 0
        self.capacity = 2
        """The most invalid credentials in a row. The strictest usual lockout is at the third."""

    @property
    def waiting_count(self) -> int:
        return sum(map(len, self._queues.values()))

    @property
    def is_prioritized(self) -> bool:
        return _has_priority.get()

    @contextmanager
    def prioritize(self) -> Iterator[None]:
        """Put this context's callers at the head of the queue. For attempts whose time is measured."""
        with _has_priority.set(True):
            yield

    @contextmanager
    def block_low_priority(self) -> Iterator[None]:
        """Block low-priority callers until the context exits, so that none holds it at a deadline."""
        with self._lock:
            self._block_count += 1
        try:
            with self.prioritize():
                yield
        finally:
            with self._lock:
                self._block_count -= 1
                self._admit_next()

    def __enter__(self) -> None:
        with self._lock:
            if (thread_id := threading.get_ident()) in self._holders:
                self._holders.append(thread_id)
                return
            self._queues[_has_priority.get()].append((thread_id, admitted := threading.Event()))
            self._admit_next()
        admitted.wait()

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders.remove(threading.get_ident())
            self._admit_next()

    def _admit_next(self) -> None:
        while len(set(self._holders)) < self.capacity and (
            queue := self._queues[bool(self._queues[True] or self._block_count)]
        ):
            thread_id, admitted = queue.popleft()
            self._holders.append(thread_id)
            admitted.set()
