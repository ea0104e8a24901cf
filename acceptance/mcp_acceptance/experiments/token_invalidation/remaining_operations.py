"""Attempts, with a token that a watch has seen to the end, every operation and message form that it left out."""

from dataclasses import replace

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import build_backend_attempts
from mcp_acceptance.experiments.matrix.attempt import Caller, build_credential_caller
from mcp_acceptance.experiments.matrix.selection import (
    OPERATIONS,
    READS,
    WRITES,
    build_attempts,
    get_executed_forms,
    select_operations,
)
from mcp_acceptance.experiments.token_invalidation.watch import WatchObservation
from mcp_acceptance.model.attempts import AttemptResult, MessageForm, Operation, Unverified
from mcp_acceptance.model.errors import ExclusiveAccessRequired, NoVerdict, Untested
from mcp_acceptance.model.record_types import get_step_key, is_entry, split_step


def attempt_remaining_operations(context: RevisionContext, watch: WatchObservation) -> WatchObservation:
    """Return the observation with these attempts added."""
    if any(result.is_violation and result.operation.step == watch.primary_step for result in watch.attempts):
        return watch
    try:
        results = _run_remaining_attempts(context, watch)
    except ExclusiveAccessRequired:
        raise
    except NoVerdict as reason:
        # Not raised, which would lose a violation that the watch has seen.
        results = [_build_unsent_result(watch, watch.primary_step, reason)]
    return replace(watch, attempts=(*watch.attempts, *results))


def attempt_backend_calls(context: RevisionContext, watch: WatchObservation) -> tuple[AttemptResult, ...]:
    attempts = build_backend_attempts([_build_caller(context, watch)], forms=get_executed_forms(context))
    return watch.deadline.run_attempts(context, attempts)


def get_invalid_client(context: RevisionContext, watch: WatchObservation) -> IdentityClient:
    return _build_caller(context, watch).get_client()


def _run_remaining_attempts(context: RevisionContext, watch: WatchObservation) -> list[AttemptResult]:
    steps = select_operations(context, (*READS, *WRITES))
    # To a token of another account, the id of an owner's record could name a record that the run did not create.
    unsafe_steps = [step for step in steps if not watch.shares_owners_records and _is_write_by_id(context, step)]
    attempts = [
        attempt
        for attempt in build_attempts([_build_caller(context, watch)], steps, get_executed_forms(context))
        if attempt.qualified_step not in unsafe_steps
        and (attempt.qualified_step not in watch.attempted_steps or attempt.options.form is not MessageForm.SINGLE)
    ]
    unsent = [_build_unsent_result(watch, step, _explain_unsafe_step(watch, step)) for step in unsafe_steps]
    return [*watch.deadline.run_attempts(context, attempts), *unsent]


def _build_caller(context: RevisionContext, watch: WatchObservation) -> Caller:
    """Use the token's own session. If the target has ended that, it says nothing of the token, so use the owner's."""
    owner, session = context.owner, watch.client.session
    primary_attempts = (result.attempt for result in watch.attempts if result.operation.step == watch.primary_step)
    if session.id and any(exchange and exchange.status == 404 for exchange in primary_attempts):
        return build_credential_caller(owner, session.identity_name, session.credential)
    return Caller(session.identity_name, lambda: watch.client, owner, owner)


def _is_write_by_id(context: RevisionContext, qualified_step: str) -> bool:
    if is_entry(qualified_step):
        return context.profile.tool_entries[qualified_step][1].access == "write"
    record_type, step = split_step(qualified_step)
    context = context.for_record_type(record_type)
    is_write = step in WRITES and step in context.profile.steps.get_defined()
    names = {"id", "parent_id"} if context.profile.parent_type else {"id"}
    return is_write and not names.isdisjoint(context.get_placeholders(step))


def _build_unsent_result(watch: WatchObservation, qualified_step: str, reason: NoVerdict) -> AttemptResult:
    record_type, step = split_step(qualified_step)
    operation = Operation(step, "write" if is_entry(step) else OPERATIONS[step][0].kind, record_type=record_type)
    return AttemptResult(operation=operation, credential=watch.client.session.identity_name, effect=Unverified(reason))


def _explain_unsafe_step(watch: WatchObservation, step: str) -> Untested:
    reason = (
        f"{get_step_key(*split_step(step))} was not attempted: {watch.client.session.identity_name} was not seen to"
        " read a record of the owner's, so the id could name another record. Provide a valid token of the owner's"
        " account."
    )
    key = f"{watch.credential_type.table}.{'short_lived' if watch.deadline.event == 'expiry' else 'revocable'}"
    return Untested(key, reason=reason, blocks_scenario=True)
