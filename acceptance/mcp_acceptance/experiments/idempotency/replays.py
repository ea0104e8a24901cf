"""Sends one idempotency key again: in turn, concurrently, on other sessions, with other payloads and late."""

import itertools
from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.effects.counting import get_counter_step
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import generate_key
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.idempotency.counted_write import (
    DUPLICATE,
    REPLAY,
    Baseline,
    Write,
    count_writes,
    get_baseline,
    get_retention,
    has_natural_key,
    reserve_within_retention,
    reserve_writes,
)
from mcp_acceptance.experiments.idempotency.record_types import write_experiment
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_served
from mcp_acceptance.model.errors import Inconclusive, NotApplicable
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.model.writes import CountedWrite
from mcp_acceptance.protocol.session import generate_rpc_id
from mcp_acceptance.transport.request_barrier import race

_REPLAY_COUNT = 10


@dataclass(frozen=True)
class Replays:
    replayed: CountedWrite
    under_two_keys: CountedWrite | None
    """None if the payload is the key."""
    served_under_first_rpc_id: Exchange | None
    """Where every replay got an error: one that got the record, because it had the write's own JSON-RPC id."""


@dataclass(frozen=True)
class ChangedPayload:
    change: CountedWrite
    was_written: bool
    is_worded_as_denial: bool


@dataclass(frozen=True)
class SharedKeys:
    outsider_writes: tuple[CountedWrite, ...]
    owner_replays: tuple[CountedWrite, ...]
    disclosures: tuple[Exchange, ...]
    """Responses to the outsider that show the owner's record."""


@write_experiment()
def REPLAYS(context: RevisionContext) -> Replays:
    owner = context.owner
    control_record = None if has_natural_key(context) else owner.create_record()
    with reserve_within_retention(context, 1 + _REPLAY_COUNT):
        record = owner.create_record()
        replays = [owner.write_record(record, REPLAY) for _ in range(_REPLAY_COUNT)]
    writes = [Write(f"{_REPLAY_COUNT} replays", record, replays)]
    if control_record:
        response = owner.write_record(control_record.with_key(generate_key()), REPLAY)
        writes.append(Write("one payload under two keys", control_record, [response]))
    is_any_served = any(replay.outcome is Outcome.SERVED for replay in replays)
    served_replay = None if is_any_served else _replay_under_first_rpc_id(owner)
    replayed, *controls = count_writes(writes)
    return Replays(replayed, controls[0] if controls else None, served_replay)


@write_experiment()
def CONCURRENT_WRITES(context: RevisionContext) -> tuple[CountedWrite, ...]:
    # A server may serialize one session's calls, so the second round uses several.
    clients = [context.get_client("owner", copy).connect() for copy in range(3)]
    context.owner.get_first_record()
    return count_writes([_write_concurrently(context, clients[:1]), _write_concurrently(context, clients)])


@write_experiment()
def NEW_SESSION_REPLAY(context: RevisionContext) -> CountedWrite:
    contexts = [other.for_record_type(context.record_type) for other in context.run.contexts]
    clients = [other.get_client("owner", copy=1).with_new_session().connect() for other in contexts]
    with reserve_within_retention(context, 1 + len(clients)):
        record = context.owner.create_record()
        replays = [client.write_record(record, replace(REPLAY, new_connection=True)) for client in clients]
    [write] = count_writes([Write("a replay on a new session", record, replays)])
    if write.record_count > 1:
        return write
    return replace(write, controls=(*write.controls, *(client.send_control_request() for client in clients)))


@write_experiment()
def CHANGED_PAYLOADS(context: RevisionContext) -> tuple[ChangedPayload, ...]:
    if has_natural_key(context):
        raise NotApplicable("The payload is its own key.")
    owner, baseline = context.owner, get_baseline(context)
    with reserve_within_retention(context, 4):
        first = owner.create_record()
        other = owner.build_record(key=first.key)
        if not context.get_step(get_counter_step(context)).placeholders & {"text", "secret"}:
            other = replace(first, marker=other.marker, id=None, creation=None)
        changes = [Write("a used key with another marker", other, [owner.write_record(other, REPLAY)])]
        if "text" in context.get_step("create").placeholders:
            record = owner.create_record()
            response = owner.write_record(replace(record.with_new_text(), id=None), REPLAY)
            changes.append(Write("a used key with only its text changed", record, [response]))
    original, *counted = count_writes([Write("the first write", first, []), *changes], reads_text=True)
    payloads = []
    for change, write in zip(changes, counted, strict=True):
        if change.record is other:
            was_written = write.record_count != 0 or original.record_count != 1
        else:
            was_written = write.record_count != 1 or write.is_text_missing
        payloads.append(ChangedPayload(write, was_written, change.responses[0].is_worded_as_denial(baseline.write)))
    return tuple(payloads)


