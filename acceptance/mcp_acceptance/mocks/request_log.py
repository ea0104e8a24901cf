"""Bounded in-memory logs of what the backend received."""

import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass, field

MAX_REQUESTS = 50_000
MAX_FINGERPRINTS = 100_000
MAX_FAULTS = 1_000
MAX_NAME_LENGTH = 80
_RUN_SECONDS = 3600


@dataclass(slots=True)
class ReceivedRequest:
    tool: str
    """The tool's name, or the method of a request that calls no tool."""
    marker: str
    key: list[str]
    """The fingerprint of its idempotency key."""
    at: float = field(default_factory=time.monotonic)
    receipt: str = field(default_factory=lambda: f"receipt-{secrets.token_hex(8)}")


class LogTruncatedError(Exception):
    """Entries were evicted, so a count could be too low and cause a false pass."""


class BoundedLog[T]:
    """The newest entries. `get_recent` raises while an evicted entry may belong to a run in progress."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._entries: OrderedDict[str, tuple[float, T]] = OrderedDict()
        self._complete_from = 0.0

    def put(self, name: str, value: T) -> None:
        self._entries[name] = time.monotonic(), value
        self._entries.move_to_end(name)
        if len(self._entries) > self._size:
            self._complete_from = self._entries.popitem(last=False)[1][0] + _RUN_SECONDS

    def get(self, name: str) -> T | None:
        return self._entries[name][1] if name in self._entries else None

    def get_recent(self, seconds: float) -> dict[str, T]:
        now = time.monotonic()
        if now < self._complete_from:
            raise LogTruncatedError(f"More than {self._size} entries were logged within an hour. Restart the backend.")
        return {name: value for name, (at, value) in self._entries.items() if now - at <= seconds}
