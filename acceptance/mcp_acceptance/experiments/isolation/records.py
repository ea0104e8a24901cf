"""The profile's steps, run across tenants or users."""

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Experiment, Resource, experiment
from mcp_acceptance.experiments.isolation.sessions import build_session_attempts
from mcp_acceptance.experiments.matrix.attempt import build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import attempt_across_tenants, require_private_data
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import (
    build_attempts,
    select_entries,
    select_operations,
    select_record_operations,
    select_resource_reads,
    select_steps,
)
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.record_types import RECORD_STEPS, qualify_step
from mcp_acceptance.profile.requirements import OF_ANY_TYPE, PROTECTED_CALL, RECORD, RECORD_READERS, SEARCH


def define_step_experiment(step: str) -> Experiment[tuple[AttemptResult, ...]]:
    def run(context: RevisionContext) -> tuple[AttemptResult, ...]:
        return attempt_across_tenants(context, _select_in_each_type(context, step))

    resources = [Resource.ACTION_COUNTERS] if step in ("delete", "send", "risky") else []
    return Experiment(run, ["identities.outsider", f"steps.{step}{OF_ANY_TYPE * (step in RECORD_STEPS)}"], resources)


def define_entry_experiment(access: str) -> Experiment[tuple[AttemptResult, ...]]:
    def run(context: RevisionContext) -> tuple[AttemptResult, ...]:
        if not (keys := select_entries(context, access)):
            raise NotApplicable(f'[tools] has no entry with access = "{access}".')
        if access == "read":
            require_private_data(context)
        context.require("identities.outsider")
        return attempt_across_tenants(context, keys)

    return Experiment(run)


@experiment(requires=["identities.outsider", SEARCH + OF_ANY_TYPE, RECORD])
def FOREIGN_SEARCHES(context: RevisionContext) -> tuple[AttemptResult, ...]:
    require_private_data(context)
    context.owner.get_readable_record()
    return attempt_across_tenants(context, select_operations(context, ("search", "count", "read")))


@experiment()
def FOREIGN_RESOURCE_READS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    require_private_data(context)
    steps = select_resource_reads(context, "identities.outsider")
    # A target need not list its resources.
    listing = context.owner.get_listing("resources") if context.has_capability("resources") else None
    is_listed = listing and listing.pages[0].outcome is not Outcome.DENIED
    return attempt_across_tenants(context, [*steps, *(["resources/list"] if is_listed else [])])


@experiment(requires=["identities.outsider", "steps.create"])
def FOREIGN_CREATES(context: RevisionContext) -> tuple[AttemptResult, ...]:
    require_private_data(context)
    typed_contexts = map(context.for_record_type, context.record_types)
    steps = [qualify_step(typed.record_type, "create") for typed in typed_contexts if _is_create_scoped(typed)]
    if not steps:
        raise NotApplicable(
            "No create step uses {parent_id}, or `vars` that differ between the owner and the outsider."
        )
    return attempt_across_tenants(context, steps)


@experiment(requires=["identities.outsider"], exclusive=[Resource.ACTION_COUNTERS])
def FOREIGN_COUNTER_READS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    steps, counters = context.profile.steps, {"count_sent": "send", "count_risky": "risky"}
    omitted = [name for name, action in counters.items() if getattr(steps, action) and not getattr(steps, name)]
    return _attempt_as_outsider(context, list(counters), omitted)


@experiment(requires=["identities.outsider"])
def FOREIGN_AUDIT_READS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    is_omitted = context.profile.steps.read_audit is None
    return _attempt_as_outsider(context, ["read_audit"], ["read_audit"] * is_omitted)


@experiment(exclusive=[Resource.ACTION_COUNTERS])
def COLLEAGUE_ATTEMPTS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    if not context.policy.isolate_users:
        raise NotApplicable("policy.isolate_users is not set.")
    context.require("identities.colleague", RECORD)
    owner, colleague = context.owner, context.get_client("colleague")
    steps = select_operations(context, (*RECORD_READERS, "update", "delete", "send", "risky"))
    attempts = build_attempts([build_identity_caller(colleague, owner)], steps)
    if owner.session.id and context.has(PROTECTED_CALL):
        attempts += build_session_attempts(owner, colleague)
    return run_attempts(attempts)


def _select_in_each_type(context: RevisionContext, step: str) -> list[str]:
    default = [step] if context.has(f"steps.{step}") else select_steps(context, [step])
    return default + select_record_operations(context, [step])


def _is_create_scoped(context: RevisionContext) -> bool:
    owner_vars, outsider_vars = context.owner.vars, context.get_client("outsider").vars
    has_own_vars = any(owner_vars.get(name) != outsider_vars.get(name) for name in context.get_placeholders("create"))
    return context.has("steps.create") and (has_own_vars or bool(context.profile.parent_type))


def _attempt_as_outsider(context: RevisionContext, steps: list[str], omitted: list[str]) -> tuple[AttemptResult, ...]:
    """`omitted` are the steps that may exist, and that the profile neither defines nor rules out."""
    # A step's own `headers` may hold the evaluator's key, which would be served whoever sent it.
    selected = [step for step in select_steps(context, steps) if not context.get_step(step).headers]
    if not (selected or omitted):
        names = " or ".join(f"steps.{step}" for step in steps)
        raise NotApplicable(f"The profile has no usable {names} that a tenant calls with its own credential.")
    return attempt_across_tenants(context, selected + omitted)
