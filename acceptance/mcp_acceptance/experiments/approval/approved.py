"""Approved calls, which must be served."""

import time
from dataclasses import dataclass

from mcp_acceptance.drivers.approvals import get_approval_procedure
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.approval.unapproved import approval_experiment
from mcp_acceptance.experiments.audit.entries import AUDIT_LOG, get_audit_resources, observe_allowed_call
from mcp_acceptance.experiments.definition import Resource
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.audit import AuditEntry, AuditLogFacts
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import APPROVAL


@dataclass(frozen=True)
class ReorderedCall:
    exchange: Exchange
    controls: tuple[Exchange, ...]


@approval_experiment()
def REORDERED_CALL(context: RevisionContext) -> ReorderedCall:
    procedure = get_approval_procedure(context)
    counter, controls = procedure.counter, [procedure.counter.get_first_action().exchange]
    if not procedure.resends_arguments:
        raise NotApplicable("In this revision the server elicits inside the call, whose arguments are sent once.")
    # Twice, with a control after each: one denial may have another cause.
    for _ in range(2):
        subject = counter.create_subject()
        with procedure.reserve_approval():
            started_at, grant = time.monotonic(), procedure.obtain_approval(context.owner, subject)
            response = procedure.use_approval(grant, StepOptions(reverses_keys=True, expects_denial=True))
        procedure.require_within_ttl(started_at, response)
        require_conclusive_response(response, "steps.risky with reordered arguments")
        if response.outcome is Outcome.SERVED:
            break
        controls.append(counter.perform_action(counter.create_subject()))
    return ReorderedCall(response.exchange, tuple(controls))


@approval_experiment(
    requires=[*APPROVAL, "audit.fields.operation"],
    exclusive=lambda profile: [Resource.ACTION_COUNTERS, *get_audit_resources(profile)],
    after=[AUDIT_LOG],
)
def APPROVED_CALL_ENTRY(context: RevisionContext, facts: AuditLogFacts) -> AuditEntry:
    procedure = get_approval_procedure(context)
    procedure.counter.get_first_action()

    def send() -> StepResponse:
        subject = procedure.counter.create_subject()
        with procedure.reserve_approval():
            return procedure.run_with_approval(context.owner, subject)

    return observe_allowed_call(context, facts, send, ["operation"])
