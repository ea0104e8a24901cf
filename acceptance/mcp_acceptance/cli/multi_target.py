"""Many targets in one run, each with a process and a report directory of its own."""

import hashlib
import os
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import httpx
from rich.console import Console
from rich.live import Live
from rich.text import Text

from mcp_acceptance.cli.invocation import build_pytest_arguments, is_profile
from mcp_acceptance.cli.process_pool import ProcessPool, TargetJob
from mcp_acceptance.judgment.decision import EXIT_STATUS
from mcp_acceptance.model import store
from mcp_acceptance.model.errors import EXIT_INCOMPLETE, EXIT_SUITE_BUG, EXIT_USAGE, UsageError
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.model.results import Decision
from mcp_acceptance.plugin.options import REFERENCE_TARGETS
from mcp_acceptance.plugin.output import create_report_directory, get_directory_name, get_url_name, open_stdout
from mcp_acceptance.plugin.progress import LOG_INTERVAL
from mcp_acceptance.profile.loading import TOKEN_VARIABLE, load_profile
from mcp_acceptance.reports import comparison, html, terminal
from mcp_acceptance.reports.target_status import TargetStatus, build_status_overview
from mcp_acceptance.reports.text import format_line, format_names, format_seconds
from mcp_acceptance.scheduling.processes import preload_modules, run_pytest

# An error in the set-up comes first: a pipeline that tolerates rejections must still notice it.
_WORST_FIRST = (EXIT_SUITE_BUG, EXIT_USAGE, EXIT_STATUS[Decision.REJECTED], EXIT_INCOMPLETE, 0)


def run_targets(targets: Sequence[str], options: dict[str, Any], pytest_arguments: Sequence[str]) -> int:
    """Return the worst of the targets' exit statuses."""
    _reject_shared_token(targets)
    _validate_baseline(options["baseline"])
    root = create_report_directory(options["report_dir"], "fleet")
    names = get_directory_names(targets)
    jobs = [
        _build_job(target, root / name, options, pytest_arguments) for target, name in zip(targets, names, strict=True)
    ]
    preload_modules(["mcp_acceptance.plugin.preload"])
    with open_stdout() as stdout:
        statuses = _run_jobs(jobs, console := Console(file=stdout))
        terminal.print_overview(build_status_overview(statuses), console)
        if runs := [status.results for status in statuses if status.results]:
            store.write_atomically(root / comparison.FILE_NAME, html.render_overview(comparison.build_comparison(runs)))
            console.print(Text(f"\nComparison: {format_line(str(root / comparison.FILE_NAME))}"), soft_wrap=True)
            console.print(Text(f"Reports: {format_line(str(root / 'TARGET' / 'report.html'))}"), soft_wrap=True)
    return min(map(_get_exit_status, jobs), key=_WORST_FIRST.index)


def get_directory_names(targets: Sequence[str]) -> list[str]:
    """A name depends only on how its target is given, so neither the order nor an invalid profile changes it."""
    short_names = {target: get_directory_name(_get_short_name(target)) for target in targets}
    name_counts, occurrences, names = Counter(short_names.values()), Counter[str](), []
    for target in targets:
        name = short_names[target]
        if name_counts[name] > 1 or name == comparison.FILE_NAME:
            spelling = os.path.relpath(target) if is_profile(target) else target
            name += f"-{hashlib.sha256(os.fsencode(spelling)).hexdigest()[:6]}"
        occurrences[name] += 1
        names.append(name if occurrences[name] == 1 else f"{name}~{occurrences[name]}")
    return names


def _get_short_name(target: str) -> str:
    if is_profile(target):
        path = Path(target).absolute()
        return path.parent.name if path.stem == "profile" else path.stem
    with suppress(httpx.InvalidURL):
        return get_url_name(target)
    return "target"


