"""What every write experiment shares: the baseline, the key's retention, and the final count."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from mcp_acceptance.drivers.effects.counting import get_final_counts, is_record_complete
from mcp_acceptance.drivers.key_contracts import get_key_contract
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_served
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.writes import CountedWrite
from mcp_acceptance.transport.concurrency import cached_method

REPLAY = StepOptions(is_repeatable=True)
"""A write with a key may be sent again after a transient fault."""
DUPLICATE = StepOptions(is_burst=True, expects_denial=True)
"""For use in a reservation. HTTP 429 or 503 may only mean that the key is in use, so it must not slow the run."""


@dataclass(frozen=True)
class Write:
    description: str
    record: Record
    responses: Sequence[StepResponse]


@dataclass(frozen=True)
class Baseline:
    write: StepResponse
    is_replay_served: bool
    """Whether the replay of a finished write gets a result. An error is legal."""


@cached_method
def get_baseline(context: RevisionContext) -> Baseline:
    owner = context.owner
    # The first write may be slower than the others.
    owner.get_first_record()
    with reserve_within_retention(context, 2):
        write = owner.write_record(record := owner.build_record())
        require_served(write, f"the owner can run {context.profile.get_step_key('create')}")
        if not get_key_contract(context):
            return Baseline(write, False)
        require_conclusive_response(replay := owner.write_record(record, REPLAY), "a replay")
    return Baseline(write, replay.outcome is Outcome.SERVED)


def count_writes(writes: Sequence[Write], *, reads_text: bool = False) -> tuple[CountedWrite, ...]:
    """Call it after the last attempt. `reads_text` also finds out whether each record is complete."""
    counts = get_final_counts([write.record for write in writes])
    # A fault in a further read must not lose a duplicate.
    reads_text = reads_text and all(count.total < 2 for count in counts)
    return tuple(
        CountedWrite(
            write.description,
            tuple(response.exchange for response in write.responses),
            count.total,
            count.exchange,
            (count.control,) if count.control else (),
            is_text_missing=reads_text and count.total > 0 and not is_record_complete(write.record, count),
            is_past_retention=_is_past_retention(write.record),
        )
        for write, count in zip(writes, counts, strict=True)
    )


def has_natural_key(context: RevisionContext) -> bool:
    return bool((contract := get_key_contract(context)) and contract.natural)


def get_retention(context: RevisionContext) -> float:
    contract = get_key_contract(context)
    return (contract and contract.retention) or math.inf


def reserve_within_retention(context: RevisionContext, call_count: int) -> AbstractContextManager[None]:
    """Where keys are short-lived, the calls under one must not queue behind other experiments."""
    return reserve_writes(context, call_count) if get_retention(context) < context.policy.max_wait else nullcontext()


def reserve_writes(context: RevisionContext, call_count: int) -> AbstractContextManager[None]:
    """The write of a nested record follows a read that proves the ownership of its parent."""
    context.owner.get_parent_record()
    return context.reserve_calls(call_count * (2 if context.profile.parent_type else 1))


def _is_past_retention(record: Record) -> bool:
    context = record.creator.context
    use_times = context.run.cleanup_registry.key_use_times[record.key]
    return max(use_times) - min(use_times) >= get_retention(context)
