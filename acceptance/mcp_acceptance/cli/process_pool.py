"""Runs the jobs of a multi-target run, each in a process of its own."""

import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from mcp_acceptance.plugin.progress import STOP_SIGNALS
from mcp_acceptance.scheduling.processes import start_process

MAX_PROCESSES = 32
_POLL_SECONDS = 0.2


@dataclass(eq=False)
class TargetJob:
    function: Callable[[], int]
    directory: Path
    is_baseline_missing: bool
    exit_status: int | None = None
    """Negative for the signal that killed it. None if it has not ended, or was never started."""

    @property
    def log_path(self) -> Path:
        return self.directory / "run.log"


class ProcessPool:
    """The first two stop signals are forwarded to every job, and the third kills them."""

    def __init__(self, jobs: Sequence[TargetJob]) -> None:
        self.signal_count = 0
        self._queued = list(jobs)
        self._running: dict[BaseProcess, TargetJob] = {}

    def iter_finished(self) -> Iterator[list[TargetJob]]:
        """Several times a second, yield the jobs that have just ended."""
        previous_handlers = {number: signal.signal(number, self._forward_signal) for number in STOP_SIGNALS}
        try:
            while self._running or (self._queued and not self.signal_count):
                while self._queued and not self.signal_count and len(self._running) < MAX_PROCESSES:
                    job = self._queued.pop(0)
                    self._running[process := start_process(job.function, job.log_path)] = job
                    if self.signal_count:
                        process.terminate()
                wait([process.sentinel for process in self._running], _POLL_SECONDS)
                yield [self._reap_process(process) for process in list(self._running) if process.exitcode is not None]
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def _reap_process(self, process: BaseProcess) -> TargetJob:
        job = self._running.pop(process)
        job.exit_status = process.exitcode
        return job

    def _forward_signal(self, *_: object) -> None:
        self.signal_count += 1
        for process in self._running:
            process.terminate() if self.signal_count < 3 else process.kill()
