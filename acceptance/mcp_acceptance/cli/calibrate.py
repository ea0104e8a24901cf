"""`mcp-acceptance calibrate`."""

import os
import time
from fnmatch import fnmatchcase
from pathlib import Path

import click

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.plugin.options import parse_path
lazy from mcp_acceptance.calibration.corpus import find_corpus_files, load_builds, sample_builds
lazy from mcp_acceptance.calibration.summary import calibrate_builds, print_totals
lazy from mcp_acceptance.scheduling.catalogue import get_builtin_checks


@click.command()
@click.argument("patterns", metavar="[NAME]...", nargs=-1)
@click.option("--quick", is_flag=True, help="Run each build against its own scenarios only.")
@click.option("--faults", is_flag=True, help="Replace some exchanges with a 429, a 503 or a timeout.")
@click.option(
    "--sample", type=click.IntRange(1), metavar="N", help="Run N builds, with one defect of each check first."
)
@click.option("--seed", default=0, show_default=True, help="For --faults and --sample.")
@click.option("--jobs", "-j", type=click.IntRange(1, 256), help="Builds at a time. Default: by the number of cores.")
@click.option("--corpus", "corpora", multiple=True, metavar="FILE", type=parse_path, help="A file of more [[builds]].")
@click.option("--report-dir", metavar="DIR", type=parse_path, help="Keep each build's reports here.")
def calibrate(
    patterns: tuple[str, ...],
    quick: bool,
    faults: bool,
    sample: int | None,
    seed: int,
    jobs: int | None,
    corpora: tuple[Path, ...],
    report_dir: Path | None,
) -> None:
    """Measure how often the suite is wrong; exit 1 unless it never is.

    It runs on every defect and legal variant of the reference server and, in a checkout, on the servers under
    tests/servers. A NAME selects builds by their name or by the check that must catch them, and may hold wildcards.
    With --faults a check may be inconclusive, but no defect may pass and no correct build may fail.
    """
    started_at, builds = time.monotonic(), load_builds([*find_corpus_files(), *corpora])
    # The gateway that exercises the gateway checks is not in the installed package.
    checks = [check for check in get_builtin_checks() if find_corpus_files() or check.subject != "gateway"]
    if patterns:
        for pattern in patterns:
            if not any(build.is_named(pattern) for build in builds):
                raise UsageError(f"No build or check matches {pattern}. See `mcp-acceptance serve --list`.")
        builds = [build for build in builds if any(map(build.is_named, patterns))]
        checks = [check for check in checks if any(fnmatchcase(check.id, pattern) for pattern in patterns)]
    if sample:
        builds = sample_builds(builds, sample, seed)
        # A small sample cannot exercise every check.
        checks = checks if sample > 2 * len(checks) else []
    job_count = jobs or (os.cpu_count() or 1) * (4 if quick else 2)
    scores = calibrate_builds(builds, report_dir, job_count, is_quick=quick, fault_seed=seed if faults else None)
    description = f"with {'its own' if quick else 'all'} scenarios for each{' and injected faults' * faults}"
    if not print_totals(scores, checks, started_at, description):
        raise SystemExit(1)
