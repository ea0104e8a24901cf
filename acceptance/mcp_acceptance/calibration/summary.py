"""Judges builds concurrently, and prints how often the suite was wrong."""

import os
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from mcp_acceptance.calibration.corpus import ALL_SCENARIOS, Build
from mcp_acceptance.calibration.execution import PRELOADED_MODULES, judge_build
from mcp_acceptance.calibration.scoring import Score, score_build
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.reports.text import format_line
from mcp_acceptance.scheduling.catalogue import Check
from mcp_acceptance.scheduling.processes import preload_modules

_LOG_INTERVAL = 25


def calibrate_builds(
    builds: Sequence[Build], report_directory: Path | None, job_count: int, *, is_quick: bool, fault_seed: int | None
) -> list[Score]:
    def judge_and_score(build: Build) -> Score:
        directory = (report_directory or Path(temporary)).resolve() / build.name
        try:
            results = judge_build(build, build.own_scenarios if is_quick else ALL_SCENARIOS, directory, fault_seed)
        except UsageError as error:
            return Score(build, ["it could not be judged"] if build.check else [], [str(error)])
        return score_build(build, results, has_faults=fault_seed is not None)

    console, scores, executor = Console(), list[Score](), ThreadPoolExecutor(job_count)
    # The longest first, and the rest mixed, so that builds which mostly wait run beside those that mostly compute.
    ordered = sorted(builds, key=lambda build: (-len(build.own_scenarios), build.name[::-1]))
    columns = ("Builds", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    preload_modules(PRELOADED_MODULES)
    with (
        tempfile.TemporaryDirectory(prefix="mcp-acceptance-") as temporary,
        Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress,
    ):
        # The builds' servers are discarded, so no journal of theirs belongs in the user's state directory.
        os.environ["XDG_STATE_HOME"] = temporary
        bar = progress.add_task("", total=len(builds))
        try:
            for future in as_completed([executor.submit(judge_and_score, build) for build in ordered]):
                scores.append(future.result())
                progress.advance(bar)
                _print_errors(console, scores[-1])
                if not console.is_terminal and len(scores) % _LOG_INTERVAL == 0:
                    console.print(f"{len(scores)} of {len(builds)} builds done")
        finally:
            executor.shutdown(cancel_futures=True)
    return scores


def print_totals(scores: Sequence[Score], checks: Sequence[Check], started_at: float, description: str) -> bool:
    """Return whether the suite was always right, and each of `checks` caught a defect."""
    defects = [score for score in scores if score.build.check]
    caught = [score.build for score in defects if not score.misses]
    false_alarm_count = sum(bool(score.false_alarms) for score in scores if not score.build.check)
    exercised = {(build.check, build.verdict) for build in caught}
    idle = [check.id for check in checks if (check.id, "warn" if check.only_warns else "fail") not in exercised]
    print(
        f"\nDefects caught: {len(caught)} of {len(defects)}",
        f"False alarms: {false_alarm_count} of {len(scores) - len(defects)} correct builds",
        f"Defects that fail an unrelated scenario: {sum(bool(score.false_alarms) for score in defects)}",
        f"Checks that no defect exercises: {len(idle)} of {len(checks)}{''.join(f', {check_id}' for check_id in idle)}",
        f"Took {format_duration(time.monotonic() - started_at)}, {description}.",
        sep="\n",
    )
    return not (idle or any(score.misses or score.false_alarms for score in scores))


def _print_errors(console: Console, score: Score) -> None:
    for label, messages in (("MISSED", score.misses), ("FALSE ALARM", score.false_alarms)):
        for message in messages:
            line = Text.assemble((label, "bold red"), f" {score.build.name}: {format_line(message, 1600)}")
            console.print(line, soft_wrap=True)
