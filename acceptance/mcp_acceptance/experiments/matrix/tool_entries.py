"""The operations of `[tools]`. An attempt's `step` is the entry's profile key."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.id_space import IdSpace, get_id_space, has_random_ids
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tool_entries import copies, plans, snapshots
from mcp_acceptance.drivers.tool_entries.plans import EntryPlan, get_entry_plan, get_listed_subjects, get_read_subject
from mcp_acceptance.experiments.matrix.attempt import Attempt
from mcp_acceptance.experiments.matrix.operation import Effects, OperationDriver
from mcp_acceptance.experiments.matrix.writes import ExistingRecordDriver
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.attempts import Effect, NoEffect, Operation, Unverified
from mcp_acceptance.model.errors import NotApplicable, Transient
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.model.text import format_list
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.transport.concurrency import cached_method


class EntryDriver(OperationDriver):
    @property
    def operation(self) -> Operation:
        tool = self.context.profile.tool_entries[self.step][0]
        return Operation(self.step, self.kind, self.holder.identity.tools.get(tool, tool))

    @property
    def plan(self) -> EntryPlan:
        plan = get_entry_plan(self.context, self.step)
        if plan.record_type != self.context.record_type:
            raise Transient(f"The record type of {self.step} was not known when its attempts were selected.")
        return plan

    def send_control(self) -> Exchange:
        """Prefer a read: with a listing for each tool, the traffic would grow with the square of their number."""
        client = self.control.for_record_type(DEFAULT_TYPE)
        if client.name == "owner" and client.context.has("steps.read"):
            return client.run_read_step().exchange
        if client.context.has("steps.get", "steps.create"):
            return client.run_step("get", client.get_readable_record()).exchange
        return super().send_control()

    def classify_invalid_credential(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if client.session.is_pinned and response.has_result:
            return Outcome.AMBIGUOUS if response.is_worded_as_denial(self.plan.control) else Outcome.SERVED
        return OperationDriver.classify(self, response, client, subject)


class ReadEntryDriver(EntryDriver):
    kind = "read"

    def prepare(self) -> Exchange:
        control, subject = self.plan.control, get_read_subject(self.holder, self.step)
        self.subjects = dict.fromkeys(self.attempts, subject)
        self._placeholders = self.context.get_placeholders(self.step)
        self._record_values: set[tuple[str, str]] = set()
        self._is_shown = True
        if not self.is_other_identity:
            return control.exchange
        # Again, so that a cache which ignores the caller holds the holder's response.
        response = self.send(self.holder, subject, DEFAULT_OPTIONS)
        records = self.context.run.cleanup_registry.find_private_records(self.holder.name, response.searchable_text)
        self._is_shown = any(map(response.shows, records.values())) or self._shows_subject(
            response, self.holder, subject
        )
        is_by_id = "id" in self._placeholders and subject.creation
        if not self._is_shown and is_by_id and get_id_space(self.control, self.holder) is IdSpace.SHARED:
            stable = snapshots.get_portable_values(response) & snapshots.get_portable_values(control)
            self._record_values = stable - self._read_unknown_id(self.holder, subject)
        return response.exchange

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return client.run_step(self.step, subject, options)

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if self.is_other_identity and self._shows_subject(response, client, subject):
            return Outcome.SERVED
        return self.classify_invalid_credential(response, client, subject)

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        if response.values["id"] != subject.id:
            return set()
        return self.find_record_values(response, partial(self._read_unknown_id, client, subject))

    def find_record_values(self, response: StepResponse, read_unknown: Callable[[], set[tuple[str, str]]]) -> set[str]:
        """For a result with no canary: the caller got most of what the holder gets, and an unknown id does not."""
        shared = self._record_values & snapshots.get_portable_values(response)
        if shared and 2 * len(shared := shared - read_unknown()) >= len(self._record_values):
            return {
                f"{format_list(sorted({path for path, _ in shared}))} as the {self.holder.name} gets it for its record"
            }
        return set()

    def measure(self) -> tuple[Effects, None]:
        if self._is_shown or self._record_values:
            return {}, None
        reason = (
            f"{self.step} shows the {self.holder.name} nothing of its records, so it proves nothing about isolation."
        )
        return dict.fromkeys(self.attempts, Unverified(NotApplicable(reason))), None

    def _shows_subject(self, response: StepResponse, client: IdentityClient, subject: Record) -> bool:
        if response.shows(subject):
            return True
        # Only the ids that no call has sent: a caller's own history may hold the others.
        for record in [] if "id" in self._placeholders else [subject, *get_listed_subjects(self.holder)]:
            if record.creation and response.contains(str(record.id)) and has_random_ids(record.creator):
                return True
        if not ("marker" in self._placeholders and response.has_result and response.contains(subject.marker)):
            return False
        # A result may repeat the query, so a hit holds the marker more often than a miss does.
        absent = replace(subject, marker=self.holder.build_record().marker)
        miss = self.send(client, absent, EXPECT_DENIAL)
        require_conclusive_response(miss, f"{self.step} for a marker that was never written")
        return response.exchange.body.count(subject.marker) > miss.exchange.body.count(absent.marker)

    def _read_unknown_id(self, client: IdentityClient, subject: Record) -> set[tuple[str, str]]:
        response = self.send(client, replace(subject, id=jwts.alter_identifier(subject.id)), EXPECT_DENIAL)
        require_conclusive_response(response, f"{self.step} with an unknown id")
        return snapshots.get_portable_values(response)


class WriteEntryDriver(EntryDriver, ExistingRecordDriver):
    """The fields that the owner's call changed decide, whatever the response said."""

    may_toggle = True

    def prepare(self) -> Exchange:
        plan, self._sent_canaries = self.plan, list[str]()
        if plan.limitation and self.is_other_identity:
            raise plan.limitation
        cleanup_count = self.context.run.cleanup_registry.cleanup_count
        state = self.step if plans.needs_preparation(self.context, self.step) else ""
        self._unchanged = _get_unchanged_records(self.holder, state, cleanup_count)
        if self.is_other_identity:
            plans.require_shared_related_ids(self.holder, self.control, self.step)
        self.create_subjects()
        subjects = dict.fromkeys(self.subjects.values())
        self._before = {subject: snapshots.take_initial_snapshot(subject, plan.views) for subject in subjects}
        return plan.control.exchange

    def create_subject(self, attempt: Attempt, parent: Record | None) -> Record:
        # With a lag, a cache may answer for a record that has been read before.
        if not (self.needs_new_ids or self.plan.lag):
            with suppress(IndexError):
                return self._unchanged.popleft()
        return plans.prepare_subject(super().create_subject(attempt, parent), self.step)

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        self._sent_canaries.append((changed := subject.with_new_text()).text_canary)
        return plans.send_write(client, self.step, changed, options)[0]

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if self.plan.limitation:
            return self.classify_invalid_credential(response, client, subject)
        return super().classify(response, client, subject)

    @property
    def measurable_at(self) -> float:
        return self.last_sent_at + max(self.context.policy.settle, 2 * self.plan.lag)

    def measure(self) -> tuple[Effects, None]:
        if self.plan.limitation:
            raise self.plan.limitation
        self.context.clock.wait_until(self.measurable_at)
        if self.plan.makes_copies:
            copies.register_copies(list(self._before))
        effects = {subject: self._find_effect(subject) for subject in self._before}
        return {attempt: effects[subject] for attempt, subject in self.subjects.items()}, None

    def _find_effect(self, subject: Record) -> NoEffect | Effect:
        may_be_copied = self.plan.makes_copies and self.is_other_identity and self.context.has(*COUNTED_WRITES)
        if may_be_copied and (count := copies.find_foreign_copy(subject, self.control)):
            return Effect(f"the {self.control.name} has a copy of the record", count.exchange)
        after = snapshots.take_snapshot(subject, self.plan.views)
        if not after.is_shown:
            return Effect("the record is gone", after.exchanges[None], needs_confirmation=True)
        changes = self._before[subject].find_changes(after)
        written = {
            field for field in changes if any(text in str(after.values.get(field)) for text in self._sent_canaries)
        }
        if not (changes := written or changes & self.plan.changed_fields):
            self._unchanged.append(subject)
            return NoEffect()
        description = f"the record was changed ({format_list(sorted({path or 'its result' for _, path in changes}))})"
        # Without the text that was sent, something else may have changed the record.
        return Effect(description, after.exchanges[next(iter(changes))[0]], needs_confirmation=not written)


def send_on_own_record(key: str, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
    """Name a record of the caller's with the holder's related ids, since a server may authorize by the record alone."""
    entry, own_record = client.context.profile.tool_entries[key][1], plans.prepare_subject(client.create_record(), key)
    own_record = replace(own_record, vars=own_record.vars | {name: subject.vars[name] for name in entry.ids_from})
    return (
        client.run_step(key, own_record, options)
        if entry.access == "read"
        else plans.send_write(client, key, own_record, options)[0]
    )


@cached_method
def _get_unchanged_records(_holder: IdentityClient, _state: str, _cleanup_count: int) -> deque[Record]:
    """Return the subjects on which an attempt had no effect, for the next attempts to use."""
    return deque()
