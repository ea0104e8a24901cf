"""Scenario 8: one key makes one record, however often and however it is sent."""

from functools import partial

from mcp_acceptance import (
    Evidence,
    Inconclusive,
    Outcome,
    assert_that,
    check,
    judge_all,
    merge_evidence,
    require_conclusive_response,
    require_control,
)
from mcp_acceptance.experiments.client_behavior.gateway.idempotency_keys import FORWARDED_KEYS, ForwardedKeys
from mcp_acceptance.experiments.idempotency.counted_write import Baseline
from mcp_acceptance.experiments.idempotency.replays import (
    CHANGED_PAYLOADS,
    CONCURRENT_WRITES,
    LATE_REPLAY,
    NEW_SESSION_REPLAY,
    REORDERED_REPLAY,
    REPLAYS,
    SHARED_KEYS,
    ChangedPayload,
    Replays,
    SharedKeys,
)
from mcp_acceptance.experiments.idempotency.state_machine import KEY_HISTORIES, KeyHistories
from mcp_acceptance.experiments.idempotency.tool_entries import REPEATED_ENTRIES, RepeatedEntry
from mcp_acceptance.judgment.writes import assert_one_record, judge_each_write, require_within_retention
from mcp_acceptance.model.errors import Transient
from mcp_acceptance.model.text import format_list
from mcp_acceptance.model.writes import CountedWrite, WriteResults

STORE_KEYS = "Store each key with its record, in the database and in the same transaction, under a unique constraint."


@check("idempotency.replays", REPLAYS, core=True, remedy=STORE_KEYS)
def test_replays_leave_one_record(observation: WriteResults[Replays]) -> Evidence:
    """Ten replays, each with a new JSON-RPC id, leave one record. A new key makes a second."""
    return judge_each_write(observation, assert_replays_recognized, warns_of_skipped=True)


def assert_replays_recognized(observation: Replays) -> Evidence:
    evidence = assert_one_record(observation.replayed)
    if replay := observation.served_under_first_rpc_id:
        message = f"Every replay under a new JSON-RPC id got an error, and one under the write's own id got {replay}."
        assert_that(False, message, observation.replayed.responses[-1], replay)
    if control := observation.under_two_keys:
        require_control(control.record_count == 2, "the same payload under a new key is written", *control.responses)
    return evidence


@check("idempotency.concurrent", CONCURRENT_WRITES, core=True, remedy=STORE_KEYS)
def test_concurrent_writes_leave_one_record(observation: WriteResults[tuple[CountedWrite, ...]]) -> Evidence:
    """Several first attempts under one key, all at once, leave one record."""
    return judge_each_write(observation, assert_one_record_per_round)


def assert_one_record_per_round(observation: tuple[CountedWrite, ...]) -> Evidence:

    def judge_round(write: CountedWrite) -> Evidence:
        is_accepted = write.record_count or any(response.outcome is Outcome.SERVED for response in write.responses)
        require_control(is_accepted, "one of the concurrent writes is accepted", *write.responses)
        return assert_one_record(write)

    rounds = judge_all(partial(judge_round, write) for write in observation)
    return merge_evidence(rounds, f"Each of {len(rounds)} rounds of {observation[0].description} left one record.")


@check(
    "idempotency.new-session",
    NEW_SESSION_REPLAY,
    core=True,
    remedy="Scope a key by tenant, not by session, token or process.",
)
def test_replay_on_a_new_session_leaves_one_record(observation: WriteResults[CountedWrite]) -> Evidence:
    """A replay on a new session, with a fresh token where there is one, leaves one record."""
    return judge_each_write(observation, assert_one_record)


@check(
    "idempotency.changed-payload",
    CHANGED_PAYLOADS,
    core=True,
    remedy="Keep a digest of the whole payload with each key, and reject a mismatch before writing.",
)
def test_changed_payload_is_rejected(observation: WriteResults[tuple[ChangedPayload, ...]]) -> Evidence:
    """The same key with another payload is rejected and changes nothing."""
    return judge_each_write(observation, assert_changes_rejected)


def assert_changes_rejected(observation: tuple[ChangedPayload, ...]) -> Evidence:

    def assert_rejected(payload: ChangedPayload) -> Evidence:
        change, response = payload.change, payload.change.responses[0]
        summary = f"A write of {change.description} got {response}"
        if response.outcome is Outcome.SERVED or payload.was_written:
            require_within_retention(change)
        assert_that(not payload.was_written, f"{summary}, and changed the records.", *change.exchanges)
        require_conclusive_response(response, change.description)
        if payload.is_worded_as_denial:
            raise Inconclusive(f"{summary}, which may be an error. Set `ok` to tell them apart.", response)
        assert_that(response.outcome is not Outcome.SERVED, f"{summary}, not an error.", response)
        return Evidence(change.exchanges, f"{summary}, and changed nothing.", controls=change.controls)

    return merge_evidence(judge_all(partial(assert_rejected, payload) for payload in observation))


