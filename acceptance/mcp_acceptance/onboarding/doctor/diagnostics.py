"""What `doctor` prints and collects: each diagnosis, the problems, and the proposed profile keys."""

import json
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import click

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive, NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.text import capitalize, format_excerpt
from mcp_acceptance.onboarding.editing import Key, format_key_assignment
from mcp_acceptance.onboarding.exchange_format import (
    format_exchange,
    format_redacted_line,
    get_request_message,
    mask_exchange,
    summarize_exchange,
)
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.profile.table import Table
from mcp_acceptance.transport import recording

_COLORS = {"ok": "green", "found": "cyan", "note": "yellow", "skipped": "yellow", "PROBLEM": "red"}
_INDENT = " " * 11
_MAX_SHOWN_EXCHANGES = 6


@dataclass
class Diagnostics:
    run: RunContext
    verbose: bool = False
    problems: list[str] = field(default_factory=list)
    proposals: dict[Key, Any] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """The message of each subject that was a problem or was skipped."""
    irreversible_changes: list[str] = field(default_factory=list)
    _notes: list[str] = field(default_factory=list)
    _pending_heading: str = ""

    def start_section(self, title: str) -> None:
        """The title is printed with the section's first line, if it gets one."""
        self._pending_heading = title

    def print_heading(self, title: str) -> None:
        click.secho(f"\n{title}", bold=True)
        self._pending_heading = ""

    def print_line(self, text: str, label: str = "") -> None:
        if self._pending_heading:
            self.print_heading(self._pending_heading)
        prefix = click.style(f"  {label:<9}", _COLORS[label]) if label else "  "
        click.echo(prefix + format_redacted_line(self.run.secrets, text, 1000))

    def diagnose(self, subject: str, probe: Callable[[], str]) -> bool:
        """`probe` returns its finding. It raises `Inconclusive` for a problem, and any other `NoVerdict` to skip."""
        if self.run.clock.outage:
            return False
        earlier_proposals, self._notes = dict(self.proposals), []
        with recording.record_into(recorder := recording.Recorder()):
            try:
                label, message = "ok", probe()
            except Inconclusive as problem:
                label, message = "PROBLEM", str(problem).replace("Control failed: ", "This did not hold: ")
                self.problems.append(subject)
                for exchange in recorder.exchanges[-1:]:
                    if "insufficient_scope" in exchange.full_text:
                        self.add_note(f"Give identities.{exchange.request.identity_name} the `scope` that this needs.")
            except NoVerdict as reason:
                label, message = "skipped", str(reason)
        self.print_line(f"{subject}: {capitalize(message)}", label)
        for line in self._format_exchanges(recorder.exchanges):
            click.secho(_INDENT + line, dim=True)
        for key, value in self.proposals.items():
            if earlier_proposals.get(key) != value:
                self.print_line(format_key_assignment(key, value), "found")
        for note in dict.fromkeys(self._notes):
            self.print_line(capitalize(note), "note")
        if label != "ok":
            self.failures[subject] = message
        return label == "ok"

    def add_note(self, text: str) -> None:
        self._notes.append(text)

    def propose(self, key: Key, value: Any) -> None:
        """Set `key` in the loaded profile too, so that the later diagnoses use it."""
        table: Any = self.run.profile
        for part in key[:-1]:
            table = getattr(table, str(part)) if isinstance(table, Table) else table[part]
            if isinstance(table, Step):
                vars(table).pop("placeholders", None)
        if isinstance(table, Table):
            setattr(table, str(key[-1]), value)
        else:
            table[key[-1]] = value
        # In the file, a tool's only entry is not in an array.
        if key[0] == "tools" and len(self.run.profile.tools[str(key[1])]) == 1:
            key = key[:2] + key[3:]
        self.proposals[key] = value.model_dump(exclude_defaults=True) if isinstance(value, Table) else deepcopy(value)
        for name in self.run.profile.records:
            derived = self.run.contexts[0].for_record_type(name).profile
            vars(derived).update(vars(self.run.profile.for_record_type(name)))

    def can_propose(self, value: object) -> bool:
        """A proposal holds the target's words, which must not be a secret or be read as an environment variable."""
        text, variables = str(value), self.run.profile.environment_variables.values()
        is_from_environment = any(len(variable) > 3 and variable in text for variable in variables)
        return self.run.secrets.redact_text(text) == text and "$" not in text and not is_from_environment

    def _format_exchanges(self, exchanges: list[Exchange]) -> list[str]:
        secrets, ordered = self.run.secrets, sorted(dict.fromkeys(exchanges), key=lambda exchange: exchange.sent_at)
        if self.verbose:
            return [line for exchange in ordered for line in format_exchange(secrets, self._mask_exchange(exchange))]
        relevant = [exchange for exchange in ordered if _is_relevant(exchange, is_last=exchange is ordered[-1])]
        summaries = [
            (exchange.request.identity_name, *summarize_exchange(secrets, self._mask_exchange(exchange)))
            for exchange in relevant
        ]
        # Of a request that was polled, only the last response matters.
        distinct = [list(polls)[-1] for _, polls in groupby(summaries, lambda summary: summary[:2])]
        return [
            line
            for name, request, response in distinct[-_MAX_SHOWN_EXCHANGES:]
            for line in (f"> {format_redacted_line(secrets, name)}: {request}", f"< {response}")
        ]

    def _mask_exchange(self, exchange: Exchange) -> Exchange:
        own_ids = {str(entry.id) for entry in self.run.cleanup_registry.created}
        return mask_exchange(exchange, own_ids)


def format_json(value: object) -> str:
    return format_excerpt(json.dumps(value, ensure_ascii=False))


def _is_relevant(exchange: Exchange, *, is_last: bool) -> bool:
    """Handshakes, listings, metadata and token requests are shown only if the diagnosis ended with them."""
    request = exchange.request
    if get_request_message(exchange).get("method") in ("tools/call", "resources/read"):
        return True
    if b"grant_type=" in request.body:
        return is_last
    is_setup = "MCP-Protocol-Version" in request.headers or request.rpc_id is not None or "/.well-known/" in request.url
    return not is_setup or (is_last and exchange.outcome is not Outcome.SERVED)
