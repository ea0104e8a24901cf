"""Times a command in a subprocess, and compares a measurement with its target."""

import json
import subprocess
import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from mcp_acceptance.model import store
from mcp_acceptance.model.results import Results
from processes import COMMAND, build_environment

DECISION_STATUSES = (0, 1, 10)
_TIMER_COMMAND = [sys.executable, "-S", "-P", Path(__file__).with_name("command_timer.py")]

Command = Sequence[object]


class MeasurementError(Exception):
    """The measured operation failed, so its timing is invalid."""


@dataclass(frozen=True)
class Measurement:
    metric: str
    value: float
    unit: str
    details: str
    maximum: float | None = None
    minimum: float | None = None

    def format_cells(self) -> list[str]:
        target, status = "", ""
        if self.maximum is not None:
            target, status = f"at most {self.maximum:g}", "yes" if self.value <= self.maximum else "NO"
        elif self.minimum is not None:
            target, status = f"at least {self.minimum:g}", "yes" if self.value >= self.minimum else "NO"
        return [self.metric, f"{round(self.value, 2):g} {self.unit}".strip(), target, status, self.details]


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    cpu_seconds: float
    """CPU time of the command and of the child processes that it waited for."""
    megabytes: float
    """Peak resident memory of the largest of those processes."""
    thread_count: int
    """The peak, in the command's own process."""
    failure_seconds: float | None
    """When the command printed its first failed check."""
    status: int
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU)"


@dataclass(frozen=True)
class BenchmarkContext:
    directory: Path
    scale: float

    def scale_size(self, size: int, minimum: int = 1) -> int:
        return max(minimum, round(size * self.scale))

    def time_command(self, command: Command, statuses: Collection[int] = (0,), **variables: str) -> Timing:
        env = build_environment(XDG_STATE_HOME=str(self.directory / "state"), **variables)
        options = {"cwd": self.directory, "env": env, "stdin": subprocess.DEVNULL, "errors": "replace"}
        process = subprocess.run(list(map(str, [*_TIMER_COMMAND, *command])), capture_output=True, **options)
        timing = Timing(*json.loads(process.stdout), process.stderr) if process.stdout else None
        if not timing or timing.status not in statuses:
            print(process.stderr, file=sys.stderr)
            raise MeasurementError(f"The command exited with status {timing and timing.status}; its output is above.")
        return timing

    def time_run(self, *arguments: object, command: Command = (*COMMAND, "run")) -> tuple[Timing, Results]:
        """Time a run that reaches a decision with no outage."""
        timing = self.time_command([*command, *arguments, "--report-dir=out"], DECISION_STATUSES)
        results = store.load_results(self.directory / "out")
        if results.target.outage:
            raise MeasurementError(results.target.outage)
        return timing, results

    def time_cli(self, *arguments: object, statuses: Collection[int] = (0,), repetitions: int = 1) -> Timing:
        """Return the fastest of `repetitions` runs of `mcp-acceptance`."""
        return min(self.time_command([*COMMAND, *arguments], statuses) for _ in range(repetitions))
