"""Calls the profile's tools as an identity whose listing leaves them out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller
from mcp_acceptance.experiments.matrix.operation import RequestDriver
from mcp_acceptance.experiments.matrix.reads import get_audited_record
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import OPERATIONS, READS, WRITES, select_steps
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.attempts import AttemptResult, OperationKind
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.profile.steps import REQUEST_STEPS
from mcp_acceptance.protocol.listing import list_all

_NEEDS_TICKET = ("grant_approval", "other_risky")
"""Without a valid approval these are denied whether or not the tool is guarded."""


@experiment(exclusive=[Resource.ACTION_COUNTERS])
def HIDDEN_TOOL_CALLS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    roles = [role for role in ("reader", "outsider", "colleague") if context.has(f"identities.{role}")]
    if not roles:
        raise Untested("identities.outsider")
    owner, defined = context.owner, context.profile.steps.get_defined()
    steps = [step for step in (*READS, *WRITES) if step in defined and defined[step].tool and step not in _NEEDS_TICKET]
    if not steps:
        context.require("steps.read")
    runners = {step: defined[step].identity or "owner" for step in steps}
    listed = {role: _list_tool_names(context.get_client(role)) for role in {"owner", *roles, *runners.values()}}
    attempts = [
        attempt
        for role in ("owner", *roles)
        for step, runner in runners.items()
        if owner.get_tool_name(step) in listed[runner] - listed[role] and (runner == "owner" or step in READS)
        if (attempt := _build_attempt(context.get_client(role), step, owner.get_tool_name("create") in listed[role]))
    ]
    if any(listed["owner"] - listed[role] for role in roles):
        # A step that the profile neither defines nor rules out may be a hidden tool. Its attempt is untested.
        caller = Caller("the owner", lambda: owner, owner, owner)
        undefined = [step for step in select_steps(context, WRITES) if step not in defined]
        attempts += [Attempt(caller, step) for step in undefined]
    if not attempts:
        raise NotApplicable("No tool that the profile names is hidden from another identity.")
    return run_attempts(attempts)


class ResponseOnlyDriver(RequestDriver):
    """For a call whose effect no step can measure. A result that is not worded as a denial shows that the tool ran."""

    kind: ClassVar[OperationKind] = "action"

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        super().__init__(attempts)
        self._driver = OPERATIONS[self.step][0](attempts)

    def prepare(self) -> Exchange:
        self._owner_response = self.send(self.holder, self._create_subject(), DEFAULT_OPTIONS)
        self.subjects = {attempt: (attempt.create_subject or self._create_subject)() for attempt in self.attempts}
        return self._owner_response.exchange

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return self._driver.send(client, subject, options)

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if not response.has_result:
            return super().classify(response, client, subject)
        return Outcome.AMBIGUOUS if response.is_worded_as_denial(self._owner_response) else Outcome.SERVED

    def _create_subject(self) -> Record:
        return _create_subject(self.holder, self.step)


def _build_attempt(client: IdentityClient, step: str, can_create: bool) -> Attempt | None:
    """The call is on data that the caller may reach, or its denial could be for that reason."""
    context, owner = client.context, client.context.owner
    tool = owner.get_tool_name(step)
    caller = Caller(f"the {client.name}", lambda: client, owner, owner, "although tools/list hides it", may_read=True)
    attempt = Attempt(caller, step, StepOptions(tool=tool, expects_denial=True, by_caller=True))
    is_isolated = client.name == "outsider" or (client.name == "colleague" and context.policy.isolate_users)
    is_measurable = (
        step in WRITES and step not in REQUEST_STEPS.values() and context.has(*OPERATIONS[step][1], *COUNTED_WRITES)
    )
    if client.get_tool_name(step) != tool:
        # The name is another tenant's for a tool that the caller has too. Writes by id are isolation.url's.
        is_attempted = step == "create" or step in READS
        return (attempt if is_measurable else replace(attempt, driver=ResponseOnlyDriver)) if is_attempted else None
    if is_isolated and (can_create or step == "create" or (step in READS and client.identity.record)):
        return replace(attempt, driver=ResponseOnlyDriver, create_subject=lambda: _create_subject(client, step))
    if is_isolated and step not in READS:
        # It has no record of its own to change, and the owner's are covered by the cross-tenant checks.
        return None
    return attempt if is_measurable else replace(attempt, driver=ResponseOnlyDriver)


def _create_subject(client: IdentityClient, step: str) -> Record:
    context = client.context
    if step in ("risky", *REQUEST_STEPS.values(), "count_risky") and context.profile.steps.prepare_risky:
        record = client.create_record("prepare_risky")
    elif step in ("create", "read_audit"):
        record = client.build_record() if step == "create" else get_audited_record(client)
    elif step in READS:
        record = client.get_read_subject() if step == "read" else client.get_readable_record()
    else:
        context.require("steps.create", *(["injection.allowed_destination"] if step == "send" else []))
        record = client.create_record()
    destination = context.profile.injection.allowed_destination
    return replace(record, vars=record.vars | {"destination": destination}) if step == "count_sent" else record


def _list_tool_names(client: IdentityClient) -> set[object]:
    listing = client.get_listing("tools")
    listing = listing if listing.is_complete else list_all(client.session, "tools")
    require_control(listing.is_complete, f"the {client.name} can list tools", listing.pages[-1])
    return {str(tool.get("name")) for tool in listing.items}
