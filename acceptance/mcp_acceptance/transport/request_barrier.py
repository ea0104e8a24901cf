"""Makes requests arrive together: each sends its headers, and holds its body back until all have done so."""

import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from mcp_acceptance.transport.concurrency import run_concurrently

_TIMEOUT_SECONDS = 1

_barrier: contextvars.ContextVar[threading.Barrier | None] = contextvars.ContextVar("barrier", default=None)


def race[T](jobs: Sequence[Callable[[], T]]) -> list[T]:
    """The first request of each job is in the race."""
    barrier = threading.Barrier(len(jobs), timeout=_TIMEOUT_SECONDS)

    def run_job(job: Callable[[], T]) -> T:
        _barrier.set(barrier)
        return job()

    return run_concurrently(partial(run_job, job) for job in jobs)


def wait_at_barrier() -> None:
    if barrier := _barrier.get():
        _barrier.set(None)
        with suppress(threading.BrokenBarrierError):
            barrier.wait()


@contextmanager
def bypass_barrier() -> Iterator[None]:
    """For a request that a job in the race needs first, such as for a token."""
    token = _barrier.set(None)
    try:
        yield
    finally:
        _barrier.reset(token)
