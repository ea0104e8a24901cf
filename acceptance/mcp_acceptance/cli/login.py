"""`mcp-acceptance login`."""

from contextlib import closing
from pathlib import Path

import click

from mcp_acceptance.model.errors import Inconclusive, UsageError
lazy from mcp_acceptance.drivers.run_context import RunContext
lazy from mcp_acceptance.onboarding.login.session import LoginSession
lazy from mcp_acceptance.profile.loading import load_profile
lazy from mcp_acceptance.profile.values import parse_duration


@click.command()
@click.argument("profile", type=click.Path(path_type=Path))
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option("--no-browser", is_flag=True, help="Only print the URL to open.")
@click.option("--paste", is_flag=True, help="Ask for the URL that a browser on another machine is redirected to.")
@click.option("--timeout", default="5m", show_default=True, metavar="DURATION", help="How long to wait for each.")
@click.option("--forget", is_flag=True, help="Revoke and delete the sign-ins instead.")
def login(profile: Path, names: tuple[str, ...], no_browser: bool, paste: bool, timeout: str, forget: bool) -> None:
    """Sign in by browser, and store the sign-ins for later runs.

    With no NAME, this signs in every identity and token of PROFILE that has `login = true` and no working sign-in.
    Each NAME, such as `outsider` or `revocable`, is signed in again.
    """
    try:
        seconds = parse_duration(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout {error}.") from None
    with closing(RunContext(load_profile(profile))) as run_context:
        session = LoginSession(run_context, opens_browser=not (no_browser or paste), uses_paste=paste, timeout=seconds)
        run_action = session.delete_sign_in if forget else session.sign_in if names else session.ensure_signed_in
        try:
            for source in session.select_sources(names):
                run_action(source)
        except (UsageError, Inconclusive) as error:
            raise type(error)(run_context.secrets.redact_text(str(error))) from None
