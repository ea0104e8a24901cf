"""Undoes what a run changed on the target: this run's changes, or those of one that was killed."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.cleanup_registry import Entry
from mcp_acceptance.drivers.effects.counting import count_record, get_counter_step, get_final_counts
from mcp_acceptance.drivers.effects.read_back import find_record, run_confirmed_step
from mcp_acceptance.drivers.journal import SCHEMA_CHANGE, Change
from mcp_acceptance.drivers.ownership import OwnershipNotProven
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.drivers.tool_entries.copies import is_copy
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, Transient, Untested
from mcp_acceptance.model.exchange import TRANSIENT, Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.protocol.listing import list_all
from mcp_acceptance.transport.concurrency import run_concurrently

_DELETE_ATTEMPTS = 3
_ID_LOOKUP_ROUNDS = 3


def clean_up_records(run: RunContext) -> None:
    """It continues after an interruption, and after an outage if the target responds again."""
    registry = run.cleanup_registry
    with run.clock.ignore_interrupts():
        undo_actions: list[Callable[[], object]] = [*registry.undo_actions.values(), partial(_restore_schema, run)]
        for undo in undo_actions:
            with suppress(NoVerdict):
                undo()
        attempted: set[Change] = set()
        lookup_counts = Counter[object]()
        # Finding an id and proving ownership may themselves create a record, which the next round deletes.
        while entries := _select_next_entries(run, attempted):
            unshared = [entry for entry in entries if entry.record.marker not in registry.shared_markers]
            without_id = [entry for entry in entries if entry.id is None and "id" in _get_placeholders(entry)]
            attempted.update(entry.change for entry in without_id or unshared or entries)
            if without_id:
                # A lookup writes a control record. If that write fails, it adds another entry with no id.
                lookup_counts[record_type := entries[0].record.record_type] += 1
                if lookup_counts[record_type] <= _ID_LOOKUP_ROUNDS and not _find_ids(without_id):
                    lookup_counts[record_type] = _ID_LOOKUP_ROUNDS
            elif not _delete_records(run, unshared or entries):
                break
        else:
            _forget_cascaded(run)
        registry.cleanup_count += bool(attempted)


def restore_entries(run: RunContext, changes: Sequence[Change]) -> None:
    """Register the changes of earlier runs as this run's, so that `clean_up_records` undoes them."""
    registry, context = run.cleanup_registry, run.contexts[0]
    for change in changes:
        if change == SCHEMA_CHANGE:
            registry.set_schema_changed(True)
            continue
        # Without that identity's credential, or that record type, the change stays in the journal.
        with suppress(NoVerdict):
            registry.register_created(_restore_record(context, change), change.id)


def forget_undeletable(run: RunContext) -> None:
    """Drop from the journal what no cleanup can remove. Call it once that has been reported."""
    registry = run.cleanup_registry
    for entry in registry.entries:
        if registry.journal and (not _is_deletable(entry) or entry.change in registry.rejected_deletions):
            registry.journal.remove(entry.change)


def _restore_record(context: RevisionContext, change: Change) -> Record:
    parent = change.parent and _restore_record(context, change.parent)
    is_known = change.record_type in context.record_types
    parent_type = context.for_record_type(change.record_type).profile.parent_type if is_known else None
    if not is_known or parent_type != (parent and parent.record_type):
        raise Untested(f"records.{change.record_type}")
    fields = {"marker": change.marker, "text_canary": change.text_canary, "created_by_step": change.step}
    client = context.for_record_type(change.record_type).get_client(change.role)
    return client.build_record(id=change.id, parent=parent, **fields)


def _select_next_entries(run: RunContext, attempted: set[Change]) -> list[Entry]:
    """Return the entries of one record type. Children come before their parents."""
    entries = [
        entry for entry in run.cleanup_registry.entries if _is_deletable(entry) and entry.change not in attempted
    ]
    record_type = max((entry.record.record_type for entry in entries), key=run.profile.record_types.index, default=None)
    return [entry for entry in entries if entry.record.record_type == record_type]


def _forget_cascaded(run: RunContext) -> None:
    """A nested record that was not deleted itself is gone with its parent, unless a read still shows it."""
    registry = run.cleanup_registry
    for entry in sorted(registry.entries, key=lambda entry: run.profile.record_types.index(entry.record.record_type)):
        record, parent = replace(entry.record, id=entry.id), entry.record.parent
        # An earlier run's parent that nothing can delete is no longer in the journal either.
        is_parent_deletable = parent and _is_deletable(Entry(parent, parent.id))
        if parent and is_parent_deletable and all(other.record.marker != parent.marker for other in registry.entries):
            with suppress(NoVerdict):
                if not _is_orphan_shown(record):
                    registry.remove(record, entry.id)


