"""`mcp-acceptance diff`."""

from pathlib import Path

import click

lazy from mcp_acceptance.model import store
lazy from mcp_acceptance.reports.changes import find_changes, find_changes_by_target
lazy from mcp_acceptance.reports.diff_overview import build_diff, build_multi_target_diff
lazy from mcp_acceptance.reports.output import write_output


@click.command()
@click.argument("old", type=click.Path(path_type=Path))
@click.argument("new", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "html", "markdown", "csv"]),
    help="Default: what the name of --output implies, else text.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
def diff(old: Path, new: Path, format_name: str | None, output: Path | None) -> None:
    """Show what changed between two runs; exit 1 on a regression.

    OLD and NEW are each a results.json or its directory, or each the --report-dir of many targets. A regression is a
    check that newly fails, or that passed and is now unknown or absent; or a tool that is no longer tested, or is new
    and not covered by the profile.
    """
    old, new, output = store.expand_home(old), store.expand_home(new), output and store.expand_home(output)
    if (old_runs := store.find_runs(old)) and (new_runs := store.find_runs(new)):
        earlier, later = (
            {name: store.load_without_evidence(runs[name]) for name in runs} for runs in (old_runs, new_runs)
        )
        by_target = find_changes_by_target(earlier, later)
        changes = [change for group in by_target.values() for change in group]
        write_output(build_multi_target_diff(by_target), format_name, output)
    else:
        before, after = store.load_results(old), store.load_results(new)
        changes = find_changes(before, after)
        write_output(build_diff(before, after, changes), format_name, output)
    if any(change.is_regression for change in changes):
        raise SystemExit(1)