def _build_job(target: str, directory: Path, options: dict[str, Any], pytest_arguments: Sequence[str]) -> TargetJob:
    earlier = options["baseline"] and options["baseline"] / directory.name
    baseline = earlier if earlier and (earlier / store.MANIFEST_FILE_NAME).is_file() else None
    job_options = options | {"report_dir": create_report_directory(directory, directory.name), "baseline": baseline}
    arguments = [*build_pytest_arguments(target, job_options), *pytest_arguments]
    return TargetJob(partial(run_pytest, arguments), directory, is_baseline_missing=bool(earlier and not baseline))


def _validate_baseline(baseline: Path | None) -> None:
    if baseline and (not baseline.is_dir() or (baseline / store.MANIFEST_FILE_NAME).is_file()):
        raise UsageError(
            f"With many targets, --baseline is an earlier --report-dir with a directory for each. {baseline} is not."
        )


def _reject_shared_token(targets: Sequence[str]) -> None:
    token, origins = os.environ.get(TOKEN_VARIABLE, "").strip(), set()
    for target in (target for target in targets if token and target not in REFERENCE_TARGETS):
        with suppress(UsageError):
            profile = load_profile(Path(target)) if is_profile(target) else load_profile(None, target)
            if profile.owner.token == token and TOKEN_VARIABLE not in profile.environment_variables:
                origins.add(get_origin(profile.owner.url or profile.endpoint))
    if len(origins) > 1:
        raise UsageError(
            f"{TOKEN_VARIABLE} would go to each of {format_names(sorted(origins))}, and any of them could use it at"
            " the others. Unset it, and give each target its own credential in a profile."
        )


def _run_jobs(jobs: Sequence[TargetJob], console: Console) -> list[TargetStatus]:
    pool, statuses = ProcessPool(jobs), dict[TargetJob, TargetStatus]()
    started_at = logged_at = time.time()
    live = Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False, redirect_stderr=False)
    with live if console.is_terminal else nullcontext():
        for finished in pool.iter_finished():
            for job in finished:
                status = statuses[job] = _read_status(job, started_at)
                line = f"[{len(statuses)}/{len(jobs)}] {status.name}: {status.outcome}"
                console.print(Text(format_line(line)), soft_wrap=True)
            pending = format_line(format_names([job.directory.name for job in jobs if job not in statuses]))
            progress = Text(f"{format_seconds(round(time.time() - started_at))} so far; waiting for {pending}")
            if pool.signal_count:
                progress = Text(f"Cleaning up at {pending}. Press Ctrl-C again to skip that.")
            if console.is_terminal:
                live.update(progress, refresh=True)
            elif time.time() > logged_at + LOG_INTERVAL:
                logged_at = time.time()
                console.print(progress, soft_wrap=True)
    console.print()
    return [statuses.get(job) or _read_status(job, started_at) for job in jobs]


def _read_status(job: TargetJob, started_at: float) -> TargetStatus:
    status = TargetStatus(job.directory.name, is_baseline_missing=job.is_baseline_missing)
    with suppress(UsageError):
        # A directory that is used every night may still hold an earlier night's results.
        if (results := store.load_without_evidence(job.directory)).started.timestamp() >= started_at:
            status.results = results
    if job.exit_status is None:
        status.error = "Not started, since the run was interrupted."
    elif job.exit_status == EXIT_USAGE:
        status.error = job.log_path.read_text(encoding="utf-8", errors="replace").rpartition("ERROR: ")[2].strip()
    elif job.exit_status < 0:
        status.error = f"Its process was killed by signal {-job.exit_status}."
    elif _get_exit_status(job) == EXIT_SUITE_BUG:
        status.error = f"A bug in mcp-acceptance, not in the target: see {job.log_path}."
    return status


def _get_exit_status(job: TargetJob) -> int:
    if job.exit_status is None:
        return EXIT_INCOMPLETE
    return job.exit_status if job.exit_status in _WORST_FIRST else EXIT_SUITE_BUG
