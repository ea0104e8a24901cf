"""Diagnoses whether the logs exist, whether they hold a call that `doctor` sent, and where that entry's fields are."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from mcp_acceptance.drivers.logs.fields import get_field_values, get_trace_forms, is_denial
from mcp_acceptance.drivers.logs.files import find_paths
from mcp_acceptance.drivers.logs.formats import LogRecord
from mcp_acceptance.drivers.logs.reader import AuditReader
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.invalid_tokens import JUNK, get_invalid_headers
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.onboarding.doctor.diagnostics import format_json
from mcp_acceptance.onboarding.doctor.expressions import Member, get_members
from mcp_acceptance.onboarding.doctor.records import RecordProbe
from mcp_acceptance.onboarding.inference.vocabulary import split_words
from mcp_acceptance.reports.text import format_count, format_names

_FIELD_WORDS = {
    "correlation": split_words("trace correlation request"),
    "tenant": split_words("tenant org organization organisation workspace account customer"),
    "actor": split_words("actor user username principal subject sub login caller client"),
    "tool": split_words("tool"),
    "outcome": split_words("outcome decision verdict result status"),
    "operation": split_words("operation op"),
}
_DENIAL = re.compile(r"den(y|ied)|refus|reject|block|forbid|unauth|turned|^40[13]\Z", re.I)


class LogProbe:
    def __init__(self, records: RecordProbe, *, can_read: bool) -> None:
        self.diagnostics, self.context, self.owner = records.diagnostics, records.context, records.owner
        self.audit, self.log_files = self.context.profile.audit, self.context.run.log_files
        self._creation, self._can_read = records.creation, can_read
        self._is_manual = bool((step := self.context.profile.steps.read_audit) and step.manual)
        self._allowed_entries: list[LogRecord] = []

    def diagnose_all(self) -> None:
        diagnose = self.diagnostics.diagnose
        keys = " and ".join(f"audit.{key}" for key in ("files", "other_logs") if getattr(self.audit, key))
        has_log = (not keys or diagnose(keys, self._probe_paths)) and self.context.has("audit.files")
        can_be_denied = self._can_read and not self.owner.source.is_anonymous
        if has_log and diagnose("audit", self._probe_allowed_call) and can_be_denied and self.audit.fields.outcome:
            diagnose("audit.denied", self._probe_denied_call)

    def _probe_paths(self) -> str:
        for pattern in self.log_files.patterns:
            if not (find_paths([pattern]) or self._is_manual):
                directory = Path(pattern).parent
                names = format_names(sorted(path.name for path in directory.glob("*"))) or "nothing"
                hint = f"That directory holds {names}." if directory.is_dir() else "There is no such directory."
                raise Inconclusive(
                    f"{pattern} matches no file. {hint} Relative paths start at the profile's directory."
                )
        return f"They match {format_count(len(find_paths(self.log_files.patterns)), 'file')}."

    def _find_entries(self, response: StepResponse, *other_needles: str) -> list[LogRecord]:
        """Return those with the call's trace id, else the first with another needle."""
        traces = get_trace_forms(response)
        self.context.clock.wait_until(response.exchange.ended_at + self.context.policy.settle)
        reader = AuditReader(self.owner, self.log_files.initial_position, [*traces, *other_needles], [response])
        for _ in [None] if self._is_manual else self.context.poll_until_consistent():
            if entries := reader.read_records():
                return [entry for entry in entries if any(trace in entry.raw for trace in traces)] or entries[:1]
        return []

    def _probe_allowed_call(self) -> str:
        if not (self._creation or self._can_read):
            raise Untested(reason="No call was served whose entry could be searched for.")
        response, identity = self._creation or self.owner.run_read_step(), self.owner.identity
        needles = [response.values["marker"]] if self._creation else []
        needles += [str(response.created_id)] if len(str(response.created_id or "")) > 5 else []
        self._allowed_entries = self._find_entries(response, *needles)
        if not self._allowed_entries:
            has_grown = any(self.log_files.iter_changes(self.log_files.initial_position))
            raise Inconclusive(
                f"The log {'gained lines, but none' if has_grown else 'has no line'} with this call's trace id"
                f"{' or marker' * bool(needles)}. Is it this server's current audit log? If it takes ids from a header,"
                " set audit.correlation_header. If the target keeps no entry, run anyway: it fails scenario 11."
            )
        expected = {"tenant": [identity.tenant], "actor": [identity.actor], "tool": [response.tool]}
        expected["correlation"] = [*get_trace_forms(response)]
        values = {name: self._resolve_field(name, expected.get(name, ())) for name in _FIELD_WORDS}
        for name in (name for name in ("tenant", "actor") if values[name] and not getattr(identity, name)):
            # It is not proposed, since the log would then be compared with itself.
            value = format_json(values[name])
            self.diagnostics.add_note(f"If {value} is the owner's {name}, add {name} = {value} to [identities.owner].")
        if not all(value for name, value in values.items() if name != "operation"):
            expressions = ", ".join(member.expression for member in self._get_scalar_members())
            self.diagnostics.add_note(f"The entry's fields are: {expressions or 'none'}.")
        fields = ", ".join(f"{name} {format_json(value)}" for name, value in values.items() if value)
        return f"The call's entry has {fields or 'none of audit.fields'}."

    def _resolve_field(self, name: str, expected_values: Sequence[str | None]) -> str | None:
        """Return the entry's value, after proposing an expression if the profile's finds nothing."""
        expression, expected = getattr(self.audit.fields, name), [value.lower() for value in expected_values if value]
        if expression is False:
            return None
        if not (expression and self._get_values(name, self._allowed_entries)):
            by_value = self._find_member(
                name, lambda member: any(text in str(member.value).lower() for text in expected)
            )
            by_name = self._find_member(name, lambda member: bool(set(_FIELD_WORDS[name]) & set(member.words[-2:])))
            # Only an approved call must have an operation, so the profile's expression is kept.
            if (member := by_value or by_name) and not (expression and name == "operation"):
                self.diagnostics.propose(("audit", "fields", name), member.expression)
            elif name != "operation":
                error = f"`{expression}` finds nothing in the entry" if expression else "is not set, and was not found"
                self.diagnostics.add_note(f"audit.fields.{name} {error}. If the log has no such field, set `false`.")
        values = self._get_values(name, self._allowed_entries)
        if name in ("tenant", "actor") and values and expected and expected[0] not in "\n".join(values).lower():
            self.diagnostics.add_note(f"The log's {name} is not identities.owner.{name}, so a run fails the target.")
        return values[0] if values else None

    def _get_values(self, name: str, entries: list[LogRecord]) -> list[str]:
        return list(get_field_values(self.audit, name, entries))

    def _get_scalar_members(self) -> list[Member]:
        sources = [data for entry in self._allowed_entries for data in (entry.data, entry.pairs) if data]
        members = (member for data in sources for member in get_members(data) if member.words)
        return [member for member in members if type(member.value) in (str, int, type(None))]

    def _find_member(self, name: str, predicate: Callable[[Member], bool]) -> Member | None:
        words, used = _FIELD_WORDS[name], {expression for other, expression in self.audit.fields if other != name}

        def get_rank(member: Member) -> tuple[int, int]:
            indexes = (words.index(word) for word in member.words[-2:] if word in words)
            return min(indexes, default=len(words)), len(str(member.value))

        members = (member for member in self._get_scalar_members() if member.value is not None or name == "operation")
        unused = (member for member in members if member.expression not in used)
        usable = (member for member in unused if self.diagnostics.can_propose(member.expression))
        return min(filter(predicate, usable), key=get_rank, default=None)

    def _probe_denied_call(self) -> str:
        response = self.owner.with_credential(JUNK, get_invalid_headers(self.context, JUNK)).run_read_step()
        # A valid request in between keeps a lockout's count at one.
        self.owner.run_read_step()
        if response.outcome is Outcome.SERVED:
            raise Untested(reason="steps.read with a junk token was served, so there is no denial to search for.")
        entries, allowed = self._find_entries(response), self._get_values("outcome", self._allowed_entries)
        if not (outcomes := [value for value in self._get_values("outcome", entries) if value not in allowed]):
            raise Untested(reason="No entry with another outcome holds the trace id of a call with a junk token.")
        if not is_denial(self.audit, entries):
            match = _DENIAL.search(outcomes[0])
            if not match or any(match[0].lower() in value.lower() for value in allowed):
                raise Inconclusive(f"No pattern matches {format_json(outcomes[0])}, the outcome of a denied call.")
            self.diagnostics.propose(("audit", "denied"), [*self.audit.denied, match[0]])
        if is_denial(self.audit, self._allowed_entries):
            raise Inconclusive(f"It also matches {format_json(allowed[0])}, the outcome of an allowed call.")
        return f"The entry of a call with a junk token has the outcome {format_json(outcomes[0])}."
