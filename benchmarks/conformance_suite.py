"""`run URL` with no profile, compared with the official conformance suite on the same server."""

import re
import shutil
from collections.abc import Iterator

from benchmarks.measurement import DECISION_STATUSES, BenchmarkContext, Measurement, MeasurementError
from mcp_acceptance.model import store
from third_party import install_node_packages, start_server_everything

_PACKAGE, _VERSION = "@modelcontextprotocol/conformance", "0.1.16"
_MIN_NODE_VERSION = 26


def measure_url_only_run(context: BenchmarkContext) -> Iterator[Measurement]:
    node = context.time_command(["node", "--version"]).output if shutil.which("node") else "v0"
    if int(node.removeprefix("v").partition(".")[0]) < _MIN_NODE_VERSION:
        raise MeasurementError(f"This benchmark requires Node {_MIN_NODE_VERSION} or newer on PATH.")
    program = (
        install_node_packages("conformance", {_PACKAGE: _VERSION}) / "node_modules" / _PACKAGE / "dist" / "index.js"
    )
    with start_server_everything(context.directory) as url:
        conformance_command = ["node", program, "server", "--url", url, "--spec-version", "2025-06-18"]
        # Interleaved, so that both run under the same system load.
        rounds = [
            (
                context.time_cli("run", url, "--report-dir=out", statuses=DECISION_STATUSES),
                context.time_command(conformance_command, (0, 1)),
            )
            for _ in range(context.scale_size(10))
        ]
    suite_timing, conformance_timing = map(min, zip(*rounds, strict=True))
    if store.load_results(context.directory / "out").target.outage or not re.search(
        r"Total: [1-9]\d* passed", conformance_timing.output
    ):
        raise MeasurementError("One of the suites did not reach the server.")
    metric = "`run URL` on server-everything, against the official suite"
    yield Measurement(
        metric,
        suite_timing.seconds / conformance_timing.seconds,
        "times",
        f"{suite_timing}; {_VERSION} took {conformance_timing}",
        maximum=0.4,
    )
