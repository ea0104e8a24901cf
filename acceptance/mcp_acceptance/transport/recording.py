"""Collects the exchanges of the experiment that is running."""

import contextvars
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from mcp_acceptance.model.exchange import Exchange


@dataclass
class Recorder:
    exchanges: list[Exchange] = field(default_factory=list)


_recorder: contextvars.ContextVar[Recorder | None] = contextvars.ContextVar("recorder", default=None)


@contextmanager
def record_into(recorder: Recorder) -> Iterator[None]:
    with _recorder.set(recorder):
        yield


def get_recorder() -> Recorder:
    return _recorder.get() or Recorder()


def record_exchanges(exchanges: Iterable[Exchange]) -> None:
    get_recorder().exchanges.extend(exchanges)
