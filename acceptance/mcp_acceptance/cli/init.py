"""`mcp-acceptance init`."""

import sys
from pathlib import Path

import click

lazy from mcp_acceptance.onboarding.initialization import initialize_profile
lazy from mcp_acceptance.profile.schema import render_json_schema


@click.command()
@click.argument("source", metavar="URL|PROFILE", required=False)
@click.option("--output", "-o", type=click.Path(dir_okay=False, path_type=Path), help="Default: profile.toml.")
@click.option("--force", is_flag=True, help="Replace that file if it exists.")
@click.option("--ask/--no-ask", default=None, help="Confirm the suggestions at a prompt. Default: at a terminal.")
@click.option("--schema", is_flag=True, help="Print the profile's JSON Schema instead.")
def init(source: str | None, output: Path | None, force: bool, ask: bool | None, schema: bool) -> None:
    """Draft a profile from a server's listings. No tool is called.

    Suggestions stay commented out until you confirm them, at the prompt or in the file. Given a PROFILE, it signs in as
    that profile's owner and adds what the file lacks, such as a [tools] entry for each unmapped tool.
    MCP_ACCEPTANCE_TOKEN, if set, is the owner's token.
    """
    if schema:
        click.echo(render_json_schema(), nl=False)
    elif source:
        initialize_profile(
            source, output, force=force, ask=bool(sys.stdin and sys.stdin.isatty()) if ask is None else ask
        )
    else:
        raise click.UsageError("Name the server's URL, or a profile to add to.")
