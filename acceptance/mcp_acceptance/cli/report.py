"""`mcp-acceptance report`."""

from pathlib import Path

import click

from mcp_acceptance.model.errors import UsageError
lazy from mcp_acceptance.model import store
lazy from mcp_acceptance.reports import comparison, history
lazy from mcp_acceptance.reports.output import write_output, write_stdout


@click.command()
@click.argument("paths", metavar="RESULTS...", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "html", "markdown", "csv", "coverage", "sarif", "junit"]),
    help="Default: what the name of --output implies, else text.",
)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output.")
@click.option("--compare", is_flag=True, help="Put the runs side by side even if their targets have one name.")
@click.option("--schema", is_flag=True, help="Print the JSON Schema of results.json instead.")
def report(paths: tuple[Path, ...], format_name: str | None, output: Path | None, compare: bool, schema: bool) -> None:
    """Render one run, compare vendors, or show one target's history.

    Each of RESULTS is a results.json, its directory, or a directory of such directories. Several runs of one target
    make a history; runs of different targets make a comparison.
    """
    paths, output = tuple(map(store.expand_home, paths)), output and store.expand_home(output)
    files = [file for path in paths for file in store.find_runs(path).values() or [path]]
    if schema:
        write_stdout(store.render_json_schema())
    elif not files:
        raise UsageError("Name at least one results.json or report directory.")
    elif len(files) == 1 and not compare:
        write_output(store.load_results(files[0]), format_name, output)
    else:
        runs = [store.load_without_evidence(file) for file in files]
        is_multi_target_run = any((path / comparison.FILE_NAME).is_file() for path in paths)
        is_comparison = compare or is_multi_target_run or len({run.target.name for run in runs}) > 1
        overview = comparison.build_comparison(runs) if is_comparison else history.build_history(runs)
        write_output(overview, format_name, output)
