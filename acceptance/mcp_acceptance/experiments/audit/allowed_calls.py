"""Runs every operation of the profile with a valid credential, and finds the audit entry of each call."""

from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.effects import read_back
from mcp_acceptance.drivers.effects.delta_counter import is_shared_counter
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.logs.reader import is_export_filtered, is_export_manual
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, EXPECT_DENIAL
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tool_entries.plans import get_entry_plan, get_read_subject, prepare_subject, send_write
from mcp_acceptance.experiments.audit.calls import Send, send_allowed_call
from mcp_acceptance.experiments.audit.entries import AUDIT_LOG, find_entries, get_audit_resources
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.matrix.actions import ActionDriver
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_identity_caller
from mcp_acceptance.experiments.matrix.reads import ReadDriver
from mcp_acceptance.experiments.matrix.selection import OPERATIONS, READS, WRITES, select_entries, select_steps
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.judgment.audit import find_field_faults
from mcp_acceptance.model.audit import AuditEntry, AuditLogFacts
from mcp_acceptance.model.errors import (
    ExclusiveAccessRequired,
    Inconclusive,
    NotApplicable,
    NoVerdict,
    Transient,
    Untested,
)
from mcp_acceptance.model.exchange import TRANSIENT, Outcome
from mcp_acceptance.model.record_types import DEFAULT_TYPE, RECORD_STEPS, is_entry
from mcp_acceptance.profile.credentials import SECOND_CREDENTIAL
from mcp_acceptance.profile.requirements import RECORD

_ISOLATION = 4


@dataclass(frozen=True)
class AllowedCall:
    identity_name: str
    profile_key: str
    expected_fields: frozendict[str, str | None]
    """None stands for any value."""
    entry: AuditEntry


@dataclass(frozen=True)
class AllowedCalls:
    calls: tuple[AllowedCall, ...]
    omissions: tuple[NoVerdict, ...] = ()
    """Why each of the other calls was not made, or could not be looked for."""


@dataclass(frozen=True)
class _PlannedCall:
    client: IdentityClient
    step: str
    send: Send
    is_found_by_tool: bool = False
    """For a log with no trace ids, whose entry need hold nothing else of this call."""

    @property
    def key(self) -> str:
        return self.client.context.profile.get_step_key(self.step)

    @property
    def uses_action_counter(self) -> bool:
        return not is_entry(self.step) and (OPERATIONS[self.step][0].kind == "action" or self.step.startswith("count_"))


@experiment(after=[AUDIT_LOG], exclusive=lambda profile: [*get_audit_resources(profile), Resource.ACTION_COUNTERS])
def ALLOWED_CALLS(context: RevisionContext, facts: AuditLogFacts) -> AllowedCalls:
    owner, profile = context.owner, context.profile
    first_step = "create" if context.has("steps.create") else "read"
    expected_fields = _get_expected_fields(owner, first_step)
    first_call = AllowedCall(owner.name, f"steps.{first_step}", expected_fields, facts.owner_entry)
    if not facts.owner_entry.match:
        return AllowedCalls((first_call,))
    planned: list[_PlannedCall] = []
    if not facts.is_traced:
        # A second call shows whether the log's own ids differ.
        planned.append(_PlannedCall(owner, first_step, partial(send_allowed_call, owner.with_new_session())))
    operations = [] if is_export_filtered(profile, "marker") else _plan_operations(context, first_step)
    if not facts.is_traced:
        operations = [replace(call, is_found_by_tool=True) for call in operations if call.step != "get_resource"]
    planned += operations
    # With files, one search finds them all. An export may hold only the latest entries, so it follows each call.
    is_exported = bool(profile.steps.read_audit) and not is_export_manual(profile)
    # A second tenant exposes a log that names one tenant for every call.
    omissions: list[NoVerdict] = []
    if context.has("identities.outsider.tenant"):
        outsider = context.get_client("outsider")
        planned.append(_PlannedCall(outsider, first_step, partial(send_allowed_call, outsider)))
    elif context.has("identities.outsider") or not (profile.public or _ISOLATION in profile.not_offered):
        reason = "Without a call from a second tenant, a log that names one tenant for every call would pass."
        omissions.append(Untested("identities.outsider.tenant", reason=f"{reason} Set identities.outsider.tenant."))
    if profile.second_credential:
        second = context.get_client(SECOND_CREDENTIAL)
        planned.append(_PlannedCall(second, first_step, partial(send_allowed_call, second)))
    batches = [[call] for call in planned] if is_exported else [planned]
    parts = [_observe_calls(facts, batch) for batch in batches if batch]
    calls = (first_call, *(call for part in parts for call in part.calls))
    return AllowedCalls(calls, (*(reason for part in parts for reason in part.omissions), *omissions))


@experiment(requires=["steps.read"], after=[AUDIT_LOG], exclusive=get_audit_resources)
def SECOND_USER_CALL(context: RevisionContext, facts: AuditLogFacts) -> AllowedCalls:
    """A second user exposes a log that names one actor for the whole tenant."""
    if not (roles := [role for role in ("colleague", "reader") if context.has(f"identities.{role}.actor")]):
        raise Untested("identities.colleague.actor")
    if not facts.is_traced or is_export_filtered(context.profile, "marker"):
        raise Untested("audit.correlation_header", reason="The entry of a read can be found only by its trace id.")
    client = context.get_client(roles[0])
    return _observe_calls(facts, [_PlannedCall(client, "read", partial(_read_as_second_user, client))])


