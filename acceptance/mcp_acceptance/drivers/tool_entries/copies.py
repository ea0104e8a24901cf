"""Registers for cleanup the records that a write entry creates. A copy holds the marker of its original."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from mcp_acceptance.drivers.effects.counting import CountResult, count_record, get_final_count, get_final_counts
from mcp_acceptance.drivers.effects.read_back import read_back, run_confirmed_step, wait_until_found
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tool_entries.snapshots import iter_values
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.errors import Inconclusive, NoVerdict
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import cached_method


def send_copying_write(
    client: IdentityClient, key: str, record: Record, options: StepOptions = DEFAULT_OPTIONS
) -> tuple[StepResponse, Record | None]:
    """Also return the copy that the response names. Cleanup looks for others, unless `register_copies` does first."""
    registry = client.context.run.cleanup_registry
    if client.context.has(*COUNTED_WRITES):
        registry.register_surplus(record, math.inf)
    response = run_confirmed_step(client, key, record, options)
    registry.last_write_times[record.marker] = response.exchange.ended_at
    copy = replace(record, id=find_new_id(record, response))
    with suppress(NoVerdict):
        if copy.id is not None and is_copy(copy):
            registry.register_created(copy, copy.id)
            return response, copy
    return response, None


def find_new_id(record: Record, response: StepResponse) -> str | int | None:
    """Return what `create.id` selects in the response to a write on `record`, unless that is the record's own id."""
    expression = record.creator.context.get_step("create").id
    with suppress(Inconclusive):
        value = response.evaluate(expression) if expression and response.outcome is Outcome.SERVED else None
        if type(value) in (str, int) and str(value) not in ("", str(record.id)):
            return value
    return None


def count_rows_after_settle(record: Record) -> float:
    """One request, where a final count takes several. Return 0 if the marker cannot be counted."""
    context = record.creator.context
    with suppress(NoVerdict):
        context.require(*COUNTED_WRITES)
        context.clock.wait_until(context.run.cleanup_registry.last_write_times[record.marker] + context.policy.settle)
        return count_record(record).total
    return 0


def register_copies(records: Sequence[Record]) -> None:
    """Count each marker. If that fails, cleanup does it."""
    context = records[0].creator.context
    with suppress(NoVerdict):
        context.require(*COUNTED_WRITES)
        for record, count in zip(records, get_final_counts(records), strict=True):
            context.run.cleanup_registry.remove(record, None)
            context.run.cleanup_registry.register_surplus(record, count.total)


def find_foreign_copy(record: Record, caller: IdentityClient) -> CountResult | None:
    """Return the count that shows a copy of `record` among the records of `caller`, another identity."""

    def assign_to_caller(original: Record) -> Record:
        return replace(original, creator=caller, vars=caller.vars, parent=caller.get_parent_record())

    if not (total := count_record(assign_to_caller(record)).total):
        return None
    # The caller's search may show the creator's records too, which is another check's finding.
    is_search_shared = count_record(assign_to_caller(record.creator.get_first_record())).total
    if is_search_shared and total <= count_record(record).total:
        return None
    return get_final_count(assign_to_caller(record))


def is_copy(candidate: Record) -> bool | None:
    """Whether `candidate.id` names a record with the marker in its own field. None if no read shows the marker.

    An older object that refers to the run's record, such as its epic, shows the marker too, but in another field.
    """
    creator = candidate.creator
    if not creator.context.has("steps.get") or "id" not in creator.context.get_placeholders("get"):
        return None
    # The id may name a record that is not the run's, so the response is no evidence.
    with recording.record_into(recording.Recorder()):
        if not (paths := _find_marker_paths(creator.run_step("get", candidate, EXPECT_DENIAL), candidate)):
            return None
        return not paths.isdisjoint(_get_own_marker_paths(creator))


@cached_method
def _get_own_marker_paths(creator: IdentityClient) -> set[str]:
    wait_until_found(sample := creator.get_first_record())
    paths = _find_marker_paths(read_back(sample), sample)
    return {path for path in paths if path.count(".") == min(other.count(".") for other in paths)}


def _find_marker_paths(response: StepResponse, record: Record) -> set[str]:
    require_conclusive_response(response, "The read of a possible copy")
    is_usable = response.outcome is Outcome.SERVED and record.marker not in response.exchange.request.text
    return {path for path, value in iter_values(response.data) if is_usable and record.marker in value}
