"""Threads that inherit their caller's context, and caches that run their function in one thread at a time."""

import contextvars
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, cast

from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Outage, Transient

_threads: set[object] = set()


def count_threads() -> int:
    """Of those that `run_in_background` started."""
    return len(_threads)


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Run in a daemon thread that shares the caller's recorder and rate limit reservation."""
    _threads.add(future := Future[T]())
    future.add_done_callback(_threads.discard)
    context = contextvars.copy_context()
    threading.Thread(target=_resolve_future, args=(future, function), daemon=True, context=context).start()
    return future


def run_concurrently[T](functions: Iterable[Callable[[], T]], max_threads: float = math.inf) -> list[T]:
    """Run all to completion, then raise the first error. The calling thread runs some of them.

    While `max_threads` threads exist, the rest wait for their turn, so they must not depend on each other.
    """
    tasks = deque((Future[T](), function, contextvars.copy_context()) for function in functions)
    futures = [future for future, *_ in tasks]

    def run_tasks() -> None:
        with suppress(IndexError):
            while True:
                future, function, context = tasks.popleft()
                if tasks and count_threads() < max_threads:
                    run_in_background(run_tasks)
                context.run(_resolve_future, future, function)

    run_tasks()
    if errors := [error for future in futures if (error := future.exception())]:
        raise next((error for error in errors if isinstance(error, AssertionError)), errors[0])
    return [future.result() for future in futures]


def run_in_pool[T](functions: Iterable[Callable[[], T]]) -> list[T]:
    """For work that may overlap, but need not."""
    return run_concurrently(functions, limits.POOL_THREADS)


def _resolve_future[T](future: Future[T], function: Callable[[], T]) -> None:
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


class Once[T]:
    """The first caller runs `function`, and all get its value or error. `Transient` and `Outage` are not kept."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._future: Future[T] = Future()

    def __call__(self) -> T:
        with self._lock:
            if not self._future.done():
                try:
                    self._future.set_result(self._function())
                except Transient, Outage:
                    raise
                except Exception as error:
                    self._future.set_exception(error)
        return self._future.result()


def cached_method[S, **P, T](method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Like `functools.cache`, but stored on the first argument, and with the semantics of `Once`."""

    @wraps(method)
    def get_cached(instance: S, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        cache: dict[Hashable, Once[Any]] = vars(instance).setdefault("_cached_calls", {})
        key = method, arguments, *keywords.items()
        once = cache.get(key) or cache.setdefault(key, Once(lambda: method(instance, *arguments, **keywords)))
        return cast(T, once())

    return get_cached


def clear_cached_calls(instance: object) -> None:
    """For a shallow copy, which would share the results of `cached_method` with its original."""
    vars(instance).pop("_cached_calls", None)


class SingleFlightCache[T]:
    """Runs `function` again only for a caller who needs a run that started later than the last one did."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._lock = threading.Lock()
        self._latest: tuple[float, T] | None = None

    def get_since(self, timestamp: float, before_run: Callable[[], None] = lambda: None) -> T:
        with self._lock:
            if not self._latest or self._latest[0] < timestamp:
                before_run()
                self._latest = time.monotonic(), self._function()
            return self._latest[1]
