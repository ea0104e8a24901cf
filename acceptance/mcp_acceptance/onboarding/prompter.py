"""Asks the user to confirm a draft's suggestions, one topic at a time."""

import re
from collections.abc import Callable, Iterable, Iterator

import click

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.json_values import get_nested
from mcp_acceptance.onboarding.document import Suggestion, confirm_suggestion, remove_suggestion
from mcp_acceptance.onboarding.drafting import SignIn
from mcp_acceptance.onboarding.editing import set_key
from mcp_acceptance.profile.loading import parse_toml
from mcp_acceptance.reports.text import escape_control_characters

_TOPICS = {
    "Reading and writing records": r"identities\.owner\.\w+|idempotency"
    r"|steps\.(read|create|get|get_resource|search|count|update|delete)",
    "Another tenant": r"identities\.outsider.*",
    "An account that may only read": r"identities\.reader.*",
    "Another service's credential": r"tokens\.wrong_audience",
    "Expiry": r"tokens\.(short_lived|expired)",
    "The rate limit": "rate_limit",
    "The audit log": "audit",
    "The backend behind this gateway": "upstream",
    "Revocation": r"tokens\.revocable|steps\.revoke",
    "Sending a record": r"steps\.(send|count_sent)|injection",
    "The risky action and its approval": r"steps\.(\w*risky|\w+_approval)|approval|identities\.approver.*",
}


class Prompter:
    def __init__(self) -> None:
        self._answers: dict[str, str | int] = {}

    def ask_sign_in(self, default: SignIn) -> SignIn | None:
        click.secho("\nHow does your test account sign in?", bold=True)
        click.echo("client: an OAuth client id and secret    browser: an OAuth sign-in page")
        click.echo("token: a token that you already have     header: an API key in a custom header")
        click.echo("basic: HTTP Basic; the token is USER:PASSWORD in Base64")
        choices = click.Choice([*map(str, SignIn), "skip"], case_sensitive=False)
        response = click.prompt("Sign-in", default.value, type=choices, show_choices=True)
        return None if response == "skip" else SignIn(response)

    def ask_secret(self, variable: str) -> str:
        return str(click.prompt(f"{variable} (not shown, not saved; Enter to skip)", "", True, show_default=False))

    def confirm_owner(self, text: str, suggestions: list[Suggestion]) -> str:
        # Choosing a sign-in method confirms it, but not an issuer, which the server chose.
        is_confirmed = all(suggestion.name != "oauth" for suggestion in suggestions)
        return self._confirm_topic(text, "Your test account", suggestions, is_confirmed=is_confirmed)

    def confirm_topics(
        self, text: str, suggestions: Iterable[Suggestion], validate: Callable[[str], object]
    ) -> Iterator[str]:
        """Yield the text after each topic, so that an interruption loses no answer. `validate` raises `UsageError`."""
        topics: dict[str, list[Suggestion]] = {}
        for suggestion in suggestions:
            topics.setdefault(_get_topic(suggestion), []).append(suggestion)
        for topic, members in topics.items():
            try:
                validate(confirmed := self._confirm_topic(text, topic, members))
            except UsageError as error:
                click.echo(escape_control_characters(f"Not applied. {error}"))
            else:
                yield (text := confirmed)

    def _confirm_topic(
        self, text: str, topic: str, suggestions: list[Suggestion], *, is_confirmed: bool = False
    ) -> str:
        click.secho(escape_control_characters(f"\n{topic}"), bold=True)
        for suggestion in suggestions:
            click.secho(escape_control_characters(suggestion.advice), dim=True)
            click.echo(escape_control_characters(suggestion.toml), nl=False)
        # Filling in a blank confirms its topic, unless that topic names a tool.
        names_tool = any(suggestion.key[0] in ("steps", "records", "tools") for suggestion in suggestions)
        has_new_blank = any(blank not in self._answers for found in suggestions for blank, _ in found.blanks)
        if is_confirmed or (has_new_blank and not names_tool):
            selected = suggestions if all(map(self._fill_blanks, suggestions)) else []
        else:
            # Without approval.ttl, every other check of approvals still runs.
            selected = [found for found in _select(suggestions) if self._fill_blanks(found) or found.name == "approval"]
        for suggestion in selected:
            text = self._apply_suggestion(text, suggestion)
        return text

    def _apply_suggestion(self, text: str, suggestion: Suggestion) -> str:
        confirmed = confirm_suggestion(text, suggestion, self._answers)
        try:
            parse_toml(confirmed, None)
        except UsageError:
            # `[[tools.NAME]]` cannot extend entries that are written inline.
            if suggestion.key[0] != "tools":
                raise
            entries = get_nested(parse_toml(text, None), *suggestion.key)
            added = parse_toml(confirm_suggestion(f"\n{suggestion.text}", suggestion, self._answers), None)
            entries = [*(entries if isinstance(entries, list) else [entries]), *get_nested(added, *suggestion.key)]
            return set_key(remove_suggestion(text, suggestion), suggestion.key, entries)
        return confirmed

    def _fill_blanks(self, suggestion: Suggestion) -> bool:
        for description, is_number in suggestion.blanks:
            while description not in self._answers:
                question = f"Type {escape_control_characters(description)} (Enter to skip)"
                if not (response := click.prompt(question, "", show_default=False).strip()):
                    click.secho(escape_control_characters(f"Skipped, so {suggestion.name} is incomplete."), dim=True)
                    return False
                if is_number and not response.isdecimal():
                    click.echo("That is not an integer.")
                else:
                    self._answers[description] = int(response) if is_number else response
        return True


def _select(suggestions: list[Suggestion]) -> list[Suggestion]:
    choices = click.Choice(["y", "n", "yes", "no", "each"], case_sensitive=False)
    question = "Use these? [y/N/each]" if len(suggestions) > 1 else "Use this? [y/N]"
    response = click.prompt(question, "n", type=choices, show_choices=False, show_default=False)
    if response != "each":
        return suggestions if response.startswith("y") else []
    labels = (f"{found.name} {get_nested(found.value, 'arguments') or ''}".strip() for found in suggestions)
    questions = (f"Use {escape_control_characters(label)}?" for label in labels)
    return [found for found, question in zip(suggestions, questions, strict=True) if click.confirm(question)]


def _get_topic(suggestion: Suggestion) -> str:
    match suggestion.key[0], suggestion.value:
        case "tools", {"access": "read"}:
            return "Other tools that seem only to read. Each is really called"
        case "tools", {"access": _}:
            return "Other tools that write. Each is really called, on records that the run creates"
        case "tools", {"exclude": reason}:
            return f"Tools to exclude: {str(reason).removeprefix('<fill in: ').removesuffix('>')}"
        case "records", _:
            return f"Another record type: {suggestion.key[1]}"
        case ("not_offered" | "read_only", _) | (_, False):
            return "What seems not to be offered"
    return next((topic for topic, names in _TOPICS.items() if re.fullmatch(names, suggestion.name)), suggestion.name)
