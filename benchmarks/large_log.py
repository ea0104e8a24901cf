"""A full run during which the audit log gains 1 GB, compared with `grep -F` for the same secrets."""

import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

from benchmarks import inputs
from benchmarks.measurement import BenchmarkContext, Measurement, MeasurementError, Timing
from mcp_acceptance.transport.concurrency import run_in_background
from processes import PYTEST, ROOT, launch_reference

_PYTEST = ["env", f"PYTHONPATH={ROOT}", *PYTEST, "-p", "benchmarks.secrets_plugin"]
_START_TIMEOUT_SECONDS = 60


def measure_large_log(context: BenchmarkContext) -> Iterator[Measurement]:
    size = context.scale_size(10**9)
    (small_timing, _), (timing, grep_timing) = (_run_with_log(context, count) for count in (size // 10, size))
    secret_count = len((context.directory / "secrets.txt").read_text().splitlines())
    metric = f"CPU of a full run with a log of {size / 1e6:,.0f} MB, against `grep -F`"
    details = f"{timing}; grep {grep_timing} for the plain form of the run's {secret_count:,} secrets"
    yield Measurement(metric, timing.cpu_seconds / grep_timing.cpu_seconds, "times", details, maximum=4)
    added_seconds = (timing.cpu_seconds - small_timing.cpu_seconds) / 0.9
    details = f"{added_seconds:.1f} s, from the difference to a run with a tenth of the log"
    yield Measurement("The log's share of that CPU", added_seconds / grep_timing.cpu_seconds, "times", details)
    details = f"{timing.megabytes:.0f} MB against {small_timing.megabytes:.0f} MB"
    metric = "Peak memory, against a tenth of the log"
    yield Measurement(metric, timing.megabytes / small_timing.megabytes, "times", details, maximum=1.1)


def _run_with_log(context: BenchmarkContext, size: int) -> tuple[Timing, Timing]:
    """Return the timings of the run and of grep. Both must find the secret that ends the added lines."""
    with launch_reference() as profile:
        document, log = tomllib.loads(profile.read_text()), profile.parent / "logs" / "audit.jsonl"
        secret = document["identities"]["owner"]["client_secret"]
        writer = run_in_background(lambda: _append_lines(log, size, f'{{"leak": "{secret}"}}\n'))
        timing, results = context.time_run(f"--target={document['url']}", f"--profile={profile}", command=_PYTEST)
        writer.result()
        grep_timing = context.time_command(["grep", "-F", "-c", "-f", "secrets.txt", log], LC_ALL="C")
    if not any(check.verdict == "fail" and "client secret of owner" in check.observed for check in results.checks):
        raise MeasurementError("The run did not report the secret at the end of the added lines.")
    return timing, grep_timing


def _append_lines(log: Path, size: int, last_line: str) -> None:
    """Start after the run's first request, because a run skips what the log held before it."""
    lines, deadline = inputs.generate_log_lines(10_000), time.monotonic() + _START_TIMEOUT_SECONDS
    while not (log.exists() and log.stat().st_size) and time.monotonic() < deadline:
        time.sleep(0.05)
    with log.open("ab", buffering=0) as file:
        while file.tell() < size:
            file.write(lines)
        file.write(last_line.encode())