def _is_orphan_shown(record: Record) -> bool:
    context = record.creator.context
    if record.id is not None and context.profile.steps.get:
        return find_record(record)[0]
    # A search under a parent that is gone shows nothing either way.
    if not context.has(*COUNTED_WRITES) or "parent_id" in context.get_placeholders(get_counter_step(context)):
        return False
    return count_record(record).total > 0


def _get_placeholders(entry: Entry) -> set[str]:
    return entry.record.creator.context.get_placeholders("delete")


def _is_deletable(entry: Entry) -> bool:
    step = entry.record.creator.context.profile.steps.delete
    if not step or step.manual or entry.record.created_by_step != "create":
        return False
    return entry.id is not None or "id" not in step.placeholders or entry.record.creator.context.has(*COUNTED_WRITES)


def _restore_schema(run: RunContext) -> None:
    if not run.cleanup_registry.is_schema_changed:
        return
    context = run.contexts[0]
    tools = list_all(context.owner.with_new_session().session, "tools").items
    if context.owner.run_step("restore_schema").outcome is Outcome.SERVED and not run.clock.interrupted:
        # A run that follows at once must not list the changed schema.
        for _ in context.poll_until_consistent():
            if list_all(context.owner.with_new_session().session, "tools").items != tools:
                break


def _find_ids(entries: Sequence[Entry]) -> bool:
    """For writes whose response was lost. Counting registers the id in each row, and drops what was never written.

    Return False if they could not be counted.
    """
    run = entries[0].record.creator.context.run
    with suppress(NoVerdict):
        get_final_counts([entry.record for entry in entries])
        run.cleanup_registry.rejected_deletions.update(entry.change for entry in entries)
        return True
    return False


def _delete_records(run: RunContext, entries: Sequence[Entry]) -> bool:
    """Return False if the target has stopped responding."""
    pending, failure_counts = list(entries), [0]

    def delete_pending() -> None:
        with suppress(IndexError):
            while failure_counts[0] < limits.FAILURES_BEFORE_OUTAGE:
                failure_counts[0] = 0 if _delete_record(run, pending.pop()) else failure_counts[0] + 1

    # One request at a time until one works: more 429s could make a throttling target lock the address out.
    if run.clock.outage and not _delete_record(run, pending.pop()):
        return False
    run_concurrently([delete_pending] * limits.REQUESTS_IN_FLIGHT)
    return not pending


def _is_uncounted(record: Record) -> bool:
    try:
        return record.creator.context.has(*COUNTED_WRITES) and not count_record(record).total
    except Inconclusive as error:
        # A search under a parent that is gone is an error. `_forget_cascaded` decides then.
        if isinstance(error, Transient) or not record.parent:
            raise
        return False


def _report_marked_record(run: RunContext, record: Record) -> bool:
    registry = run.cleanup_registry
    registry.remove(record, record.id)
    registry.report_left(f"the marker {record.marker} in the record {record.id}, which this run did not create")
    return True


def _delete_record(run: RunContext, entry: Entry) -> bool:
    """Return False if the target gave no usable response."""
    registry, record = run.cleanup_registry, replace(entry.record, id=entry.id)
    # A write entry may have put the marker into an older record, whose id a search has then returned.
    is_found_by_marker = entry.record.creation is None or entry.record.id != entry.id
    has_write_entries = any(tool.access == "write" for _, tool in run.profile.tool_entries.values())
    try:
        if is_found_by_marker and has_write_entries and entry.id is not None and is_copy(record) is False:
            return _report_marked_record(run, record)
        for _ in range(_DELETE_ATTEMPTS):
            try:
                response = run_confirmed_step(record.creator, "delete", record)
            except OwnershipNotProven:
                is_gone = _is_uncounted(record)
                is_from_entry = has_write_entries and not (record.creation and str(record.id) in record.creation.body)
                if not is_gone and is_from_entry and len(registry.get_markers(record.record_type, entry.id)) > 1:
                    return _report_marked_record(run, record)
                break
            if response.outcome not in TRANSIENT:
                # The risky action, or an earlier attempt whose response was lost, may have deleted it.
                is_gone = response.outcome is Outcome.SERVED or not find_record(record)[0]
                break
        else:
            return False
    except NoVerdict:
        return False
    if is_gone:
        registry.remove(record, entry.id)
    else:
        registry.rejected_deletions.add(entry.change)
    return True
