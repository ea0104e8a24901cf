"""`mcp-acceptance checks`."""

import click

lazy from mcp_acceptance.scheduling.catalogue_page import render_catalogue


@click.command()
def checks() -> None:
    """Print the catalogue of checks, as Markdown."""
    click.echo(render_catalogue(), nl=False)
