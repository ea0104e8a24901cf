"""The other commands and a host run, on a small and a large input. These have no target."""

import sys
from collections.abc import Iterator

from benchmarks import inputs
from benchmarks.measurement import DECISION_STATUSES, BenchmarkContext, Measurement
from mcp_acceptance.subjects.reference import launch_server
from processes import ROOT


def measure_commands(context: BenchmarkContext) -> Iterator[Measurement]:
    def measure_command(size: str, *arguments: object) -> Measurement:
        statuses = DECISION_STATUSES if arguments[0] in ("diff", "doctor", "run") else [0]
        timing = context.time_cli(*arguments, statuses=statuses)
        metric = f"`{arguments[0]}`{f', {size}' if size else ''}"
        return Measurement(metric, timing.seconds, "s", f"{timing.cpu_seconds:.2f} s of CPU, {timing.megabytes:.0f} MB")

    yield measure_command("", "--help")
    yield measure_command("", "checks")
    for tool_count in (10, context.scale_size(3000)):
        with inputs.start_server_with_tools(tool_count) as url:
            yield measure_command(f"{tool_count} tools", "init", url, "--force", "--no-ask")
            yield measure_command(f"{tool_count} tools", "inspect", url)
            yield measure_command(f"a URL with {tool_count} tools", "run", url, "--report-dir=out")
    for tool_count in (10, context.scale_size(200)):
        command = ["env", f"TOOL_COUNT={tool_count}", sys.executable, "-m", "many_tools"]
        with launch_server(command, cwd=ROOT / "tests" / "servers") as profile:
            yield measure_command(f"{tool_count} covered tools", "doctor", profile)
            yield measure_command(f"{tool_count} covered tools, nothing to undo", "cleanup", profile)
    run_count = context.scale_size(100, minimum=4)
    runs = inputs.create_run_directory(context.directory / "runs", run_count)
    yield measure_command("one run", "report", inputs.SAMPLE_RUN, "-o", "report.html")
    yield measure_command(f"{run_count} runs compared", "report", "--compare", runs, "-o", "comparison.html")
    yield measure_command(f"a history of {run_count} runs", "report", runs, "-o", "history.html")
    yield measure_command("two runs", "diff", inputs.SAMPLE_RUN, runs / "3")
    yield measure_command(f"two nights of {run_count} targets", "diff", runs, runs)
    yield measure_command("one defect", "calibrate", "--quick", "origin-unchecked")
    yield measure_command("the defects of scenario 0", "calibrate", "--quick", "contract.*")
    yield measure_command("the reference host, scenario 0", "run", "reference-host", "--scenario=0")
    yield measure_command("the reference host, every scenario", "run", "reference-host")