def _plan_operations(context: RevisionContext, first_step: str) -> list[_PlannedCall]:
    owner, defined = context.owner, context.profile.steps.get_defined()
    excluded = (first_step, "read_audit", "grant_approval")
    steps = select_steps(context, [step for step in (*READS, *WRITES) if step not in excluded])
    # `select_steps` leaves out a public search, which is a call like any other.
    steps += ["search"] if "search" in defined and "search" not in steps else []
    calls = [(owner, step) for step in steps if step not in defined or defined[step].uses_caller_credential]
    for typed_owner in map(owner.for_record_type, context.profile.records):
        typed_steps = typed_owner.context.profile.steps.get_defined()
        calls += [
            (typed_owner, step)
            for step in RECORD_STEPS
            if step in typed_steps and typed_steps[step].uses_caller_credential
        ]
    planned = [_PlannedCall(client, step, partial(_run_operation, client, step)) for client, step in calls]
    keys = select_entries(context, "read", "write")
    return planned + [_PlannedCall(owner, key, partial(_run_entry, context, key)) for key in keys]


def _run_entry(context: RevisionContext, key: str) -> StepResponse:
    try:
        owner = context.owner.for_record_type(get_entry_plan(context, key).record_type)
    except Untested as reason:
        # The coverage table reports it.
        raise NotApplicable(str(reason)) from None
    if context.profile.tool_entries[key][1].access == "read":
        return owner.run_step(key, get_read_subject(owner, key))
    return send_write(owner, key, prepare_subject(owner.create_record(), key).with_new_text())[0]


def _run_operation(owner: IdentityClient, step: str) -> StepResponse:
    context, (driver_class, requirements) = owner.context, OPERATIONS[step]
    if step == "create" and context.profile.steps.create:
        return owner.write_record(owner.build_record())
    if getattr(context.profile.steps, step) is None:
        declaration = "read_only = true" if step == "create" else f"steps.{step} = false"
        raise Untested(
            f"steps.{step}", reason=f"steps.{step} is not defined; if there is no such operation, set {declaration}."
        )
    if step == "search" and not context.has(RECORD):
        return owner.run_step(step)
    context.require(*requirements)
    driver = driver_class([Attempt(build_identity_caller(owner, owner), step)])
    if isinstance(driver, ReadDriver):
        return driver.send(owner, driver.get_subject(owner), DEFAULT_OPTIONS)
    if isinstance(driver, ActionDriver):
        # It raises `NotApplicable` in a revision in which the action is never allowed.
        driver.counter.get_first_action()
        response = driver.send(owner, driver.counter.create_subject(), DEFAULT_OPTIONS)
        if is_shared_counter(context.profile, "count_sent" if step == "send" else "count_risky"):
            # The next experiment must not count this effect as its own.
            context.clock.sleep(context.policy.settle)
        if step == "other_risky" and response.outcome is Outcome.DENIED:
            raise NotApplicable(f"steps.other_risky got {response}; see approval.other-action.")
        return response
    record = owner.create_record()
    if context.has("steps.get") or context.has("steps.count"):
        read_back.wait_until_found(record)
    return read_back.run_confirmed_step(owner, step, record.with_new_text() if step == "update" else record)


def _read_as_second_user(client: IdentityClient) -> StepResponse:
    response = client.run_read_step(EXPECT_DENIAL)
    if response.outcome is not Outcome.SERVED and response.outcome not in TRANSIENT:
        raise NotApplicable(f"The {client.name} may not run steps.read.")
    return response


def _observe_calls(facts: AuditLogFacts, planned: list[_PlannedCall]) -> AllowedCalls:
    """Keep each error, since a missing entry for another call outranks it."""
    # The export is a step of the default type.
    context = planned[0].client.context.for_record_type(DEFAULT_TYPE)
    position, responses = context.run.log_files.get_position(), dict[_PlannedCall, StepResponse]()
    omissions: list[NoVerdict] = []

    def send_calls(calls: list[_PlannedCall]) -> None:
        for call in calls:
            try:
                response = context.send_until_conclusive(call.send)
                require_served(response, f"the {call.client.name} can run {call.key}")
                if response.tool or not call.is_found_by_tool:
                    responses[call] = response
            except ExclusiveAccessRequired:
                raise
            except NoVerdict as reason:
                omissions.append(reason)

    actions = [call for call in planned if call.uses_action_counter]
    queues = [actions, *([call] for call in planned if call not in actions)]
    context.run_concurrently(partial(send_calls, queue) for queue in queues)
    sent = [call for call in planned if call in responses]
    if not sent:
        return AllowedCalls((), tuple(omissions))
    expected = {responses[call].exchange: _get_expected_fields(call.client, call.step) for call in sent}
    by_tool = [responses[call] for call in sent if call.is_found_by_tool]
    expected |= {response.exchange: frozendict(tool=response.tool) for response in by_tool}
    is_outsiders_export = facts.is_per_tenant and planned[0].client.name == "outsider"
    exporter = planned[0].client if is_outsiders_export else context.owner
    try:
        entries = find_entries(
            exporter,
            facts,
            position,
            [responses[call] for call in sent],
            lambda entry: not find_field_faults(entry, expected[entry.exchange]),
            by_tool,
        )
    except Inconclusive as reason:
        if is_outsiders_export and not isinstance(reason, Transient):
            message = f"The owner's export is for its own tenant, and the outsider has none. {reason}"
            return AllowedCalls((), (Untested("audit.files", reason=message),))
        return AllowedCalls((), (reason,))
    calls = (
        AllowedCall(call.client.name, call.key, expected[entry.exchange], entry)
        for call, entry in zip(sent, entries, strict=True)
    )
    return AllowedCalls(tuple(calls), tuple(omissions))


def _get_expected_fields(client: IdentityClient, step: str) -> frozendict[str, str | None]:
    # The read of a resource has no tool.
    tool = {"tool": name} if (name := client.get_tool_name(step)) else {}
    return frozendict(correlation=None, tenant=client.identity.tenant, actor=client.identity.actor, **tool)
