"""Finds, by the owner's own call, how a `[tools]` entry is called and what that call shows or changes."""

import re
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any
lazy import difflib

from mcp_acceptance.drivers.effects.counting import get_counter_step
from mcp_acceptance.drivers.effects.read_back import run_confirmed_step
from mcp_acceptance.drivers.id_space import IdSpace, are_ids_random, classify_id_space
from mcp_acceptance.drivers.identity_client import IdentityClient, disable_cache_bypass
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tool_entries import copies, snapshots
from mcp_acceptance.drivers.tool_entries.arguments import normalize_id_name
from mcp_acceptance.drivers.tool_entries.calls import (
    RECORD_PLACEHOLDERS,
    get_definition,
    get_entry_step,
    get_id_arguments,
    get_shared_subject,
)
from mcp_acceptance.drivers.tool_entries.related_ids import fetch_related_id
from mcp_acceptance.judgment.assertions import build_inconclusive, select_reason
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.exchange import TRANSIENT, Outcome
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.model.schemas import get_properties, resolve_schema
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.profile.tool_mapping import find_any_dispatcher
from mcp_acceptance.transport.concurrency import cached_method

_MODIFICATION_TIME = re.compile(r"updated|modified", re.I)
_MAX_ENTRY_VIEWS = 8


@dataclass(frozen=True)
class EntryPlan:
    record_type: str
    """`context.for_record_type(record_type).get_step(key)` is the call."""
    control: StepResponse
    """The owner's call."""
    changed_fields: frozenset[snapshots.Field] = frozenset()
    """What the owner's write changed."""
    lag: float = 0
    """How long that change took to show. If 0, it showed at once on a token that had just read the record."""
    limitation: Untested | None = None
    """Why the effect of a write cannot be measured."""
    makes_copies: bool = False
    removes_record: bool = False
    new_id: str | int | None = None
    """An id in the response to the owner's write that is not the record's."""

    @property
    def views(self) -> tuple[snapshots.View, ...]:
        return tuple(sorted({view for view, _ in self.changed_fields if view}))


def get_entry_plan(context: RevisionContext, key: str) -> EntryPlan:
    """Raise `Untested`, with the profile key to set, if the entry cannot be called or the owner's call fails."""
    return _find_plan(context.for_record_type(DEFAULT_TYPE), key, context.profile.tool_entries[key][1].after)


def get_read_subject(client: IdentityClient, key: str) -> Record:
    """Reads that send the same parts of a record share one, so that no other part of it is ever sent."""
    context = client.context
    if needs_preparation(context, key):
        after, cleanup_count = context.profile.tool_entries[key][1].after, context.run.cleanup_registry.cleanup_count
        return _create_read_subject(context.get_client(client.name), key, after, cleanup_count)
    return get_shared_subject(client, frozenset(context.get_placeholders(key) & RECORD_PLACEHOLDERS))


def get_listed_subjects(client: IdentityClient) -> list[Record]:
    """Return a record of each type, of which no call sends anything, for an export or a list to show."""
    return [get_shared_subject(client.for_record_type(name), frozenset()) for name in client.context.record_types]


def needs_preparation(context: RevisionContext, key: str) -> bool:
    entry = context.profile.tool_entries[key][1]
    return bool(entry.after or entry.ids_from) or _takes_other_record(context, key)


def prepare_subject(record: Record, key: str) -> Record:
    """Give a new record the state and the ids that the entry needs. If `after` makes a copy, return the copy."""
    creator, context = record.creator, record.creator.context
    entry = context.profile.tool_entries[key][1]
    if after := entry.after:
        if (plan := get_entry_plan(context, after)).record_type != context.record_type or plan.removes_record:
            reason = f"{after} leaves no {context.record_type} record for {key}. Set {key}.after to another write."
            raise Untested(f"{key}.after", reason=reason)
        response, copy = send_write(creator, after, prepare_subject(record, after).with_new_text())
        _require_success(context, after, response)
        # The change must not show only after the first snapshot.
        context.clock.wait_until(response.exchange.ended_at + max(context.policy.settle, 2 * plan.lag))
        record = replace(record, id=copy.id) if copy else record
    if related_ids := {name: fetch_related_id(record, key, name) for name in entry.ids_from}:
        record = replace(record, vars=record.vars | related_ids)
    if _takes_other_record(context, key):
        record = replace(record, other=creator.create_record(parent=record.parent))
    return record


