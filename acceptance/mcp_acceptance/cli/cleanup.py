"""`mcp-acceptance cleanup`."""

from contextlib import closing
from pathlib import Path

import click

from mcp_acceptance.model.errors import EXIT_INCOMPLETE, Inconclusive
lazy from mcp_acceptance.drivers.run_context import RunContext
lazy from mcp_acceptance.profile.loading import load_profile
lazy from mcp_acceptance.reports.text import format_count, format_line
lazy from mcp_acceptance.subjects.recovery import start_journal


@click.command()
@click.argument("profile", type=click.Path(path_type=Path))
@click.option("--target", metavar="URL", help="The URL that the run was given. Default: the profile's url.")
def cleanup(profile: Path, target: str | None) -> None:
    """Undo what interrupted runs left on the target of PROFILE.

    It deletes the records in their journals and restores a changed schema. It leaves alone what a run in progress
    owns. Exit status: 0 if nothing is left, 10 if something is, 4 if PROFILE cannot be read.
    """
    with closing(RunContext(load_profile(profile, target))) as run:
        if not (change_count := start_journal(run)):
            click.echo("No earlier run left anything on this target.")
            return
        if not run.contexts:
            raise Inconclusive(
                f"The target did not open, so {format_count(change_count, 'change')} stay in the journal."
            )
        click.echo(f"Earlier runs had left {format_count(change_count, 'change')}.")
        if not (remaining := run.cleanup_registry.describe_remaining()):
            click.echo("Nothing is left.")
            return
        click.echo("These could not be undone:")
        for description in remaining:
            click.echo(f"  {format_line(run.secrets.redact_text(description))}")
        raise SystemExit(EXIT_INCOMPLETE)
