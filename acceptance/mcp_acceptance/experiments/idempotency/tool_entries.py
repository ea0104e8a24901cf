"""Repeats each write of `[tools]` that claims to be safe to repeat, and compares its record."""

import re
from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.key_contracts import find_key_argument
from mcp_acceptance.drivers.records import generate_key
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.tool_entries import snapshots
from mcp_acceptance.drivers.tool_entries.plans import get_entry_plan, prepare_subject, send_write
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.idempotency.counted_write import get_retention
from mcp_acceptance.experiments.idempotency.record_types import observe_with_retries
from mcp_acceptance.experiments.matrix.selection import select_entries
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import get_nested
from mcp_acceptance.model.writes import WriteResult, WriteResults

_BOOKKEEPING_FIELD = re.compile(r"updated|modified|version|revision|etag", re.I)


@dataclass(frozen=True)
class RepeatedEntry:
    exchanges: tuple[Exchange, ...]
    """The two calls, and the read that followed."""
    key_argument: str | None
    """None if the tool only has `idempotentHint`."""
    changed_paths: tuple[str, ...]
    """The fields that the first call changed, and the second changed again."""


@experiment(exclusive=[Resource.ACTION_COUNTERS])
def REPEATED_ENTRIES(context: RevisionContext) -> WriteResults[RepeatedEntry]:
    def observe_entry(key: str) -> WriteResult[RepeatedEntry]:
        observation = observe_with_retries(partial(_repeat_entry, key), context)
        return WriteResult(key, context.profile.tool_entries[key][0], observation)

    if not (keys := select_entries(context, "write")):
        raise NotApplicable("[tools] has no write.")
    return tuple(context.run_concurrently(partial(observe_entry, key) for key in keys))


def _repeat_entry(key: str, default: RevisionContext) -> RepeatedEntry:
    plan = get_entry_plan(default, key)
    context = default.for_record_type(plan.record_type)
    owner, key_argument = context.owner, find_key_argument(context, key)
    definition = owner.get_tool_definition(owner.get_tool_name(key) or "")
    if not (key_argument or get_nested(definition, "annotations", "idempotentHint") is True):
        raise NotApplicable("It has neither an idempotency key nor idempotentHint, so a client must not retry it.")
    if plan.limitation:
        raise plan.limitation
    before = snapshots.take_initial_snapshot(record := prepare_subject(owner.create_record(), key), plan.views)
    options = StepOptions(changes={key_argument: generate_key()} if key_argument else {})
    send = partial(send_write, owner, key, record.with_new_text(), options)

    def take_settled_snapshot() -> snapshots.Snapshot:
        context.clock.sleep(max(context.policy.settle, 2 * plan.lag))
        return snapshots.take_snapshot(record, plan.views)

    require_served(first := send()[0], f"the owner can run {key}")
    if not (after_first := take_settled_snapshot()).is_shown:
        raise NotApplicable("It removes the record, so a second run would not show.")
    require_control(fields := before.find_changes(after_first) & plan.changed_fields, f"{key} changes the record")
    require_conclusive_response(second := send()[0], f"the repetition of {key}")
    after_second = take_settled_snapshot()
    paths = {path for _, path in after_first.find_changes(after_second) & fields if not _BOOKKEEPING_FIELD.search(path)}
    is_in_time = second.exchange.ended_at - first.exchange.sent_at < get_retention(default)
    require_control(is_in_time or not paths, "the repetition arrives within idempotency.retention")
    exchanges = first.exchange, second.exchange, after_second.exchanges[None]
    return RepeatedEntry(exchanges, key_argument, tuple(sorted(path or "its result" for path in paths)))
