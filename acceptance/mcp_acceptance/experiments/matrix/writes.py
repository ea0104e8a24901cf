"""The operations that write: what is counted or read back afterwards decides, whatever the response said."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import ClassVar

from mcp_acceptance.drivers.effects import read_back
from mcp_acceptance.drivers.effects.counting import get_final_count, get_final_counts
from mcp_acceptance.drivers.effects.record_pool import acquire_record, release_record
from mcp_acceptance.drivers.id_space import IdSpace, get_id_space
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record, get_id_distance
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.attempt import Attempt
from mcp_acceptance.experiments.matrix.operation import Effects, OperationDriver
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.attempts import Effect, MessageForm, NoEffect, OperationKind, Unverified
from mcp_acceptance.model.errors import NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES

_MAX_FILLER_RECORDS = 20
_PARENT_ID_MARGIN = 2
"""Each proof of ownership creates a record of the caller's, and so may its controls."""


class WriteDriver(OperationDriver):
    kind: ClassVar[OperationKind] = "write"

    def get_parent(self) -> Record | None:
        """Return the subjects' parent. Where each identity has its own ids, it must have one that the caller lacks."""
        parent_type = self.context.profile.parent_type
        if parent_type and "parent_id" in self.context.get_placeholders(self.step):
            holder, control = (client.for_record_type(parent_type) for client in (self.holder, self.control))
            # Before the holder's ids are moved, since it takes one of the caller's.
            self.control.get_parent_record()
            if _advance_ids(holder, control, "create", _PARENT_ID_MARGIN + len(self.attempts)):
                return holder.create_record()
        return self.holder.get_parent_record()


class CreateDriver(WriteDriver):
    def prepare(self) -> Exchange:
        self.holder.get_first_record()
        control = self.control.get_first_record().creation
        assert control
        build_default = partial(self.holder.build_record, parent=self.get_parent())
        self.subjects = {attempt: (attempt.create_subject or build_default)() for attempt in self.attempts}
        return control

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        if not self.is_other_identity:
            return client.write_record(subject, options)
        # A server may ignore the holder's `vars` and create the record in the caller's own tenant.
        in_own_tenant = replace(subject, creator=self.control, vars=self.control.vars)
        registry = self.context.run.cleanup_registry
        registry.register_pending(in_own_tenant)
        response = client.write_record(subject, options)
        if response.created_id is not None:
            registry.register_created(in_own_tenant, response.created_id)
        elif response.outcome is Outcome.DENIED:
            registry.remove(in_own_tenant, None)
        return response

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        is_created = response.created_id is not None and not self.is_other_identity
        return Outcome.SERVED if is_created else super().classify(response, client, subject)

    def find_warning(self, response: StepResponse, subject: Record) -> str:
        names_parent = subject.parent and "parent_id" in self.context.get_placeholders(self.step)
        if not (names_parent and self.is_other_identity and response.created_id is not None):
            return ""
        return f"{self.operation} returned a new id to one tenant that named another tenant's record as the parent."

    def measure(self) -> tuple[Effects, Exchange | None]:
        if not self.context.has(*COUNTED_WRITES):
            key = self.context.profile.get_step_key("search")
            reason = f"With no {key} or count, a record that is written despite a denial cannot be seen."
            raise Untested(key, reason=reason, blocks_scenario=True)
        counts = get_final_counts(list(self.subjects.values()))
        effects: Effects = {
            attempt: Effect(f"the {self.holder.name} has the record", count.exchange) if count.total else NoEffect()
            for attempt, count in zip(self.subjects, counts, strict=True)
        }
        for subject, count in zip(self.subjects.values(), counts, strict=True) if self.is_other_identity else ():
            # It was registered for cleanup in both tenants.
            elsewhere = replace(subject, creator=self.control) if count.total else subject
            for entry in self.context.run.cleanup_registry.entries:
                if entry.record.marker == subject.marker:
                    self.context.run.cleanup_registry.remove(elsewhere, entry.id)
            if subject.id is not None and not count.total:
                self._report_if_unreachable(replace(subject, creator=self.control, vars=self.control.vars))
        return effects, counts[0].control

    def _report_if_unreachable(self, record: Record) -> None:
        """A server may make a new project of the name that was sent, which neither tenant's steps look into."""
        with suppress(NoVerdict):
            if not get_final_count(record).total:
                self.context.run.cleanup_registry.report_left(
                    f"{self.control.name}'s record {record.id} (marker {record.marker}), if it was written: its create"
                    f" named the {self.holder.name}'s tenant, and neither tenant's steps find it"
                )