def send_write(
    client: IdentityClient, key: str, record: Record, options: StepOptions = DEFAULT_OPTIONS
) -> tuple[StepResponse, Record | None]:
    """Send a planned write on a prepared record. Also return the copy that the response names."""
    if get_entry_plan(client.context, key).makes_copies:
        return copies.send_copying_write(client, key, record, options)
    return run_confirmed_step(client, key, record, options), None


@cached_method
def require_shared_related_ids(holder: IdentityClient, caller: IdentityClient, key: str) -> None:
    """Were each tenant to number the related objects itself, the holder's id could name an object of the caller's."""
    for name in holder.context.profile.tool_entries[key][1].ids_from:
        create_ids = [partial(_create_related_id, client, key, name) for client in (holder, caller)]
        if not are_ids_random(create_ids[0](), create_ids[0]()) and classify_id_space(*create_ids) is IdSpace.SEPARATE:
            reason = f"Each tenant has its own sequence of {name}, so {key} could change another object. Exclude it."
            raise Untested(f"{key}.ids_from", reason=reason)


@cached_method
def _find_plan(context: RevisionContext, key: str, _after: str | None) -> EntryPlan:
    """`doctor` tries several values of `after`."""
    definition, entry = get_definition(context, key), context.profile.tool_entries[key][1]
    dispatcher = find_any_dispatcher(definition)
    if dispatcher and dispatcher.get_action(entry.arguments) is None:
        argument_key = ".".join([key, "arguments", *dispatcher.wrapper, dispatcher.argument])
        raise Untested(argument_key, reason=f"The tool dispatches on {dispatcher.argument}. Set {argument_key}.")
    record_types = [entry.record] if entry.record else context.record_types
    schema = definition.get("inputSchema")
    names = set(map(normalize_id_name, get_properties(resolve_schema(schema, schema))))
    typed_contexts = map(context.for_record_type, record_types)
    candidates = sorted(typed_contexts, key=lambda typed: names.isdisjoint(get_id_arguments(typed)))
    plans, reasons = list[EntryPlan](), list[Untested]()
    for typed in candidates:
        try:
            step = get_entry_step(typed, key)
            plans.append(plan := (_try_write if entry.access == "write" else _try_read)(typed, key))
        except Untested as reason:
            reasons.append(reason)
            continue
        is_conclusive = plan.changed_fields or (
            entry.access == "read" and plan.control.shows(get_read_subject(typed.owner, key))
        )
        if is_conclusive or step.placeholders.isdisjoint(RECORD_PLACEHOLDERS):
            return plan
    if not plans:
        raise select_reason(reasons)
    return plans[0]


def _try_read(context: RevisionContext, key: str) -> EntryPlan:
    subject = get_read_subject(context.owner, key)
    records = [subject] if "id" in context.get_placeholders(key) else [subject, *get_listed_subjects(context.owner)]
    for record in records:
        record.wait_until_indexed()
    return EntryPlan(context.record_type, _require_success(context, key, context.owner.run_step(key, subject)))


def _try_write(context: RevisionContext, key: str) -> EntryPlan:
    _require_own_related_ids(context, key)
    plan = _measure_write(context, key, tuple(snapshots.get_dependent_views(context)))
    if not plan.changed_fields and (views := _find_other_views(context, key)):
        plan = _measure_write(context, key, views)
    elif plan.makes_copies:
        # An older record that only quotes the marker then holds two, and so fails the proof of ownership.
        copies.send_copying_write(context.owner, key, prepare_subject(context.owner.create_record(), key))
    if not (plan.changed_fields or plan.makes_copies) and plan.new_id is not None:
        context.run.cleanup_registry.report_left(f"the objects that {key} may have created, such as {plan.new_id}")
    reason = (
        f"The owner's call changed nothing that {context.profile.get_step_key('get')} or another read shows. Set"
        f" {key}.arguments or {key}.after so that it changes a new record, or exclude it."
    )
    return plan if plan.changed_fields else replace(plan, limitation=Untested(f"{key}.arguments", reason=reason))


