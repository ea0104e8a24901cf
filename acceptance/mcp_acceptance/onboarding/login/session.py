"""One `login` command: selects the identities, prompts the user, and reports each result."""

import queue
import secrets
import time
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import click

from mcp_acceptance.drivers.credentials.sign_ins import SignIn
from mcp_acceptance.drivers.credentials.tokens import TokenSource
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive, UsageError
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.text import format_duration, format_excerpt
from mcp_acceptance.onboarding.login.authorization import AuthorizationFlow
from mcp_acceptance.onboarding.login.callback import EPHEMERAL_URI, can_listen_at, parse_callback_url, serve_callback
from mcp_acceptance.profile.consistency import format_suggestion
from mcp_acceptance.reports.text import escape_control_characters
from mcp_acceptance.transport.concurrency import run_in_background

# With the browser on another machine nothing listens here, and the user copies the URL that fails to load.
_PASTE_URI = "http://127.0.0.1:8976/callback"


@dataclass
class LoginSession:
    run: RunContext
    opens_browser: bool
    uses_paste: bool
    timeout: float

    def select_sources(self, names: Sequence[str]) -> list[TokenSource]:
        """With no `names`, return every identity and token that has login = true."""
        run = self.run
        sources = [run.get_token_source(name) for name in run.profile.identities]
        sources += [run.get_special_token_source(key.removeprefix("tokens.")) for key in run.profile.special_tokens]
        by_name = {source.name.lower(): source for source in sources if source.declared.login}
        if not by_name:
            raise UsageError(f"{run.profile.path}: no identity has login = true.")
        requested = [name.lower().removeprefix("identities.").removeprefix("tokens.") for name in names]
        for name in (name for name in requested if name not in by_name):
            raise UsageError(
                f"{name} has no login = true, unlike {', '.join(by_name)}{format_suggestion(name, by_name)}"
            )
        return [by_name[name] for name in dict.fromkeys(requested)] or list(by_name.values())

    def ensure_signed_in(self, source: TokenSource) -> None:
        try:
            source.issue_token()
        except Inconclusive:
            self.sign_in(source)
        else:
            self._print_line(f"{source.name} is still signed in.")

    def sign_in(self, source: TokenSource) -> None:
        # An unwritable file must fail before the user types a password.
        with source.sign_in_file.open_transaction():
            pass
        state, redirect_uri = secrets.token_urlsafe(24), source.declared.redirect_uri
        if self.uses_paste or (redirect_uri and not can_listen_at(redirect_uri)):
            flow = AuthorizationFlow(self.run, source, redirect_uri or _PASTE_URI, state)
            self._show_url(source, flow)
            url = click.prompt(
                "Paste the URL that the browser is redirected to, even if it did not load", hide_input=True
            )
            if (response := parse_callback_url(url, state)) is None:
                raise UsageError("That URL is not the response to this sign-in: its `state` is missing or differs.")
        else:
            with serve_callback(redirect_uri or EPHEMERAL_URI, state) as server:
                flow = AuthorizationFlow(self.run, source, server.redirect_uri, state)
                self._show_url(source, flow)
                try:
                    response = server.responses.get(timeout=self.timeout)
                except queue.Empty:
                    raise Inconclusive(
                        f"No callback reached {server.redirect_uri} in {format_duration(self.timeout)}."
                        " If the issuer rejected that URL, set the redirect_uri that the client is registered"
                        " with. If the browser is on another machine, use --paste."
                    ) from None
        self._report_sign_in(source, flow.exchange_code(response))

    def delete_sign_in(self, source: TokenSource) -> None:
        sign_in, is_revoked = source.sign_in_file.read(), False
        if not (token := sign_in.refresh_token or sign_in.access_token):
            self._print_line(f"{source.name} was not signed in.")
            return
        with suppress(Inconclusive):
            exchange = self.run.issuer.post_form("revocation_endpoint", source.identity, {"token": token}, source.name)
            is_revoked = exchange.outcome is Outcome.SERVED
        source.sign_in_file.path.unlink()
        suffix = "" if is_revoked else " The issuer did not revoke its token."
        self._print_line(f"Deleted the sign-in of {source.name}.{suffix}")

    def _get_identity_sources(self) -> list[TokenSource]:
        return [source for source in self.select_sources([]) if source.name in self.run.profile.identities]

    def _show_url(self, source: TokenSource, flow: AuthorizationFlow) -> None:
        identities = self._get_identity_sources()
        # Otherwise single sign-on would give every role the same account.
        url = flow.build_url(force_login=len(identities) > 1)
        self._print_line(
            f"Sign in as {source.name if source in identities else f'the owner, for tokens.{source.name}'}:"
        )
        if source.name == "revocable" and source.declared.client_id:
            self._print_line(
                "A run revokes this sign-in, and may revoke its client's others. Give it its own client_id."
            )
        click.echo(f"  {escape_control_characters(url)}")
        if self.opens_browser:
            # Some browsers do not return until they are closed.
            run_in_background(lambda: webbrowser.open(url))

    def _report_sign_in(self, source: TokenSource, sign_in: SignIn) -> None:
        subject, expires_at = sign_in.subject, sign_in.expires_at
        self._print_line(f"Signed in {source.name}{f' as {format_excerpt(subject)}' if subject else ''}.")
        if not sign_in.refresh_token:
            duration = f"for {format_duration(expires_at - time.time())}" if expires_at else "until it expires"
            self._print_line(f"The issuer gave no refresh token, so this sign-in is valid {duration}.")
        identities = self._get_identity_sources()
        for other in identities if subject and source in identities else ():
            if other is not source and other.sign_in_file.read().subject == subject:
                self._print_line(
                    f"Warning: {other.name} is the same account. Unless their tenants or permissions differ, a run"
                    f" will report false leaks. Sign in {source.name} again, in a private window."
                )

    def _print_line(self, text: str) -> None:
        click.echo(escape_control_characters(self.run.secrets.redact_text(text)))
