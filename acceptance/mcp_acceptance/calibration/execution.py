"""Starts one build, and runs the suite on it as a user would: its profile is all that the suite knows of it."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from multiprocessing.process import BaseProcess
from pathlib import Path

from mcp_acceptance.calibration.corpus import Build
from mcp_acceptance.calibration.faults import FaultInjector
from mcp_acceptance.judgment.decision import EXIT_STATUS
from mcp_acceptance.model import store
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.results import Results
from mcp_acceptance.scheduling.processes import run_pytest, start_process
from mcp_acceptance.subjects.reference import create_reference_host_profile, launch_server, serve_reference

PRELOADED_MODULES = ("mcp_acceptance.plugin.preload", "mcp_reference_server.launch", __name__)
_RUN_TIMEOUT = 600


def judge_build(build: Build, scenarios: Sequence[int], directory: Path, fault_seed: int | None) -> Results:
    arguments = [f"--scenario={','.join(map(str, scenarios))}"]
    if build.baseline is not None:
        _run_suite(build, build.baseline, ["--scenario=0"], directory / "baseline", [])
        arguments.append(f"--baseline={directory / 'baseline'}")
    plugins = [] if fault_seed is None else [FaultInjector(f"{fault_seed} {build.name}")]
    return _run_suite(build, build.command, arguments, directory, plugins)


def _run_suite(
    build: Build, command: Sequence[str], arguments: list[str], directory: Path, plugins: list[FaultInjector]
) -> Results:
    directory.mkdir(parents=True, exist_ok=True)
    start_reference = create_reference_host_profile if build.is_reference_host else _start_reference
    with launch_server(command, build.directory) if build.directory else start_reference(command) as profile:
        arguments = [f"--profile={profile}", f"--report-dir={directory}", *arguments]
        with _run_process(partial(run_pytest, arguments, plugins), log_path := directory / "run.log") as suite:
            suite.join(_RUN_TIMEOUT)
    if suite.exitcode not in EXIT_STATUS.values():
        log = log_path.read_text(encoding="utf-8", errors="replace")
        excerpt = log.partition("\nFailures")[0].partition(" requests in ")[0][-1500:]
        raise UsageError(f"the suite ended with status {suite.exitcode}: {excerpt}")
    return store.load_results(directory)


@contextmanager
def _start_reference(options: Sequence[str]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="mcp-acceptance-") as directory:
        profile, log_path = Path(directory, "profile.toml"), Path(directory, "stdout.txt")
        with _run_process(partial(serve_reference, [*options, f"--data-dir={directory}"]), log_path) as server:
            # It listens before it writes its profile.
            while not profile.exists():
                server.join(0.02)
                if server.exitcode is not None:
                    raise UsageError(f"the reference server did not start: {log_path.read_text()[-1500:]}")
            yield profile


@contextmanager
def _run_process(function: Callable[[], int | None], log_path: Path) -> Iterator[BaseProcess]:
    process = start_process(function, log_path)
    try:
        yield process
    finally:
        process.kill()
        process.join()