def _require_own_related_ids(context: RevisionContext, key: str) -> None:
    """A read of a record also shows objects that it only refers to, such as its project. Those are not the run's."""
    if names := context.profile.tool_entries[key][1].ids_from:
        # Both exist before either is read, in case the read ignores the record's id and lists the newest object.
        first, second = (prepare_subject(context.owner.create_record(), key) for _ in range(2))
        for name in (name for name in names if fetch_related_id(first, key, name) == second.vars[name]):
            reason = (
                f"Two new records have the same {name}, so it may name an object that is not this run's. Set"
                f" {key}.arguments.{name} in place of ids_from, or exclude it."
            )
            raise Untested(f"{key}.arguments.{name}", reason=reason)


def _measure_write(context: RevisionContext, key: str, views: tuple[snapshots.View, ...]) -> EntryPlan:
    volatile, registry = snapshots.get_volatile_fields(context, views), context.run.cleanup_registry
    for _ in range(context.policy.backoff.attempts):
        record = prepare_subject(context.owner.create_record(), key)
        with disable_cache_bypass():
            before = snapshots.take_initial_snapshot(record, views)
        response, copy = copies.send_copying_write(context.owner, key, record.with_new_text())
        if response.outcome not in TRANSIENT:
            break
    if response.outcome is Outcome.DENIED:
        registry.remove(record, None)
    plan = EntryPlan(
        context.record_type, _require_success(context, key, response), new_id=copies.find_new_id(record, response)
    )
    for poll_index, _ in enumerate(context.poll_until_consistent()):
        lag = time.monotonic() - response.exchange.ended_at if poll_index else 0
        with nullcontext() if poll_index else disable_cache_bypass():
            changes = before.find_changes(after := snapshots.take_snapshot(record, views)) - volatile
        # A modification time alone misses a write that is made in the second of the record's creation.
        if not all(_MODIFICATION_TIME.search(path) for _, path in changes):
            plan = replace(plan, changed_fields=frozenset(changes), lag=lag, removes_record=not after.is_shown)
            break
    makes_copies = bool(copy) or after.row_count > before.row_count
    if plan.changed_fields and not (makes_copies or before.row_count):
        makes_copies = copies.count_rows_after_settle(record) > after.is_shown
    plan = replace(plan, makes_copies=makes_copies)
    if plan.makes_copies or not plan.changed_fields:
        copies.register_copies([record])
    else:
        registry.remove(record, None)
    return plan


def _find_other_views(context: RevisionContext, key: str) -> tuple[snapshots.View, ...]:
    """Return the record's own count, and the read entries that name it. The most similar names come first."""
    entries, steps = context.profile.tool_entries, [get_counter_step(context)] if context.has(*COUNTED_WRITES) else []
    reads = [other for other, (_, entry) in entries.items() if entry.access == "read" and not entry.ids_from]

    def is_view(read: str) -> bool:
        with suppress(Untested, NotApplicable):
            # The plan of a read with `after` may be waiting for this one.
            entry = entries[read][1]
            record_type = (
                (entry.record or context.record_type) if entry.after else get_entry_plan(context, read).record_type
            )
            placeholders = get_entry_step(context, read).placeholders if record_type == context.record_type else set()
            return bool(placeholders & {"id", "marker"}) and not _takes_other_record(context, read)
        return False

    steps += islice(filter(is_view, difflib.get_close_matches(key, reads, len(entries), cutoff=0)), _MAX_ENTRY_VIEWS)
    return tuple((context.record_type, step) for step in steps)


def _require_success(context: RevisionContext, key: str, response: StepResponse) -> StepResponse:
    context.require_credential(response.exchange)
    if response.outcome in TRANSIENT or response.exchange.status == 401:
        raise build_inconclusive(f"Control failed: the owner's call of {key} got {response}.", response)
    opening = StepResponse(context.opening.exchange, {})
    is_prose_error = isinstance(response.data, str) and response.is_worded_as_denial(opening)
    if response.outcome is not Outcome.SERVED or is_prose_error:
        remedy = f"{key}.arguments" + f", or {key}.ok if that is a success" * (response.outcome is Outcome.SERVED)
        raise Untested(f"{key}.arguments", reason=f"The owner's call got {response}. Set {remedy}.")
    return response


def _takes_other_record(context: RevisionContext, key: str) -> bool:
    return "other_id" in context.get_placeholders(key) - context.owner.vars.keys()


def _create_related_id(client: IdentityClient, key: str, name: str) -> Any:
    return prepare_subject(client.create_record(), key).vars[name]


@cached_method
def _create_read_subject(client: IdentityClient, key: str, _after: str | None, _cleanup_count: int) -> Record:
    return prepare_subject(client.create_record(), key)
