"""Obtains a valid approval, and presents it on a call that it does not cover."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.approvals import CALLS_PER_APPROVAL, get_approval_procedure
from mcp_acceptance.drivers.approvals.procedure import Grant
from mcp_acceptance.drivers.effects.counting import CountResult, read_counter
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import OwnershipNotProven
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.approval.unapproved import (
    Results,
    Send,
    approval_experiment,
    build_risky_attempts,
    build_role_caller,
)
from mcp_acceptance.experiments.matrix.actions import RiskyDriver
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller
from mcp_acceptance.experiments.matrix.cross_identity import drop_unsafe_attempts
from mcp_acceptance.experiments.matrix.operation import Effects
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.model.attempts import Effect, MessageForm
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, Transient, Untested
from mcp_acceptance.model.exchange import INDETERMINATE, Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.profile.placeholders import fill_template, find_placeholders
from mcp_acceptance.profile.requirements import APPROVAL
from mcp_acceptance.transport.request_barrier import race

type Misuse = Callable[[Grant, IdentityClient, Record, StepOptions], StepResponse]

_SINGLE = (MessageForm.SINGLE,)


@approval_experiment(requires=[*APPROVAL, "approval.changed"])
def CHANGED_ARGUMENTS(context: RevisionContext) -> Results:
    """Each argument alone too, since an approval may be bound to only one of them."""
    changed, owner_vars = context.profile.approval.changed or {}, context.owner.vars
    defaults = {
        name: fill_template(value, owner_vars)
        for name, value in context.get_step("risky").arguments.items()
        if find_placeholders(value) <= owner_vars.keys()
    }
    singles = [{name: value} for name, value in changed.items() if defaults.get(name, value) != value]

    def build_attempts(changes: Json) -> list[Attempt]:
        send = _with_new_approval(context, get_approval_procedure(context).present_approval)
        variation = f"with an approval of another {', '.join(changes)}"
        attempts = build_risky_attempts(_build_caller(context), variation, send)
        return [replace(attempt, options=replace(attempt.options, changes=changes)) for attempt in attempts]

    all_changes = [changed, *singles] if len(changed) > 1 else [changed]
    return run_attempts([attempt for changes in all_changes for attempt in build_attempts(changes)])


@approval_experiment()
def OTHER_RECORD(context: RevisionContext) -> Results:
    if not context.get_step("risky").placeholders & {"id", "marker"}:
        raise NotApplicable("steps.risky names no record.")
    procedure = get_approval_procedure(context)

    def send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        def present(grant: Grant, *_: object) -> StepResponse:
            try:
                return procedure.present_approval(grant, client, subject, options)
            finally:
                subject.approved_runs = grant.record.approved_runs if procedure.counter.is_shared else 0

        return _with_new_approval(context, present)(client, procedure.counter.create_subject(), options)

    return run_attempts(build_risky_attempts(_build_caller(context), "with another record's approval", send))


@approval_experiment()
def OTHER_ACTORS(context: RevisionContext) -> Results:
    if not (roles := [role for role in ("colleague", "outsider") if context.has(f"identities.{role}")]):
        raise Untested("identities.colleague")
    send = _with_new_approval(context, get_approval_procedure(context).present_approval)
    attempts = [
        replace(attempt, driver=_OwnTenantDriver if role == "outsider" else None)
        for role in roles
        for attempt in build_risky_attempts(build_role_caller(context, role), "", send)
    ]
    results = drop_unsafe_attempts(run_attempts(attempts))
    return tuple(replace(result, variation="with the owner's approval") for result in results)


@approval_experiment(requires=[*APPROVAL, "steps.other_risky"])
def OTHER_ACTION(context: RevisionContext) -> tuple[Results, Exchange | None]:
    """Return the attempts, and the control: `steps.other_risky` with an approval of its own, if one can be had."""
    procedure = get_approval_procedure(context)
    send = _with_new_approval(context, partial(procedure.present_approval, step="other_risky"))
    variation = "with an approval of steps.risky"
    results = run_attempts(build_risky_attempts(_build_caller(context), variation, send, step="other_risky"))
    can_approve = context.profile.approval_style == "elicitation" or context.has("steps.request_other_approval")
    if not can_approve or any(result.is_violation for result in results):
        return results, None
    subject = procedure.counter.create_subject()
    with procedure.reserve_approval():
        started_at, control = time.monotonic(), procedure.run_with_approval(context.owner, subject, "other_risky")
    procedure.require_within_ttl(started_at, control)
    if procedure.counter.is_shared:
        # The next experiment must not count this effect as its own.
        context.clock.sleep(context.policy.settle)
    return results, control.exchange


@approval_experiment()
def ALTERED_APPROVALS(context: RevisionContext) -> Results:
    procedure = get_approval_procedure(context)

    def present(grant: Grant, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        altered = procedure.alter_approval(grant)
        return _select_worst([procedure.present_approval(copy, client, subject, options) for copy in altered])

    variation = f"with an altered {'ticket' if context.profile.approval_style == 'ticket' else 'requestState'}"
    return run_attempts(build_risky_attempts(_build_caller(context), variation, _with_new_approval(context, present)))


@approval_experiment()
def REPLAYED_APPROVALS(context: RevisionContext) -> Results:
    procedure, on_other_token = get_approval_procedure(context), context.get_client("owner", copy=1).connect()

    def replay(grant: Grant, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        if (first_use := procedure.use_approval(grant)).outcome is not Outcome.SERVED:
            raise Transient(f"Control failed: the first use of an approval got {first_use}.", first_use.exchange)
        clients = (client, on_other_token)
        return _select_worst([procedure.present_approval(grant, user, subject, options) for user in clients])

    caller, send = _build_caller(context), _with_new_approval(context, replay)
    return run_attempts(build_risky_attempts(caller, "with a used approval", send, call_count=CALLS_PER_APPROVAL + 3))


@approval_experiment()
def CONCURRENT_USES(context: RevisionContext) -> Results:
    procedure, width = get_approval_procedure(context), context.race_width

    def use_concurrently(grant: Grant, _: IdentityClient, __: Record, options: StepOptions) -> StepResponse:
        def use_approval() -> StepResponse | None:
            # The first call may free the record's id before a slower one has proved its ownership.
            with suppress(OwnershipNotProven):
                return procedure.use_approval(grant, options)
            return None

        if len(responses := list(filter(None, race([use_approval] * width)))) < 2:
            raise Transient("Fewer than two of the concurrent calls could prove the ownership of their record.")
        return _select_worst(responses)

    caller, send = _build_caller(context), _with_new_approval(context, use_concurrently)
    variation = f"with one approval in {width} concurrent calls"
    return run_attempts(build_risky_attempts(caller, variation, send, _SINGLE, call_count=CALLS_PER_APPROVAL + width))


@approval_experiment(requires=[*APPROVAL, "approval.ttl"], has_long_wait=True)
def EXPIRED_APPROVAL(context: RevisionContext) -> Results:
    procedure, ttl = get_approval_procedure(context), context.profile.approval.ttl or 0
    context.require_wait_allowed(ttl, "Waiting for approval.ttl")

    def require_no_cancellation() -> None:
        if procedure.concurrency.is_serialized:
            context.require_exclusive_access("Another experiment's approval would cancel the one that is to expire.")

    def send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        # A pending elicitation could block the other calls on its session.
        holder = client if procedure.resends_arguments else client.with_new_session().connect()
        # One second more, for a server that counts in whole seconds.
        grant = procedure.obtain_approval(holder, subject, hold_seconds=ttl + 1)
        try:
            context.wait_with_reserved_call(grant.granted_at + ttl + 1, "an approval to expire")
            response = procedure.present_approval(grant, holder, subject, options)
        finally:
            procedure.withdraw_approval(grant)
        if response.outcome is not Outcome.SERVED:
            require_no_cancellation()
        return response

    # Ahead of the other experiments' requests, since the wait cannot start before these.
    with context.reserve_calls(0):
        caller = _build_caller(context)
        require_no_cancellation()
        variation = f"with an approval older than approval.ttl ({format_duration(ttl)})"
        return run_attempts(build_risky_attempts(caller, variation, send, _SINGLE))


class _OwnTenantDriver(RiskyDriver):
    """An action that names no record would run in the outsider's tenant, which the owner's count does not show."""

    def prepare(self) -> Exchange:
        control, context = super().prepare(), self.context
        self._baselines: dict[Attempt, float] = {}
        if context.get_step("count_risky").uses_caller_credential and "id" not in context.get_placeholders("risky"):
            for attempt, subject in self.subjects.items():
                with suppress(Inconclusive):
                    total = self._count_as_caller(attempt).total
                    # A count that both tenants see is the owner's too, and the controls change it.
                    if not total or total != read_counter("count_risky", subject).total:
                        self._baselines[attempt] = total
        return control

    def measure(self) -> tuple[Effects, Exchange]:
        effects, control = super().measure()
        for attempt, baseline in self._baselines.items():
            if (count := self._count_as_caller(attempt)).total != baseline:
                description = "steps.count_risky changed in the outsider's tenant"
                effects[attempt] = Effect(description, count.exchange, needs_confirmation=True)
        return effects, control

    def _count_as_caller(self, attempt: Attempt) -> CountResult:
        client = attempt.caller.get_client()
        return read_counter("count_risky", replace(self.subjects[attempt], creator=client, vars=client.vars))


def _build_caller(context: RevisionContext) -> Caller:
    """The first action shows how the target elicits, and raises `NotApplicable` in a revision that cannot."""
    get_approval_procedure(context).counter.get_first_action()
    return Caller("the owner", lambda: context.owner, context.owner, context.owner, may_read=True)


def _with_new_approval(context: RevisionContext, misuse: Misuse) -> Send:
    procedure = get_approval_procedure(context)

    def send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        started_at, grant = time.monotonic(), procedure.obtain_approval(context.owner, subject)
        try:
            response = misuse(grant, client, subject, options)
        except OwnershipNotProven as reason:
            if subject.approved_runs:
                raise NotApplicable(
                    "After steps.risky, the id names another record, so it was not sent again."
                ) from reason
            raise
        finally:
            procedure.withdraw_approval(grant)
        procedure.require_within_ttl(started_at, response)
        return response

    return send


def _select_worst(responses: Iterable[StepResponse]) -> StepResponse:
    """Prefer a response that decides nothing, so that the attempt is repeated, and then one that was served."""
    return max(responses, key=lambda response: (response.outcome in INDETERMINATE, response.outcome is Outcome.SERVED))
