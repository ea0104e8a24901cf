"""`mcp-acceptance serve`."""

import tempfile
from pathlib import Path

import click

lazy from mcp_acceptance.subjects.reference import build_options, list_reference_builds, serve_reference


@click.command()
@click.option(
    "--data-dir", type=click.Path(path_type=Path), help="For the database, logs and profile.toml. Default: temporary."
)
@click.option("--host", help="Default: 127.0.0.1.")
@click.option("--port", type=int, help="Default: an unused port.")
@click.option("--public-url", metavar="ORIGIN", help="Its origin behind a proxy or load balancer.")
@click.option("--defect", multiple=True, metavar="NAME", help="Enable a defect, which breaks one safeguard.")
@click.option("--variant", multiple=True, metavar="NAME", help="Enable a conforming variant.")
@click.option(
    "--waits",
    type=int,
    metavar="SECONDS",
    help="The short-lived token's lifetime, the revocation window and the approval ttl.",
)
@click.option("--list", "list_builds", is_flag=True, help="List the defects and variants instead.")
def serve(defect: tuple[str, ...], variant: tuple[str, ...], list_builds: bool, **settings: object) -> None:
    """Run the reference server. It prints the path of its profile when it is ready."""
    if list_builds:
        for kind, name, summary in list_reference_builds():
            click.echo(f"--{kind}={name}\n    {summary}")
        return
    with tempfile.TemporaryDirectory(prefix="mcp-acceptance-") as temporary_directory:
        settings["data_dir"] = settings["data_dir"] or temporary_directory
        arguments = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items() if value is not None]
        serve_reference([*arguments, *build_options(defect, variant)])
