"""Runs `host.command`: one JSON task on each line of its input, and one result on each line of its output."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, Transient
from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.model.host import format_json_text
from mcp_acceptance.model.json_values import Json, get_nested, try_parse_json
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.transport.concurrency import run_in_background

_MAX_STARTS = 20
_EXIT_TIMEOUT = 3
_TAIL_BYTES = 4096


class TaskResult(NamedTuple):
    exchange: Exchange
    error: str | None = None
    failure: NoVerdict | None = None


class CommandDriver:
    """One process runs every task. If it exits, the next task starts another."""

    def __init__(self, command: Sequence[str], directory: Path, environment: Mapping[str, str], log_path: Path) -> None:
        self._start_process = partial(_DriverProcess, command, directory, {**os.environ, **environment}, log_path)
        self._lock = threading.Lock()
        self._process: _DriverProcess | None = None
        self._start_count = 0

    def submit_task(self, task: Json) -> Future[TaskResult]:
        with self._lock:
            if not self._process or (self._process.failure and self._start_count < _MAX_STARTS):
                self._start_count += 1
                self._process = self._start_process()
            return self._process.submit_task(task)

    def abort_task(self, task_id: str, failure: NoVerdict) -> None:
        """Kill the process, in which the task may block others."""
        with self._lock:
            if self._process:
                self._process.abort_task(task_id, failure)

    def stop(self) -> None:
        """End its input first, so that it flushes its logs."""
        with self._lock:
            if self._process:
                self._process.stop()
            self._process = None


class _DriverProcess:
    def __init__(self, command: Sequence[str], directory: Path, environment: Mapping[str, str], log_path: Path) -> None:
        self.failure: NoVerdict | None = None
        self._name, self._log_path = subprocess.list2cmdline(command), log_path
        self._lock = threading.RLock()
        self._pending: dict[str, tuple[Future[TaskResult], Request, float]] = {}
        self._task_ids: set[str] = set()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            with log_path.open("ab") as log:
                self._log_offset = log.tell()
                self._process = subprocess.Popen(
                    command,
                    cwd=directory,
                    env=environment,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            self.failure = Inconclusive(f"host.command cannot run {command[0]}: {getattr(error, 'strerror', error)}.")
        else:
            self._reader = run_in_background(self._read_results)

    def submit_task(self, task: Json) -> Future[TaskResult]:
        future, line = Future[TaskResult](), f"{json.dumps(task)}\n".encode()
        request = Request("RUN", self._name, "the evaluator", body=line)
        with self._lock:
            self._task_ids.add(task["task_id"])
            self._pending[task["task_id"]] = future, request, time.monotonic()
            if self.failure:
                self._resolve_task(task["task_id"], failure=self.failure)
            elif self._process and self._process.stdin:
                # The reader reports the exit that broke the pipe.
                with suppress(OSError):
                    self._process.stdin.write(line)
                    self._process.stdin.flush()
        return future

    def abort_task(self, task_id: str, failure: NoVerdict) -> None:
        with self._lock:
            if task_id in self._pending:
                self._resolve_task(task_id, failure=failure)
                self._fail_all(Transient(f"The driver was stopped during another task. {failure}"))

    def stop(self) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(0 if self._pending else _EXIT_TIMEOUT)
            self._fail_all(Inconclusive("The driver was stopped before it ended the task."))
            with suppress(TimeoutError):
                self._reader.result(_EXIT_TIMEOUT)

    def _read_results(self) -> None:
        assert self._process and self._process.stdout
        with self._process.stdout as stdout:
            while not self.failure and (line := stdout.readline(limits.MIB)):
                if text := line.decode("utf-8-sig", errors="replace").strip():
                    self._handle_line(text)
        try:
            ending = f"exited with status {self._process.wait(_EXIT_TIMEOUT)}"
        except subprocess.TimeoutExpired:
            ending = "closed its standard output"
        self._fail_all(Transient(f"The driver {ending} before it ended the task.{self._format_last_log_line()}"))

    def _handle_line(self, line: str) -> None:
        result = try_parse_json(line)
        task_id, error = str(get_nested(result, "task_id")), get_nested(result, "error")
        if task_id in self._task_ids:
            self._resolve_task(task_id, line, format_json_text(error) if error else None)
        else:
            message = f"The driver printed a line that is not the JSON result of a task: {format_excerpt(line)}."
            self._fail_all(Inconclusive(f"{message} Logs belong on standard error."))

    def _resolve_task(
        self, task_id: str, line: str = "", error: str | None = None, failure: NoVerdict | None = None
    ) -> None:
        with self._lock:
            if entry := self._pending.pop(task_id, None):
                future, request, sent_at = entry
                seconds = time.monotonic() - sent_at
                exchange = Exchange(request, sent_at, seconds, body=line, failure=str(failure) if failure else None)
                future.set_result(TaskResult(exchange, error, failure))

    def _fail_all(self, failure: NoVerdict) -> None:
        assert self._process and self._process.stdin
        with self._lock:
            if self.failure:
                return
            self.failure = failure
            if sys.platform != "win32":
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
            self._process.wait()
            with suppress(OSError):
                self._process.stdin.close()
            for task_id in list(self._pending):
                self._resolve_task(task_id, failure=failure)

    def _format_last_log_line(self) -> str:
        with self._log_path.open("rb") as log:
            log.seek(max(self._log_offset, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return f" Its standard error ends: {format_excerpt(lines[-1])}" if lines else ""
