"""Implements `init`: drafts a profile from a URL, or adds to an existing one."""

import json
import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import click

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import NoVerdict, UsageError
from mcp_acceptance.model.json_values import get_nested
from mcp_acceptance.onboarding import drafting
from mcp_acceptance.onboarding.document import Suggestion, add_blocks, iter_suggestions, remove_suggestion
from mcp_acceptance.onboarding.prompter import Prompter
from mcp_acceptance.onboarding.saving import save_profile
from mcp_acceptance.onboarding.server_description import (
    ServerDescription,
    describe_server,
    disable_tool_calls,
    open_revisions,
    open_run_context,
)
from mcp_acceptance.profile.loading import VARIABLE, load_profile, parse_profile, parse_toml, read_profile_text
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.tool_mapping import find_unmapped
from mcp_acceptance.reports.text import escape_control_characters, format_count, format_line

_OWNER_TABLES = ("oauth", "identities.owner")


def initialize_profile(source: str, output: Path | None, *, force: bool, ask: bool) -> None:
    is_url = "://" in source
    path = (output or Path("profile.toml")) if is_url else Path(source)
    if not is_url and output:
        raise UsageError("--output is for a new draft. An existing profile is extended in place.")
    if not is_url and not path.is_file():
        raise UsageError(f"{source} is neither a profile nor a URL. A URL starts with https://.")
    if is_url and path.exists() and not force:
        raise UsageError(
            f"{path} exists. Add to it with `mcp-acceptance init {shlex.quote(str(path))}`,"
            " name another file with --output, or replace it with --force."
        )
    session = _InitSession(path, Prompter() if ask else None, "" if is_url else read_profile_text(path))
    if profile := load_profile(None, source) if is_url else session.load_owner_profile():
        with open_run_context(profile) as run_context:
            server = _fetch_description(run_context)
            session.text = drafting.start_draft(source, run_context, server) if is_url else session.text
            try:
                session.complete_draft(run_context, server)
            finally:
                save_profile(path, session.text)
    session.print_next_steps()


