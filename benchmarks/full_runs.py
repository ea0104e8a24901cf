"""Runs whose duration is set by a wait, a rate limit or the network's latency."""

import json
import sys
import tomllib
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import tomlkit

from benchmarks.delay_proxy import start_delay_proxy
from benchmarks.measurement import DECISION_STATUSES, BenchmarkContext, Measurement, MeasurementError, Timing
from mcp_acceptance.model import store
from mcp_acceptance.model.results import Results, Verdict
from mcp_acceptance.subjects.reference import launch_server
from mcp_reference_server.settings import Settings
from processes import ROOT, launch_reference

_SCENARIOS_WITHOUT_BURST = "--scenario=0,1,2,3,4,5,6,7,8,9,11"
_ONE_REVISION = "--revision=2026-07-28"
_ROUND_TRIP_SECONDS = 0.05
_WINDOW_SECONDS = 10
_CALLS_PER_WINDOW = 400


def measure_long_waits(context: BenchmarkContext) -> Iterator[Measurement]:
    wait_seconds, target_count = context.scale_size(60, Settings.approval_ttl), context.scale_size(20, minimum=2)
    with _launch_without_burst(wait_seconds) as profile:
        single_timing, results = context.time_run(profile, _SCENARIOS_WITHOUT_BURST)
    metric = f"A full run without scenario 10, against its {wait_seconds} s waits"
    yield Measurement(metric, single_timing.seconds / wait_seconds, "times", str(single_timing), maximum=1.15)
    with ExitStack() as stack:
        profiles = [stack.enter_context(_launch_without_burst(wait_seconds)) for _ in range(target_count)]
        options = _SCENARIOS_WITHOUT_BURST, "--report-dir=many"
        timing = context.time_cli("run", *profiles, *options, statuses=DECISION_STATUSES)
    metric, details = (
        f"{target_count} such targets, against one",
        f"{timing.seconds:.0f} s; the servers share the cores",
    )
    yield Measurement(metric, timing.seconds / single_timing.seconds, "times", details, maximum=1.25)
    runs = store.find_runs(context.directory / "many").values()
    differences = [_get_verdicts(store.load_results(run)) - _get_verdicts(results) for run in runs]
    changed = sorted({f"{check} ({verdict})" for difference in differences for check, _, verdict in difference})
    metric = "Targets whose verdicts differ from the single run's"
    yield Measurement(metric, sum(map(bool, differences)), "", ", ".join(changed[:8]), maximum=0)


@contextmanager
def _launch_without_burst(wait_seconds: int) -> Iterator[Path]:
    """Scenario 11 would otherwise send scenario 10's burst."""
    with launch_reference(f"--waits={wait_seconds}") as profile:
        document = tomllib.loads(profile.read_text())
        document["rate_limit"]["burst"] = False
        profile.write_text(tomlkit.dumps(document))
        yield profile


def measure_rate_limited_run(context: BenchmarkContext) -> Iterator[Measurement]:
    """The server has one defect, and its audit log gives each request's tenant."""
    calls = min(round(_CALLS_PER_WINDOW / context.scale), 3 * _CALLS_PER_WINDOW)
    with launch_reference("--defect=search-in-named-tenant") as profile:
        document = tomllib.loads(profile.read_text())
        del document["identities"][document["rate_limit"]["as"]]
        document["rate_limit"] = {"calls": calls, "per": f"{_WINDOW_SECONDS}s", "burst": False}
        document["rate_limit"]["separate_budgets"] = True
        profile.write_text(tomlkit.dumps(document))
        timing, results = context.time_run(profile, _ONE_REVISION)
        entries = (profile.parent / "logs" / "audit.jsonl").read_text().splitlines()
    if timing.failure_seconds is None:
        raise MeasurementError("The run printed no failure.")
    ((_, busiest_count),) = Counter(filter(None, (json.loads(entry)["tenant"] for entry in entries))).most_common(1)
    busiest_seconds, all_seconds = (
        count / calls * _WINDOW_SECONDS for count in (busiest_count, results.measurements.requests)
    )
    metric = f"One revision at {calls} calls in {_WINDOW_SECONDS} s, against what the busiest tenant's requests need"
    details = f"{timing}; {busiest_count:,} requests need {busiest_seconds:.0f} s"
    yield Measurement(metric, timing.seconds / busiest_seconds, "times", details, maximum=1.1)
    details = f"{results.measurements.requests:,} requests need {all_seconds:.0f} s"
    yield Measurement("The same, against what all requests need", timing.seconds / all_seconds, "times", details)
    yield Measurement("Its first printed failure", timing.failure_seconds, "s", f"of {timing.seconds:.0f} s")


def measure_tool_scaling(context: BenchmarkContext) -> Iterator[Measurement]:
    tool_count = context.scale_size(20)
    (base_timing, base_requests), (timing, requests) = (
        _run_with_tools(context, count) for count in (tool_count, 10 * tool_count)
    )
    metric = f"{10 * tool_count} covered tools against {tool_count}, at 50 ms a round trip"
    details = f"{requests:,} against {base_requests:,}"
    yield Measurement(f"{metric}: requests", requests / base_requests, "times", details, maximum=10)
    details = f"{timing} against {base_timing}"
    yield Measurement(f"{metric}: duration", timing.seconds / base_timing.seconds, "times", details, maximum=4)


def _run_with_tools(context: BenchmarkContext, tool_count: int) -> tuple[Timing, int]:
    """Return the timing and the request count."""
    command = ["env", f"TOOL_COUNT={tool_count}", sys.executable, "-m", "many_tools"]
    with launch_server(command, cwd=ROOT / "tests" / "servers") as profile:
        port = httpx.URL(tomllib.loads(profile.read_text())["url"]).port or 0
        with start_delay_proxy(port, _ROUND_TRIP_SECONDS) as origin:
            profile.write_text(profile.read_text().replace(f"http://127.0.0.1:{port}", origin))
            timing, results = context.time_run(profile, _ONE_REVISION)
    covered_count = sum(row.verdicts.get(4) is Verdict.PASS for row in results.coverage or ())
    if covered_count < tool_count:
        raise MeasurementError(f"{covered_count} tools passed scenario 4; expected at least {tool_count}.")
    return timing, results.measurements.requests


def _get_verdicts(results: Results) -> set[tuple[str, str | None, Verdict]]:
    return {(check.id, check.revision, check.verdict) for check in results.checks}
