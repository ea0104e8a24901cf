"""`mcp-acceptance doctor`."""

from pathlib import Path

import click

from mcp_acceptance.model.errors import EXIT_INCOMPLETE
lazy from mcp_acceptance.onboarding.doctor.run import run_doctor


@click.command()
@click.argument("profile", type=click.Path(path_type=Path))
@click.option("--fix", is_flag=True, help="Write the keys that were found by experiment into PROFILE.")
@click.option("--no-writes", is_flag=True, help="Skip every step and tool that writes, sends or revokes.")
@click.option("--verbose", "-v", is_flag=True, help="Show every exchange, with its headers.")
def doctor(profile: Path, fix: bool, no_writes: bool, verbose: bool) -> None:
    """Try each credential, step and tool of a profile, and estimate what a run will do.

    It creates a few records and deletes them, and really performs steps.send, steps.risky and each write in [tools].
    It calls no tool that the profile does not name, and never revokes a credential that the profile holds. Exit
    status: 0 if the profile is ready, 10 if it needs a change, 4 if it cannot be read.
    """
    if not run_doctor(profile, fix=fix, can_write=not no_writes, verbose=verbose):
        raise SystemExit(EXIT_INCOMPLETE)