class ExistingRecordDriver(WriteDriver):
    """A write on a record that the holder creates for it."""

    creating_step = "create"
    has_cumulative_effect = False
    """Whether no call of the step can undo another, or leave a state on the record that is not measured."""
    may_toggle = False
    """Whether a second call may undo the first."""

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        super().__init__(attempts)
        self._reusable_subjects: set[Record] = set()
        self._last_subject: Record | None = None
        self.needs_new_ids = False
        """Whether the caller has ids of its own, so that only a new record is certain to have one that it lacks."""

    def is_measurement_uncached(self) -> bool:
        """Whether a record that has been measured or read before would still show an effect."""
        return False

    def create_subjects(self) -> None:
        """Fill `subjects`. Attempts that differ only in session or `vars` share one, unless `may_toggle`."""
        parent = self.get_parent()
        self.needs_new_ids = "id" in self.context.get_placeholders(self.step) and _advance_ids(
            self.holder, self.control, self.creating_step, len(self.attempts), parent
        )
        reuses_records = self.creating_step == "create" and not self.needs_new_ids and self.is_measurement_uncached()
        is_shared = reuses_records and self.has_cumulative_effect and self.can_share_subject
        groups: dict[object, list[Attempt]] = {}
        for attempt in self.attempts:
            is_alone = attempt.send or attempt.create_subject or self.may_toggle
            key = attempt.caller.name, attempt.options.form, attempt.names_own_parent
            groups.setdefault(attempt if is_alone else None if is_shared else key, []).append(attempt)
        for group_key, attempts in groups.items():
            if reuses_records and not isinstance(group_key, Attempt):
                self._reusable_subjects.add(subject := acquire_record(self.holder, parent))
            else:
                subject = self.create_subject(attempts[0], parent)
            self.shared_subject = subject if group_key is None and len(attempts) > 1 else self.shared_subject
            self.subjects |= dict.fromkeys(attempts, subject)

    def create_subject(self, attempt: Attempt, parent: Record | None) -> Record:
        return (attempt.create_subject or partial(self.holder.create_record, self.creating_step, parent=parent))()

    def note_attempt(self, attempt: Attempt, exchanges: Sequence[Exchange]) -> None:
        subject = self.subjects[attempt]
        self._last_subject = subject if subject in self._reusable_subjects else None
        # A server may acknowledge a batch or a notification, and execute nothing.
        may_be_served = self.has_cumulative_effect and attempt.options.form is not MessageForm.SINGLE
        outcomes = {exchange.outcome for exchange in exchanges} - ({Outcome.SERVED} if may_be_served else set())
        if outcomes - {Outcome.DENIED}:
            self._reusable_subjects.discard(subject)

    def send_control(self) -> Exchange:
        """A read of the subject is also the proof of ownership for the next attempt on it."""
        if self._last_subject and not self.is_other_identity and (step := self.context.read_by_id_step):
            response = self.holder.run_step(step, self._last_subject, EXPECT_DENIAL)
            if response.outcome is Outcome.SERVED and response.shows(self._last_subject):
                return response.exchange
        return super().send_control()

    def assign_effects(self, effects: Mapping[Record, NoEffect | Effect | Unverified]) -> Effects:
        """Return each attempt's effect, and offer the unaffected subjects to later attempts."""
        for subject in self._reusable_subjects:
            if isinstance(effects[subject], NoEffect):
                release_record(subject)
        self._reusable_subjects.clear()
        return {attempt: effects[subject] for attempt, subject in self.subjects.items()}


def _advance_ids(
    holder: IdentityClient, caller: IdentityClient, step: str, margin: int, parent: Record | None = None
) -> bool:
    """Return whether each identity has its own ids. If so, move the holder's past the caller's if few records do it."""
    if get_id_space(caller, holder, step) is IdSpace.SHARED:
        return False
    holder.context.require_exclusive_access("Another experiment could be given an id that is being tried.")
    newest_ids = holder.create_record(step, parent=parent).id, caller.create_record(step).id
    filler_count = (get_id_distance(*newest_ids) or 0) + margin
    for _ in range(filler_count if filler_count <= _MAX_FILLER_RECORDS else 0):
        holder.create_record(step, parent=parent)
    return True


class DeleteDriver(ExistingRecordDriver):
    has_cumulative_effect = True

    def is_measurement_uncached(self) -> bool:
        return read_back.get_first_change(self.control, self.step).is_uncached

    def prepare(self) -> Exchange:
        control = read_back.get_first_change(self.control, self.step).exchange
        self.create_subjects()
        if self.step == "delete":
            for subject in dict.fromkeys(self.subjects.values()):
                read_back.wait_until_found(subject)
        return control

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return read_back.run_confirmed_step(client, self.step, subject, options)

    def measure(self) -> tuple[Effects, Exchange]:
        control = read_back.get_change_barrier(self.control, self.step).wait(self.last_sent_at)
        effects = {subject: self.find_effect(subject) for subject in dict.fromkeys(self.subjects.values())}
        return self.assign_effects(effects), control

    def find_effect(self, subject: Record) -> NoEffect | Effect:
        if read_back.find_record(subject)[0]:
            return NoEffect()
        # A step that has merely stopped working must not look like a deletion.
        read_back.wait_until_found(self.holder.create_record())
        exists, exchange = read_back.find_record(subject)
        if not exists:
            self.context.run.cleanup_registry.remove(subject, subject.id)
        return NoEffect() if exists else Effect("the record is gone", exchange)


class UpdateDriver(DeleteDriver):
    def prepare(self) -> Exchange:
        self._sent_canaries: list[str] = []
        return super().prepare()

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        self._sent_canaries.append((changed := subject.with_new_text()).text_canary)
        return super().send(client, changed, options)

    def find_effect(self, subject: Record) -> NoEffect | Effect:
        response = read_back.read_back(subject)
        if any(map(response.contains, self._sent_canaries)):
            return Effect("the record was changed", response.exchange)
        if not response.shows(subject) and isinstance(deletion := super().find_effect(subject), Effect):
            return deletion
        if "text" in self.context.get_step("create").placeholders:
            require_control(response.contains(subject.text_canary), "the record is read back with its text", response)
        return NoEffect()
