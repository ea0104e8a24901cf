"""The terminal during a run: a countdown, early failures, the prompts of manual steps, and Ctrl-C."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TextIO

from mcp_acceptance.drivers.run_context import Prompt
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.reports.text import escape_control_characters
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.concurrency import run_in_background

LOG_INTERVAL = 30
STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_POLL_SECONDS = 0.2
# Write on the line below pytest's dots, without wrapping, and return the cursor to them.
_STATUS_LINE = "\x1bD\x1bM\x1b7\x1b[?7l\r\n\x1b[K{}\x1b[?7h\x1b8"
_CLEAR_BELOW = "\x1b[J"


class Progress:
    def __init__(self, clock: Clock, stdout: TextIO) -> None:
        self._clock = clock
        self._stdout = stdout
        self._is_terminal = stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._is_status_shown = False
        self._prompt_lock = threading.Lock()
        self._signal_count = 0
        self._logged_at = time.monotonic()

    @property
    def is_interrupted(self) -> bool:
        return self._signal_count > 0

    @contextmanager
    def activate(self) -> Iterator[Prompt | None]:
        """Enter while pytest's capture is suspended. Yields the prompt for manual steps, if there is a terminal."""
        with ExitStack() as stack:
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                # Under nohup, SIGHUP stays ignored.
                if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
                    stack.callback(signal.signal, number, signal.signal(number, self._handle_signal))
            yield partial(self._prompt, stack.enter_context(os.fdopen(os.dup(0)))) if os.isatty(0) else None

    def show_status(self, finished_count: int, total_count: int) -> None:
        now = time.monotonic()
        if self._prompt_lock.locked() or not (self._is_terminal or now > self._logged_at + LOG_INTERVAL):
            return
        deadlines = dict(sorted(self._clock.waits.copy().values(), key=lambda item: item[1]))
        waits = [
            f"{format_duration(round(end - now))} for {reason}" for reason, end in deadlines.items() if end > now + 1
        ]
        suffix = f"; waiting up to {', '.join(waits[:-4:-1])}" if waits else ""
        status = f"{finished_count} of {total_count} checks done{suffix}"
        self._logged_at, self._is_status_shown = now, self._is_terminal
        print(
            _STATUS_LINE.format(status) if self._is_terminal else f"\n{status}\n", end="", file=self._stdout, flush=True
        )

    def clear_status(self) -> None:
        if self._is_status_shown:
            self._is_status_shown = False
            print(_CLEAR_BELOW, end="", file=self._stdout, flush=True)

    def print_line(self, text: str) -> None:
        self.clear_status()
        print(f"\n{escape_control_characters(text)}", file=self._stdout)

    def wait_for_cleanup(self, clean_up: Callable[[], None]) -> None:
        """A second signal abandons it. The journal then keeps what is left."""
        if self.is_interrupted:
            self.print_line("Cleaning up. Press Ctrl-C again to leave that to `mcp-acceptance cleanup`.")
        future = run_in_background(clean_up)
        while wait([future], _POLL_SECONDS).not_done and self._signal_count < 2:
            pass
        if future.done():
            future.result()

    def _handle_signal(self, *_: object) -> None:
        self._signal_count += 1
        self._clock.interrupt()

    def _prompt(self, stdin: TextIO, instruction: str) -> str:
        with self._prompt_lock:
            self.print_line(f"{instruction}\nType the answer if it asks for one, then press Enter.")
            if not (line := stdin.readline()):
                raise Inconclusive("A manual step was not answered.")
            return line