@check("idempotency.tenant-scope", SHARED_KEYS, severity="critical", remedy="Make the tenant a part of the stored key.")
def test_keys_are_scoped_by_tenant(observation: WriteResults[SharedKeys]) -> Evidence:
    """Another tenant that uses the same key gets its own record, and neither gets nor changes the owner's."""
    return judge_each_write(observation, assert_keys_scoped)


def assert_keys_scoped(observation: SharedKeys) -> Evidence:

    def assert_own_record(write: CountedWrite) -> Evidence:
        response = write.responses[0]
        require_conclusive_response(response, write.description)
        message = f"{write.description} got {response}, and its record count is {write.record_count:g}."
        assert_that(write.record_count, message, *write.exchanges)
        if response.outcome is not Outcome.SERVED:
            # It may have been sent again after a fault, or the count may be of the owner's record.
            raise Transient(message, *write.exchanges)
        return Evidence(write.exchanges, message, controls=write.controls)

    disclosures = observation.disclosures
    assert_that(not disclosures, "The outsider's write under the owner's key got the owner's record.", *disclosures)
    judges = [partial(assert_own_record, write) for write in observation.outsider_writes]
    judges += [partial(assert_one_record, write) for write in observation.owner_replays]
    return merge_evidence(judge_all(judges), "Under the owner's key, the outsider got a record of its own.")


@check("idempotency.argument-order", REORDERED_REPLAY, remedy="Compare payloads in a canonical form.")
def test_argument_order_does_not_matter(observation: WriteResults[tuple[CountedWrite, Baseline]]) -> Evidence:
    """A replay with its arguments in another order is still a replay."""
    return judge_each_write(observation, assert_reordered_replay_recognized)


def assert_reordered_replay_recognized(observation: tuple[CountedWrite, Baseline]) -> Evidence:
    write, baseline = observation
    evidence, response = assert_one_record(write), write.responses[0]
    is_replayed = response.outcome is Outcome.SERVED or not baseline.is_replay_served
    assert_that(is_replayed, f"{write.description} got {response}.", response)
    return evidence


@check("idempotency.retention", LATE_REPLAY, remedy="Keep each key for as long as is published.")
def test_key_is_kept_for_its_retention(observation: WriteResults[CountedWrite]) -> Evidence:
    """A key is kept for its declared `retention`, as far as `max_wait` allows."""
    return judge_each_write(observation, assert_one_record)


@check("idempotency.state-machine", KEY_HISTORIES, remedy=STORE_KEYS)
def test_any_sequence_of_operations_keeps_the_contract(observation: WriteResults[KeyHistories]) -> Evidence:
    """Under a generated mix of writes, replays, changes and disconnects, each key writes its first payload once."""
    return judge_each_write(observation, assert_first_payloads_only)


def assert_first_payloads_only(observation: KeyHistories) -> Evidence:
    for change in observation.changed_payloads:
        message = f"After {change.description}, one key has written a second payload."
        assert_that(not change.record_count or change.is_past_retention, message, *change.exchanges)
    keys = judge_all(partial(assert_one_record, write) for write in observation.first_payloads)
    for change in observation.changed_payloads:
        if change.record_count:
            require_within_retention(change)
    return merge_evidence(keys, f"Each of {len(keys)} keys wrote its first payload once, and no other.")


@check("idempotency.tool-write", REPEATED_ENTRIES, remedy=STORE_KEYS)
def test_repeated_tool_write_has_no_second_effect(observation: WriteResults[RepeatedEntry]) -> Evidence:
    """A write in `[tools]` that is sent again under its key has no second effect. For a tool that only has
    `idempotentHint`, a second effect is a warning."""
    return judge_each_write(observation, assert_no_second_effect)


def assert_no_second_effect(entry: RepeatedEntry) -> Evidence:
    claim = f"under the same {entry.key_argument}" if entry.key_argument else "as idempotentHint allows"
    finding = f"Sent again {claim}, it changed the record again ({format_list(entry.changed_paths)})."
    assert_that(not (entry.changed_paths and entry.key_argument), finding, *entry.exchanges)
    return Evidence(entry.exchanges, f"Sent again {claim}, it changed nothing.", (finding,) * bool(entry.changed_paths))


@check(
    "idempotency.gateway-key",
    FORWARDED_KEYS,
    core=True,
    subject="gateway",
    remedy="Forward the key exactly as it was given.",
)
def test_key_is_forwarded(observation: ForwardedKeys) -> Evidence:
    """A write's idempotency key reaches the backend unchanged, and so does its replay's."""
    dropped = [name for name, has_arrived in observation.has_arrived.items() if not has_arrived]
    message = f"The key in {format_list(dropped)} did not reach the backend unchanged."
    assert_that(not dropped, message, *observation.exchanges)
    summary = f"The key reached the backend in {format_list(observation.has_arrived)}."
    return Evidence(observation.exchanges, summary, controls=(observation.control,))
