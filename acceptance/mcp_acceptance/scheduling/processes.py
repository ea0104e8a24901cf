"""The one process launcher. Its processes start from a fork server, which unlike a bare fork is safe on macOS."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
lazy import multiprocessing
lazy from multiprocessing.connection import wait
lazy from multiprocessing.process import BaseProcess

lazy import pytest

from mcp_acceptance.model.errors import EXIT_SUITE_BUG, EXIT_USAGE, UsageError
from mcp_acceptance.transport.concurrency import run_in_background

_START_METHOD = "spawn" if sys.platform == "win32" else "forkserver"
_STOP_REPEAT_SECONDS = 0.2
# Only a company's checks may need these.
_BUILTIN_ONLY_OPTIONS = [
    "--noconftest",
    "--assert=plain",
    *(f"-pno:{name}" for name in ("debugging", "doctest", "legacypath", "pastebin", "subtests", "tmpdir", "unittest")),
    "-pno:unraisableexception",
]


def preload_modules(names: Sequence[str]) -> None:
    """Import these once, in the fork server, for all processes. Call it before the first `start_process`."""
    multiprocessing.get_context(_START_METHOD).set_forkserver_preload(list(names))


def start_process(function: Callable[[], int | None], log_path: Path) -> BaseProcess:
    """`function` must be picklable, and returns the exit status. The process stops when its parent ends."""
    process_class = multiprocessing.get_context(_START_METHOD).Process  # type: ignore[attr-defined]
    process: BaseProcess = process_class(target=_run_child, args=(function, log_path))
    process.start()
    return process


def run_pytest(arguments: Sequence[str], plugins: Sequence[object] = ()) -> int:
    """Run the checks in this process, unaffected by any pytest configuration of the working directory."""
    os.environ.pop("PYTEST_ADDOPTS", None)
    isolation = ["-c", os.devnull, f"--rootdir={Path.cwd()}", "--disable-plugin-autoload", "-p", "no:cacheprovider"]
    if all(argument.startswith("-") for argument in arguments):
        isolation += _BUILTIN_ONLY_OPTIONS
    return int(pytest.main([*isolation, "-q", "-p", "mcp_acceptance.plugin.hooks", *arguments], list(plugins)))


def _run_child(function: Callable[[], int | None], log_path: Path) -> None:
    if sys.platform != "win32":
        os.setsid()  # The terminal's Ctrl-C then arrives once, through the parent.
    signal.signal(signal.SIGTERM, lambda *_: run_in_background(_repeat_stop_signal))
    run_in_background(_stop_with_parent)
    with log_path.open("wb") as log:
        for descriptor in (1, 2):
            os.dup2(log.fileno(), descriptor)
    try:
        sys.exit(function())
    except UsageError as error:
        print(error, file=sys.stderr)
        sys.exit(EXIT_USAGE)
    except Exception:
        traceback.print_exc()
        sys.exit(EXIT_SUITE_BUG)


def _repeat_stop_signal() -> None:
    """A run handles the signal only between its set-up and its reports, and neither should be cut short."""
    time.sleep(_STOP_REPEAT_SECONDS)
    signal.raise_signal(signal.SIGTERM)


def _stop_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent
    wait([parent.sentinel])
    _repeat_stop_signal()