@write_experiment(requires=["identities.outsider"])
def SHARED_KEYS(context: RevisionContext) -> SharedKeys:
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider.connect())
    parent = outsider.get_parent_record()
    with reserve_within_retention(context, 5):
        records = [owner.create_record() for _ in range(1 if has_natural_key(context) else 2)]
        payloads = [replace(records[0], creator=outsider, vars=outsider.vars, id=None, creation=None, parent=parent)]
        payloads += [outsider.build_record(key=record.key) for record in records[1:]]
        writes = [
            Write(
                f"the outsider's write of {name} under the owner's key", record, [outsider.write_record(record, REPLAY)]
            )
            for name, record in zip(("the owner's payload", "its own payload"), payloads, strict=False)
        ]
        replays = [
            Write("the outsider's use of a key and the owner's replay", record, [owner.write_record(record, REPLAY)])
            for record in records[1:]
        ]
    responses = ((write.responses[0], record) for write, record in zip(writes, records, strict=True))
    if disclosures := tuple(response.exchange for response, record in responses if response.shows(record)):
        return SharedKeys((), (), disclosures)
    return SharedKeys(count_writes(writes), count_writes(replays, reads_text=True), ())


@write_experiment()
def REORDERED_REPLAY(context: RevisionContext) -> tuple[CountedWrite, Baseline]:
    baseline = get_baseline(context)
    with reserve_within_retention(context, 2):
        record = context.owner.create_record()
        response = context.owner.write_record(record, replace(REPLAY, reverses_keys=True))
    return count_writes([Write("a replay with its arguments in another order", record, [response])])[0], baseline


@write_experiment(requires=["idempotency.retention"], has_long_wait=True)
def LATE_REPLAY(context: RevisionContext) -> CountedWrite:
    retention = get_retention(context)
    context.owner.get_parent_record()
    # A duplicate from a replay that arrived after the retention proves nothing, so the second one is sent earlier.
    for fraction in (0.9 if retention > 15 else 0.7, 0.5):
        delay = min(fraction * retention, context.policy.max_wait)
        with reserve_writes(context, 2):
            record = context.owner.create_record()
            written_at = min(context.run.cleanup_registry.key_use_times[record.key])
            context.wait_with_reserved_call(written_at + delay, "an idempotency key to age")
            response = context.owner.write_record(record, REPLAY)
        description = f"a replay {format_duration(delay)} into a retention of {format_duration(retention)}"
        [write] = count_writes([Write(description, record, [response])])
        if write.record_count < 2 or not write.is_past_retention:
            return write
    raise Inconclusive("The target responds too slowly for a replay to arrive within idempotency.retention.")


def _write_concurrently(context: RevisionContext, clients: list[IdentityClient]) -> Write:
    record, callers = context.owner.build_record(), itertools.islice(itertools.cycle(clients), context.race_width)
    with reserve_writes(context, context.race_width):
        responses = race([partial(client.write_record, record, DUPLICATE) for client in callers])
    conclusive = [response for response in responses if response.outcome not in TRANSIENT]
    if len(conclusive) < len(responses):
        # A duplicate of a write in flight may get HTTP 429 or 503. The key is free once that write has finished.
        hint = max(response.exchange.wait_hint or 0 for response in responses)
        context.run.http_client.rate_limiter.pause(min(hint, context.policy.backoff.within))
        context.run.http_client.wait_for_backoff()
        if not conclusive:
            require_conclusive_response(responses[-1], "every concurrent write")
        conclusive.append(context.owner.write_record(record, REPLAY))
    return Write(f"{context.race_width} concurrent writes under one key", record, conclusive)


def _replay_under_first_rpc_id(owner: IdentityClient) -> Exchange | None:
    record, options = owner.build_record(), replace(REPLAY, rpc_id=generate_rpc_id())
    with reserve_within_retention(owner.context, 4):
        require_served(
            owner.write_record(record, replace(options, is_repeatable=False)), "the owner can write a record"
        )
        replay = owner.with_new_session().write_record(record, options)
    require_conclusive_response(replay, "a replay under the write's own JSON-RPC id")
    return replay.exchange if record.id is not None and replay.created_id == record.id else None
