"""The CPU time, requests, threads and address space of a full run of the reference server."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measurement import BenchmarkContext, Measurement, MeasurementError
from mcp_acceptance.subjects.reference import REFERENCE, launch_server
from processes import COMMAND, ROOT, launch_reference
from third_party import INSTALL_DIRECTORY

_RELEASE, _RELEASE_COMMIT = "0.1.0", "d37eb35"
_ADDRESS_SPACE_BYTES = 2**31


def measure_run_cost(context: BenchmarkContext) -> Iterator[Measurement]:
    """Each version judges its own reference server, which runs in a separate process and is not counted."""
    source = _export_release()
    release_prefix = ["env", f"PYTHONPATH={source / 'acceptance'}:{source / 'reference_server'}"]
    subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
    costs, marginal_costs, details = [], [], []
    for prefix in (release_prefix, []):
        with launch_server([*prefix, *REFERENCE]) as profile:
            command = [*prefix, *COMMAND, "run", profile]
            small_timing, small_results = context.time_run("--scenario=0", command=command)
            timing, results = context.time_run(command=command)
        requests = results.measurements.requests
        costs.append(1000 * timing.cpu_seconds / requests)
        added_requests = requests - small_results.measurements.requests
        marginal_costs.append(1000 * (timing.cpu_seconds - small_timing.cpu_seconds) / added_requests)
        details.append(f"{costs[-1]:.2f} ms for {requests:,} requests, {results.decision} in {timing}")
    metric = f"CPU per request, against {_RELEASE}"
    yield Measurement(metric, costs[1] / costs[0], "times", f"{details[1]}; {_RELEASE}: {details[0]}", maximum=0.5)
    yield Measurement(
        "The same, less a run of scenario 0, which is mostly start-up",
        marginal_costs[1] / marginal_costs[0],
        "times",
        f"{marginal_costs[1]:.2f} ms against {marginal_costs[0]:.2f} ms",
    )
    attempts = results.measurements.attempts
    yield Measurement(
        "Requests per judged attempt", requests / attempts, "", f"{requests:,} for {attempts:,}", maximum=1.6
    )
    yield Measurement("Peak threads", timing.thread_count, "", f"peak memory {timing.megabytes:.0f} MB", maximum=48)


def measure_address_space_cap(context: BenchmarkContext) -> Iterator[Measurement]:
    limit = f"--as={_ADDRESS_SPACE_BYTES}"
    with launch_reference() as profile:
        timing = context.time_command(["prlimit", limit, *COMMAND, "run", profile], range(-64, 256))
    if timing.status:
        print(timing.output, file=sys.stderr)
    details = f"{timing}, {timing.thread_count} threads"
    yield Measurement(f"Exit status under `prlimit {limit}`", abs(timing.status), "", details, maximum=0)


def _export_release() -> Path:
    directory = INSTALL_DIRECTORY / f"release-{_RELEASE}"
    if not directory.is_dir():
        command = ["git", "archive", _RELEASE_COMMIT, "acceptance", "reference_server", "scenarios"]
        archive = subprocess.run(command, cwd=ROOT, capture_output=True)
        if archive.returncode:
            raise MeasurementError(f"This benchmark requires commit {_RELEASE_COMMIT} in the git history.")
        INSTALL_DIRECTORY.mkdir(exist_ok=True)
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(partial_directory := tempfile.mkdtemp(dir=INSTALL_DIRECTORY))
        Path(partial_directory).rename(directory)
    return directory
