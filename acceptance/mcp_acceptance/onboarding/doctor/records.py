"""Diagnoses the steps of one record type, on records that it creates, reads, counts, updates and deletes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.credentials.jwts import alter_identifier
from mcp_acceptance.drivers.effects.counting import wait_until
from mcp_acceptance.drivers.effects.read_back import find_record, read_back, run_confirmed_step
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import is_worded_like_record
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, Transient, Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics, format_json
from mcp_acceptance.onboarding.doctor.expressions import (
    find_cursor_expression,
    get_members,
    iter_gone_candidates,
    iter_ok_candidates,
)
from mcp_acceptance.onboarding.doctor.ids import IdFinder
from mcp_acceptance.onboarding.doctor.reads import get_read_candidates, propose_step, send_candidate
from mcp_acceptance.onboarding.doctor.steps import (
    CounterReading,
    confirm_counts,
    find_items_expression,
    get_step_path,
    require_placeholders,
    require_success,
    try_expression,
)
from mcp_acceptance.onboarding.inference.definitions import parse_schema
from mcp_acceptance.onboarding.inference.records import is_cursor
from mcp_acceptance.profile.expressions import is_true


class RecordProbe:
    """No record is registered under an id, and so none is written by it, until that id is proven."""

    def __init__(self, diagnostics: Diagnostics, owner: IdentityClient) -> None:
        self.diagnostics, self.owner, self.context = diagnostics, owner, owner.context
        self.profile, self._registry = self.context.profile, self.context.run.cleanup_registry
        self.creation: StepResponse | None = None
        self.working_reads: list[str] = []
        """The steps that have shown the record."""
        self._record: Record | None = None
        self._successes: list[StepResponse] = []
        """The responses that an `ok` expression must accept."""

    def diagnose_steps(self, *, can_write: bool) -> None:
        """Every step but `delete`."""
        if self.profile.steps.create and can_write:
            self._diagnose("create", self._probe_create)
        elif self.owner.identity.record:
            self._record = self.owner.get_readable_record()
        if self._record and self.profile.steps.search is None and not self.profile.steps.count and self.profile.tools:
            self._diagnose("search", self._find_search)
        for name in ("get", "get_resource", "count", "search"):
            probe = self._probe_counter if name in ("count", "search") else self._probe_get
            if getattr(self.profile.steps, name) and self._diagnose(name, partial(probe, name)):
                self.working_reads.append(name)
        if self.profile.steps.update:
            self._diagnose("update", self._probe_update)

    def diagnose_delete(self) -> None:
        if self.profile.steps.delete:
            self._diagnose("delete", self._probe_delete)

    def get_created_record(self) -> Record:
        """Return one that may be changed, unlike an identity's fixed record."""
        if not (self._record and self.creation):
            raise Untested(reason="No record was created to try it on.")
        return self._record

    def get_any_record(self) -> Record:
        return self._record or self.get_created_record()

    def _diagnose(self, step: str, probe: Callable[[], str]) -> bool:
        def run_probe() -> str:
            if getattr(self.profile.steps, step):
                require_placeholders(self.diagnostics, self.owner, step)
            return probe()

        return self.diagnostics.diagnose(self.profile.get_step_key(step), run_probe)

    def _probe_create(self) -> str:
        steps = self.profile.steps.get_defined()
        needs_id = steps["create"].id or any("id" in step.placeholders for step in steps.values())
        if not needs_id or self.profile.upstream:
            record = self.owner.build_record()
            self.creation, self._record = require_success(self.owner, self.owner.write_record(record)), record
            return f"It created a record with the marker {record.marker}."
        records = [self.owner.build_record(), self.owner.build_record()]
        try:
            responses = [self._write_without_id(record) for record in records]
            ids = IdFinder(self.diagnostics, self.owner, records, responses).find_ids()
        except NoVerdict:
            # To find their ids, the cleanup would create more records that it cannot delete.
            for entry in self._registry.entries:
                if entry.record in records and "id" in steps.get("delete", steps["create"]).placeholders:
                    self.diagnostics.irreversible_changes.append(str(entry))
                    self._registry.remove(entry.record, None)
            raise
        for record, record_id in zip(records, ids, strict=True):
            record.id = record_id
            self._registry.register_created(record, record_id)
        self._record, self.creation = records[0], replace(responses[0], created_id=ids[0])
        self._successes += responses
        return f"It created two records. The first has the marker {records[0].marker} and the id {format_json(ids[0])}."

    def _write_without_id(self, record: Record) -> StepResponse:
        """Unlike `write_record`, it does not trust `create.id`."""
        self._registry.register_pending(record)
        response = self.owner.run_step("create", record, key=record.key)
        self._registry.register_attempt(record, response.exchange)
        if response.outcome is Outcome.DENIED:
            self._registry.remove(record, None)
        record.creation = require_success(self.owner, response).exchange
        return response

    def _probe_get(self, name: str) -> str:
        record = self.get_any_record()
        for _ in self.context.poll_until_consistent():
            if (response := self.owner.run_step(name, record)).shows(record):
                self._successes.append(require_success(self.owner, response))
                if response.tool and not (self.profile.upstream or self.context.get_step(name).ok):
                    self._find_ok_expression(name, record, response)
                return "It shows the record."
        require_success(self.owner, response)
        raise Inconclusive(f"The response shows neither the record's marker, {record.marker}, nor its text.")

    def _find_ok_expression(self, name: str, record: Record, success: StepResponse) -> None:
        """Provoke two errors, and see whether they come as ordinary results."""
        reads = [("owner", replace(record, id=alter_identifier(record.id))), ("outsider", record)]
        for role, subject in reads if "id" in self.context.get_step(name).placeholders else ():
            if self.profile.ok and ("ok",) not in self.diagnostics.proposals:
                return
            with suppress(NoVerdict):
                error = self.context.get_client(role).run_step(name, subject, EXPECT_DENIAL)
                if error.outcome is not Outcome.SERVED or _is_record_like(error, success, record):
                    continue
                for expression in filter(self.diagnostics.can_propose, iter_ok_candidates(error.data, subject.id)):
                    if all(is_true(try_expression(response, expression)) for response in self._successes):
                        self.diagnostics.propose(("ok",), " && ".join(filter(None, [self.profile.ok, expression])))
                        break

    def _is_exact_count(self, absent_count: float, present_count: float) -> bool:
        return absent_count == 0 and (present_count == 1 if self.creation else present_count > 0)

    def _find_search(self) -> str:
        record = self.get_any_record()
        self.context.clock.wait_until(
            self._registry.last_write_times.get(record.marker, 0) + self.profile.policy.settle
        )
        candidates = get_read_candidates(self.diagnostics, self.owner, "search")
        for step in candidates:
            present = send_candidate(self.owner, step, record)
            if present.outcome is not Outcome.SERVED or not present.contains(record.marker):
                continue
            absent = send_candidate(self.owner, step, self.owner.build_record())
            match = find_items_expression(self.diagnostics, absent, present, self._is_exact_count)
            if match and absent.outcome is Outcome.SERVED:
                propose_step(self.diagnostics, self.owner, "search", step)
                self.diagnostics.propose(get_step_path(self.owner, "search", "items"), match[0])
                return f"{step.tool} finds the record by its marker."
        raise Untested(reason=f"None of {len(candidates)} calls of the read tools finds the record by its marker.")

    def _probe_counter(self, name: str) -> str:
        try:
            return self._compare_counts(name)
        except Inconclusive as problem:
            if name != "search" or isinstance(problem, Transient):
                raise
            try:
                self._find_search()
            except Untested:
                raise problem from None
            return self._compare_counts(name)

    def _compare_counts(self, name: str) -> str:
        record, absent = self.get_any_record(), CounterReading(name, self.owner.build_record())
        self._find_cursor(name, absent.response)
        for _ in self.context.poll_until_consistent():
            present = CounterReading(name, record)
            if confirm_counts(self.diagnostics, absent, present, self._is_exact_count):
                return f"It counts {present} for the record, and 0 for a marker that was never written."
            # If steps.count does the counting, the search may also return similar records.
            is_found = present.total and present.response.contains(record.marker)
            if name == "search" and self.profile.steps.count and is_found:
                return "It finds the record."
        if present.total == 0:
            raise Inconclusive(
                "This counter never counts: it gives 0 for a record that exists, so every denied write would seem"
                " to have had no effect. Check its arguments and `items`, or raise policy.settle if it lags."
            )
        raise Inconclusive(
            f"It gives {present} for the record, and {absent} for a marker that was never written; it must give 1 and"
            " 0. Set `items` to the rows that hold {marker}."
        )

    def _find_cursor(self, name: str, response: StepResponse) -> None:
        """Without `next`, a duplicate on a second page would not be counted."""
        step, definition = self.context.get_step(name), self.owner.get_tool_definition(response.tool or "")
        cursor = next(filter(is_cursor, parse_schema(definition.get("inputSchema")).members), None)
        if step.next or not cursor or cursor.name in step.arguments:
            return
        expression = find_cursor_expression(response.evaluate("@"))
        if expression and self.diagnostics.can_propose(expression + cursor.name):
            self.diagnostics.propose(get_step_path(self.owner, name, "arguments", cursor.name), "{cursor}")
            self.diagnostics.propose(get_step_path(self.owner, name, "next"), expression)
        else:
            self.diagnostics.add_note(
                f'Only the first page is counted. Send {cursor.name} = "{{cursor}}", and set `next`.'
            )

    def _probe_update(self) -> str:
        updated = self.get_created_record().with_new_text()
        require_success(self.owner, run_confirmed_step(self.owner, "update", updated))
        if not wait_until(self.context, lambda: read_back(updated).contains(updated.text_canary)):
            raise Inconclusive("It was served, but the new text does not show when the record is read back.")
        self._record = updated
        return "The new text shows when the record is read back."

    def _probe_delete(self) -> str:
        record = self.get_created_record()
        before = read_back(record) if "get" in self.working_reads else None
        require_success(self.owner, run_confirmed_step(self.owner, "delete", record))
        is_verifiable = not {"get", "search", "count"}.isdisjoint(self.working_reads)
        if is_verifiable and not wait_until(self.context, lambda: self._is_gone(record, before)):
            raise Inconclusive(
                "It was served, but the record can still be read. If it is only closed or archived, set"
                f" {self.profile.get_step_key('get')}.gone to an expression such as \"state == 'closed'\"."
            )
        self._registry.remove(record, record.id)
        return "The record is gone." if is_verifiable else "It was served. No step can show whether the record is gone."

    def _is_gone(self, record: Record, before: StepResponse | None) -> bool:
        """Propose `gone` if the deletion changed the record's state to one such as `archived`."""
        if not find_record(record)[0]:
            return True
        if before and not self.context.get_step("get").gone:
            candidates = iter_gone_candidates(read_back(record).evaluate("@"))
            for expression in filter(self.diagnostics.can_propose, candidates):
                if not is_true(try_expression(before, expression)):
                    self.diagnostics.propose(get_step_path(self.owner, "get", "gone"), expression)
                    return True
        return False


def _is_record_like(response: StepResponse, sample_response: StepResponse, sample: Record) -> bool:
    """Whether `response` may show some record. A bare value, as a key-value store returns, has no labels to compare."""
    has_labels = len(get_members(sample_response.data)) > 3
    return response.shows(sample) or (has_labels and is_worded_like_record(response, sample_response, sample))
