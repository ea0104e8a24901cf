"""Runs a matrix's attempts in batches, and repeats those whose result is spoiled or cannot be attributed."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.effects.delta_counter import has_shared_counter
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.matrix.attempt import Attempt
from mcp_acceptance.experiments.matrix.batch import Batch
from mcp_acceptance.model.attempts import AttemptResult, Effect, MessageForm, NoEffect, Unverified
from mcp_acceptance.model.errors import Transient
from mcp_acceptance.model.exchange import TRANSIENT, Outcome
from mcp_acceptance.transport.concurrency import run_in_pool

_ROUNDS = 3


def run_attempts(attempts: Sequence[Attempt]) -> tuple[AttemptResult, ...]:
    """An attempt that a transient fault spoiled is made again on a new subject. A violation stands once it is seen."""
    results: dict[Attempt, AttemptResult] = {}
    pending, suspected = list(attempts), set[Attempt]()
    for round_index in range(_ROUNDS):
        if not pending:
            break
        context, batches = pending[0].caller.holder.context, _group_attempts(pending)
        if round_index:
            context.run.http_client.wait_for_backoff()
        _run_batches(context, batches)
        previous = dict(results)
        latest = {attempt: result for batch in batches for attempt, result in _attribute_effect(context, batch).items()}
        results |= {
            attempt: _accept_repeated_error(result, previous.get(attempt)) for attempt, result in latest.items()
        }
        for attempt in latest.keys() - suspected:
            if isinstance(effect := results[attempt].effect, Effect) and effect.needs_confirmation:
                suspected.add(attempt)
                reason = Transient(
                    f"{effect.description}, once, which other activity may have caused.", effect.measurement
                )
                results[attempt] = replace(results[attempt], effect=Unverified(reason))
        pending = [attempt for attempt in latest if needs_repeat(results[attempt], is_first=attempt not in previous)]
    return tuple(results[attempt] for attempt in attempts if attempt in results)


def _attribute_effect(context: RevisionContext, batch: Batch) -> dict[Attempt, AttemptResult]:
    """If attempts had an effect on the record that they shared, make them again on separate records."""
    shared = {
        attempt: result
        for attempt, result in batch.results.items()
        if batch.driver.shared_subject and batch.driver.subjects.get(attempt) is batch.driver.shared_subject
    }
    if not any(isinstance(result.effect, Effect) for result in shared.values()):
        return batch.results
    (separate := Batch(list(shared))).driver.can_share_subject = False
    _run_batches(context, [separate])
    is_attributed = any(isinstance(result.effect, Effect) for result in separate.results.values())
    results = batch.results | separate.results
    # A token may have been served legally, and have passed its deadline before the next attempt.
    served = {
        attempt for attempt, result in shared.items() if result.attempt and result.attempt.outcome is Outcome.SERVED
    }
    for attempt, result in shared.items():
        if is_attributed or (served and attempt not in served):
            result = replace(result, effect=NoEffect())
        elif isinstance(effect := result.effect, Effect) and len(served) != 1:
            description = f"{effect.description}, after this and {len(shared) - 1} other attempts on that record"
            result = replace(result, effect=replace(effect, description=description))
        if result.is_violation and not results[attempt].is_violation:
            results[attempt] = result
    return results


def _group_attempts(attempts: Iterable[Attempt]) -> list[Batch]:
    groups: dict[object, list[Attempt]] = {}
    for attempt in attempts:
        caller = attempt.caller
        key = attempt.step, attempt.driver, caller.holder, caller.control, attempt.vars.get("destination")
        groups.setdefault(key, []).append(attempt)
    return [Batch(group) for group in groups.values()]


def _run_batches(context: RevisionContext, batches: Sequence[Batch]) -> None:
    """Measure last, so that the batches share one wait for `policy.settle`. Actions on a shared counter take turns."""
    takes_turns = has_shared_counter(context.profile)
    actions = [batch for batch in batches if takes_turns and batch.driver.kind == "action"]
    others = [batch for batch in batches if batch not in actions]

    unmeasured, sent = dict.fromkeys(others), deque[tuple[float, Batch]]()

    def send_batch(batch: Batch) -> None:
        # Measuring an earlier batch frees its records for this one.
        if earlier := _pop_measurable(sent):
            del unmeasured[earlier]
            earlier.measure()
        batch.prepare()
        batch.send()
        if batch.control and (measurable_at := batch.driver.measurable_at) < math.inf:
            sent.append((measurable_at, batch))

    def run_actions() -> None:
        for batch in actions:
            batch.prepare()
            batch.send()
            batch.measure()

    senders: list[Callable[[], None]] = [partial(send_batch, batch) for batch in others]
    # Exclusive access keeps writes in order, and an export's entries from being pushed out. Other reads need neither.
    is_read_only = all(batch.driver.kind == "read" and batch.driver.step != "read_audit" for batch in batches)
    (run_in_pool if is_read_only else context.run_concurrently)([run_actions, *senders])
    context.run_concurrently(batch.measure for batch in unmeasured)


def _pop_measurable(sent: deque[tuple[float, Batch]]) -> Batch | None:
    """Two threads may both see the first as due. The second then gets a later one, whose `measure` waits."""
    with suppress(IndexError):
        return sent.popleft()[1] if sent[0][0] <= time.monotonic() else None
    return None


def _accept_repeated_error(result: AttemptResult, previous: AttemptResult | None) -> AttemptResult:
    """A server that twice drops a call in another form, while its controls are served, does not execute that form."""
    exchanges = [candidate.attempt for candidate in (previous, result) if candidate and candidate.attempt]
    is_dropped = len(exchanges) == 2 and all(
        exchange.outcome is Outcome.UNAVAILABLE and not exchange.status for exchange in exchanges
    )
    if result.form is not MessageForm.SINGLE and is_dropped:
        return replace(result, attempt=replace(exchanges[1], classification=Outcome.SERVER_ERROR))
    return result


def needs_repeat(result: AttemptResult, *, is_first: bool) -> bool:
    exchanges = [exchange for exchange in (result.control_before, result.attempt, result.control_after) if exchange]
    is_transient = any(exchange.outcome in TRANSIENT for exchange in exchanges) or (
        isinstance(result.effect, Unverified) and isinstance(result.effect.reason, Transient)
    )
    # A single 500 may have come from elsewhere than the code under test.
    has_one_error = any(
        exchange.outcome is Outcome.SERVER_ERROR and exchange.failure_count < 2 for exchange in exchanges
    )
    is_one_off = is_first and (has_one_error or result.has_lost_session)
    return (is_transient or is_one_off) and not result.is_violation