@dataclass
class _InitSession:
    path: Path
    prompter: Prompter | None
    text: str
    typed_secrets: dict[str, str] = field(default_factory=dict)
    """By environment variable. They are used for the listing, and never saved."""
    prerequisite: str = ""
    """What the user must do before the tools can be listed."""
    unmapped_count: int = 0

    def complete_draft(self, run_context: RunContext, server: ServerDescription) -> None:
        is_anonymous = run_context.get_token_source("owner").is_anonymous
        needs_owner = is_anonymous or (server.requires_credential and not run_context.profile.path)
        if not (needs_owner and self._ask_for_owner(server)):
            self._add_suggestions(run_context, server)
        elif (profile := self.load_owner_profile()) and profile.owner.login:
            self.prerequisite = self._format_command("login")
        elif profile:
            with open_run_context(profile) as owner_context:
                self._add_suggestions(owner_context, _fetch_description(owner_context))

    def load_owner_profile(self) -> Profile | None:
        """Return None until the owner's secrets are known. Those of the other identities are not needed."""
        document = parse_toml(self.text, self.path)
        owner_tables = [document.get("url"), document.get("oauth"), get_nested(document, "identities", "owner")]
        for variable in (variables := _find_unset_variables(owner_tables)):
            self.typed_secrets[variable] = self.prompter.ask_secret(variable).strip() if self.prompter else ""
            if not self.typed_secrets[variable]:
                self.prerequisite = f"Set {' and '.join(variables)} in the environment."
                return None
        return disable_tool_calls(self._parse_profile(self.text))

    def print_next_steps(self) -> None:
        suggestion_count = len(list(iter_suggestions(self.text)))
        steps = [self.prerequisite, self._format_command("init")]
        if not self.prerequisite:
            unset = _find_unset_variables(parse_toml(self.text, self.path))
            steps = ["Remove the # before each suggestion that is right."] * bool(
                suggestion_count and not self.prompter
            )
            steps += [f"export {' '.join(f'{name}=...' for name in unset)}"] * bool(unset)
            steps += [self._format_command("login")] * ("\nlogin = true" in self.text)
            steps.append(self._format_command("doctor --fix"))
        state = f", with {format_count(suggestion_count, 'suggestion')} still commented out" * bool(suggestion_count)
        unmapped = f" A run is at best incomplete with {format_count(self.unmapped_count, 'tool')} unmapped."
        heading = f"\nThe profile is in {self.path}{state}.{unmapped * bool(self.unmapped_count)} Next:"
        click.echo(escape_control_characters("\n  ".join([heading, *steps])))

    def _ask_for_owner(self, server: ServerDescription) -> bool:
        sign_in = drafting.infer_sign_in(server)
        if self.prompter and (selected := self.prompter.ask_sign_in(sign_in)):
            for suggestion in self._get_owner_suggestions():
                self.text = remove_suggestion(self.text, suggestion)
            self.text = suggested = add_blocks(self.text, drafting.iter_owner_blocks(server, selected))
            self.text = self.prompter.confirm_owner(suggested, self._get_owner_suggestions())
            return self.text != suggested
        # The draft that a run writes may lack the issuer, which the run did not look up.
        issuer = server.issuer or drafting.UNKNOWN_ISSUER
        text = self.text.replace(json.dumps(drafting.UNKNOWN_ISSUER), json.dumps(issuer))
        self.text = add_blocks(text, drafting.iter_owner_blocks(server, sign_in))
        return False

    def _add_suggestions(self, run_context: RunContext, server: ServerDescription) -> None:
        if server.error and run_context.profile.path and not run_context.get_token_source("owner").is_anonymous:
            hint = " Give it the `scope` that it needs." * ("insufficient_scope" in server.error.full_text)
            raise NoVerdict(f"The owner's credential in {self.path} was denied: {server.error}.{hint}")
        if server.error:
            self.prerequisite = (
                f"Confirm [identities.owner] in {self.path}, since the server lists its tools only then."
            )
            return
        redact = run_context.secrets.redact_text
        self.text = add_blocks(self.text, drafting.iter_table_blocks(self.text, server, run_context.profile), redact)
        suggestions = (found for found in iter_suggestions(self.text) if found.name not in _OWNER_TABLES)
        self._confirm(suggestion for suggestion in suggestions if suggestion.key[0] != "tools")
        # The entries depend on which steps and record types were confirmed.
        profile = self._parse_profile(self.text)
        blocks = list(drafting.iter_tool_blocks(self.text, server, profile, assume_confirmed=not self.prompter))
        self._parse_profile(text := add_blocks(self.text, blocks, redact))
        self.text = text
        names = {block.key for block in blocks}
        self._confirm(suggestion for suggestion in iter_suggestions(self.text) if suggestion.key in names)
        self.unmapped_count = len(find_unmapped(self._parse_profile(self.text), server.tools))

    def _confirm(self, suggestions: Iterable[Suggestion]) -> None:
        for text in self.prompter.confirm_topics(self.text, suggestions, self._parse_profile) if self.prompter else ():
            self.text = text

    def _get_owner_suggestions(self) -> list[Suggestion]:
        return [suggestion for suggestion in iter_suggestions(self.text) if suggestion.name in _OWNER_TABLES]

    def _parse_profile(self, text: str) -> Profile:
        substitutes = {name: f"not-yet-set-{name}" for name in _find_unset_variables(parse_toml(text, self.path))}
        return parse_profile(text, self.path, known=substitutes | self.typed_secrets)

    def _format_command(self, command: str) -> str:
        return f"mcp-acceptance {command} {shlex.quote(str(self.path))}"


def _find_unset_variables(value: object) -> list[str]:
    names = dict.fromkeys(VARIABLE.findall(json.dumps(value, default=str)))
    return [name for name in names if not os.environ.get(name, "").strip()]


def _fetch_description(run_context: RunContext) -> ServerDescription:
    server = describe_server(run_context, *open_revisions(run_context))
    if server.error and not server.requires_credential:
        raise NoVerdict(f"{run_context.profile.endpoint} does not answer as an MCP server: {server.error}.")
    tool_count = format_count(len(server.tools), "tool") + " before its listing failed" * (not server.is_complete)
    summary = f"{server.name or 'The server'} lists {tool_count}. None was called."
    if server.error:
        summary = f"The server lists its tools only with a credential: {server.error}."
    click.echo(format_line(run_context.secrets.redact_text(summary), 300))
    return server
