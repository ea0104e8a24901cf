"""Writes whose responses the suite loses on purpose, and the retries that follow."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from mcp_acceptance.drivers.effects.counting import count_record
from mcp_acceptance.drivers.key_contracts import get_key_contract
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.idempotency.counted_write import (
    DUPLICATE,
    Baseline,
    Write,
    count_writes,
    get_baseline,
    get_retention,
    reserve_writes,
)
from mcp_acceptance.experiments.idempotency.record_types import require_key, write_experiment
from mcp_acceptance.judgment.assertions import build_inconclusive, require_control
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import INDETERMINATE, TRANSIENT, Outcome
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.model.writes import CountedWrite
from mcp_acceptance.profile.policy import Backoff
from mcp_acceptance.protocol.session import RequestOptions, generate_rpc_id
from mcp_acceptance.transport.client import Disconnect
from mcp_acceptance.transport.clock import get_jitter
from mcp_acceptance.transport.concurrency import run_concurrently, run_in_background

_RETRY = StepOptions(is_repeatable=True, expects_denial=True)
_BACKOFF_FACTOR = 6
_MIN_RETRY_DELAY = 0.05


class Loss(StrEnum):
    UNREAD = "a write whose response was ignored"
    AFTER_SENDING = "a disconnect just after sending a write"
    MIDWAY = "a disconnect midway through a write"
    AFTER_HEADERS = "a disconnect after a write's response headers"


DISCONNECTS = (Loss.AFTER_SENDING, Loss.MIDWAY, Loss.AFTER_HEADERS)


@dataclass(frozen=True)
class LostResponses:
    writes: tuple[CountedWrite, ...]
    """None was retried. The first was served."""
    is_keyless: bool


@dataclass(frozen=True)
class RetriedWrites:
    writes: tuple[CountedWrite, ...]
    is_replay_served: bool


@write_experiment(needs_key=False)
def LOST_RESPONSES(context: RevisionContext) -> LostResponses:
    baseline = get_baseline(context)
    is_keyless = _is_keyless(context)
    losses = [Loss.UNREAD, *(DISCONNECTS if is_keyless else [Loss.AFTER_HEADERS])]
    writes = [_lose_response(context, baseline, loss) for loss in losses]
    return LostResponses(count_writes(writes, reads_text=True), is_keyless)


@write_experiment(needs_key=False)
def RETRIED_COMMITS(context: RevisionContext) -> RetriedWrites:
    return _observe_retries(context, [(Loss.UNREAD, 0), (Loss.AFTER_HEADERS, context.policy.settle)])


@write_experiment(needs_key=False)
def RETRIED_DISCONNECTS(context: RevisionContext) -> RetriedWrites:
    cases = [(loss, delay) for loss in DISCONNECTS for delay in (0, context.policy.settle)]
    return _observe_retries(context, cases)


@write_experiment(needs_key=False)
def CANCELLED_WRITES(context: RevisionContext) -> tuple[CountedWrite, ...]:
    baseline = get_baseline(context)
    # In the stateless revision, a disconnect is the cancellation.
    cancel = _lose_response if context.is_stateless else _cancel_write
    writes = run_concurrently(partial(cancel, context, baseline, loss) for loss in (Loss.AFTER_SENDING, Loss.MIDWAY))
    return count_writes(writes, reads_text=True)


def write_and_disconnect(baseline: Baseline, record: Record, loss: Loss) -> tuple[StepResponse, bool]:
    """Return the response, and whether it was lost as `loss` says, and not to a fault."""
    was_sent = threading.Event()

    def after_sending() -> None:
        was_sent.set()
        record.creator.context.clock.sleep(_get_delay(baseline, loss))

    if loss is Loss.UNREAD:
        return (response := record.creator.write_record(record)), response.outcome is Outcome.SERVED
    disconnect = Disconnect.AFTER_HEADERS if loss is Loss.AFTER_HEADERS else Disconnect.AFTER_SENDING
    response = record.creator.write_record(record, StepOptions(disconnect=disconnect, after_sending=after_sending))
    status = response.exchange.status
    return response, 200 <= (status or 0) < 300 if loss is Loss.AFTER_HEADERS else was_sent.is_set() and not status


def lose_and_retry(context: RevisionContext, baseline: Baseline, loss: Loss, delay: float = 0) -> Write:
    """Retry under the same key, with bounded backoff, until the response is that to a finished write."""
    with reserve_writes(context, 2):
        record = _lose_response(context, baseline, loss).record
        if delay:
            context.wait_with_reserved_call(time.monotonic() + min(delay, get_retention(context) / 2), "")
        retry = context.owner.write_record(record, DUPLICATE)
    for retry_delay in _get_retry_delays(context.policy.backoff):
        if retry.outcome is Outcome.SERVED:
            break
        if retry.outcome not in INDETERMINATE and not baseline.is_replay_served:
            if count_record(record).total:
                break
            record.was_seen_absent = True
        hint = min(retry.exchange.wait_hint or 0, context.policy.backoff.within)
        context.clock.sleep(max(retry_delay, hint), "an interrupted write to release its key")
        retry = context.owner.write_record(record, _RETRY)
    return Write(f"{loss} and a retry under the same key", record, [retry])


def _observe_retries(context: RevisionContext, cases: Iterable[tuple[Loss, float]]) -> RetriedWrites:
    if _is_keyless(context):
        raise NotApplicable("The write takes no idempotency key, so a client must not retry.")
    require_key(context)
    baseline = get_baseline(context)
    writes = run_concurrently(partial(lose_and_retry, context, baseline, *case) for case in cases)
    return RetriedWrites(count_writes(writes, reads_text=True), baseline.is_replay_served)


def _lose_response(context: RevisionContext, baseline: Baseline, loss: Loss) -> Write:
    for _ in range(context.policy.backoff.attempts):
        response, is_lost = write_and_disconnect(baseline, record := context.owner.build_record(), loss)
        if is_lost or response.outcome not in TRANSIENT:
            break
        context.run.http_client.wait_for_backoff()
    require_control(is_lost, "the target accepts the write whose response is to be lost", response)
    return Write(loss, record, [response])


def _cancel_write(context: RevisionContext, baseline: Baseline, loss: Loss) -> Write:
    owner, rpc_id = context.owner, generate_rpc_id()
    write_sent, cancellation_sent = threading.Event(), threading.Event()
    # A cancelled request need never be answered. Whether the notification is answered is a matter of the contract.
    timeout = 2 * baseline.write.exchange.seconds + max(context.policy.settle, 1)
    options = StepOptions(rpc_id=rpc_id, after_sending=write_sent.set, expects_denial=True, seconds=timeout)
    with reserve_writes(context, 2):
        pending = run_in_background(partial(owner.write_record, record := owner.build_record(), options))
        while not (write_sent.wait(0.1) or pending.done()):
            context.clock.raise_if_halted()
        context.clock.sleep(_get_delay(baseline, loss))
        message = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": rpc_id}}
        notification = RequestOptions(after_sending=cancellation_sent.set, expects_denial=True, seconds=timeout)
        cancellation = owner.session.post(message, notification)
    response = pending.result()
    if not cancellation_sent.is_set() or (cancellation.status and cancellation.outcome in INDETERMINATE):
        raise build_inconclusive(f"notifications/cancelled got {cancellation}.", cancellation)
    if not write_sent.is_set() or response.outcome is Outcome.THROTTLED:
        raise build_inconclusive(f"The write that was to be cancelled got {response}.", response)
    return Write(loss.replace("disconnect", "cancellation"), record, [response])


def _is_keyless(context: RevisionContext) -> bool:
    """For `[steps]` that must be declared, since the profile may merely omit the key."""
    is_declared = 8 in context.profile.not_offered or context.record_type != DEFAULT_TYPE
    return is_declared and not get_key_contract(context)


def _get_delay(baseline: Baseline, loss: Loss) -> float:
    return baseline.write.exchange.seconds / 2 if loss is Loss.MIDWAY else 0


def _get_retry_delays(policy: Backoff) -> list[float]:
    """They grow, have jitter, and together nearly fill `policy.within`."""
    weights = [_BACKOFF_FACTOR**attempt for attempt in range(policy.attempts - 1)]
    return [max(_MIN_RETRY_DELAY, policy.within * weight / sum(weights) * get_jitter(0.85, 0.95)) for weight in weights]
