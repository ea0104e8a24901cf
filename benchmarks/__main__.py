"""Prints each measurement and its target, as a Markdown table."""

import os
import platform
import tempfile
from pathlib import Path

import click

from benchmarks import commands, conformance_suite, full_runs, large_log, run_cost, throughput
from benchmarks.measurement import BenchmarkContext, MeasurementError

BENCHMARKS = {
    "cost": run_cost.measure_run_cost,
    "address-space": run_cost.measure_address_space_cap,
    "rate-limit": full_runs.measure_rate_limited_run,
    "quick-look": conformance_suite.measure_url_only_run,
    "log": large_log.measure_large_log,
    "tools": full_runs.measure_tool_scaling,
    "long-waits": full_runs.measure_long_waits,
    "server": throughput.measure_throughput,
    "commands": commands.measure_commands,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--scale",
    type=click.FloatRange(0.01, 1),
    default=1.0,
    help="Multiply wait durations and input sizes by this factor. The targets apply to --scale 1.",
)
def main(names: tuple[str, ...], scale: float) -> None:
    """Run the named benchmarks, or all. Exit 1 if one could not be measured; a missed target is only printed."""
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}"
    click.echo(f"Python {platform.python_version()} on {machine}, scale {scale:g}\n")
    click.echo("| Benchmark | Metric | Measured | Target | Met | Details |\n|---|---|---|---|---|---|")
    has_error = False
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory(prefix="mcp-acceptance-bench-") as directory:
            try:
                for measurement in BENCHMARKS[name](BenchmarkContext(Path(directory), scale)):
                    click.echo(f"| {name} | {' | '.join(measurement.format_cells())} |")
            except MeasurementError as error:
                has_error = True
                click.echo(f"| {name} | Not measured | | | | {error} |")
    raise SystemExit(has_error)


main(prog_name="python -m benchmarks")
