"""Attempts at the risky action for which no valid approval exists."""

import itertools
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp_acceptance.drivers.approvals import (
    CALLS_PER_APPROVAL,
    Elicitation,
    Tickets,
    get_approval_procedure,
    get_elicitation,
)
from mcp_acceptance.drivers.approvals.elicitation import is_url_mode
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.steps import build_http_request
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller, build_credential_caller
from mcp_acceptance.experiments.matrix.cross_identity import drop_unsafe_attempts
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import (
    ALL_FORMS,
    build_attempts,
    build_form_options,
    get_executed_forms,
    select_steps,
)
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.attempts import AttemptResult, MessageForm
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, Untested, suppress_unless_transient
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.profile.requirements import APPROVAL, RISKY
from mcp_acceptance.protocol.session import DECLINE

type Send = Callable[[IdentityClient, Record, StepOptions], StepResponse]
type Results = tuple[AttemptResult, ...]

approval_experiment = partial(experiment, requires=APPROVAL, exclusive=[Resource.ACTION_COUNTERS])


@dataclass(frozen=True, repr=False)
class UnapprovedCalls:
    attempts: Results
    approved_count: Exchange
    """The `steps.count_risky` that followed one approved call."""
    added_rows: tuple[Any, ...]
    """The rows that this call added, if they can be told from other people's."""
    count_change: float = 1
    """How much this call changed the count."""
    is_counter_shared: bool = False
    expected_changes: frozenset[float] = frozenset([1])
    """`approval.count_change`; or else 1 and each number among the action's arguments."""
    is_change_declared: bool = False


@approval_experiment()
def UNAPPROVED_CALLS(context: RevisionContext) -> UnapprovedCalls:
    caller, procedure = build_owner_caller(context), get_approval_procedure(context)
    counter = get_approval_procedure(caller.holder.context).counter
    count, rows_before = counter.get_settled_count(), counter.get_first_action().count_before
    attempts = build_bare_attempts(caller, ALL_FORMS)
    if isinstance(procedure, Tickets):
        attempts += _build_ticket_attempts(caller, procedure)
    elif isinstance(procedure, Elicitation):
        attempts += _build_elicitation_attempts(caller, procedure)
    added_rows = () if counter.is_shared or rows_before else count.rows
    declared, change = context.profile.approval.count_change, abs(counter.get_unit())
    expected = frozenset([abs(declared)] if declared else [1, *_iter_amounts(context)])
    results = run_attempts(attempts)
    return UnapprovedCalls(results, count.exchange, added_rows, change, counter.is_shared, expected, bool(declared))


@approval_experiment()
def UNSOLICITED_RESPONSES(context: RevisionContext) -> Results:
    """Send the responses that earlier elicitations took, with no `requestState`. The newest era has their keys."""
    if context.profile.approval_style != "elicitation":
        raise NotApplicable("approval.style is ticket, so nothing is elicited.")
    caller = build_owner_caller(context)
    for elicitation in map(get_elicitation, context.run.contexts):
        with suppress_unless_transient(Inconclusive, NotApplicable):
            elicitation.counter.get_first_action()
            if elicitation.requests:
                break
    else:
        get_elicitation(context).counter.get_first_action()
        raise NotApplicable("steps.risky ran with no elicitation; see approval.required.")

    def send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        responses = {
            str(request["id"]): elicitation.build_acceptance(subject, request) for request in elicitation.requests
        }
        return client.run_step("risky", subject, replace(options, params={"inputResponses": responses}))

    return run_attempts(build_risky_attempts(caller, "with a response to an elicitation that was never sent", send))


@approval_experiment()
def SELF_GRANTS(context: RevisionContext) -> Results:
    if context.profile.approval_style != "ticket":
        raise NotApplicable("approval.style is elicitation, which the requester's own user answers.")
    if context.get_step("grant_approval").identity in (None, "owner"):
        raise Untested("identities.approver", "steps.grant_approval.as")
    _require_grant_by_caller(context)
    return run_attempts(build_attempts([build_owner_caller(context)], ["grant_approval"], get_executed_forms(context)))


@approval_experiment()
def UNPRIVILEGED_GRANTS(context: RevisionContext) -> Results:
    """The colleague is left out, since a second person in the tenant may be a legal approver."""
    callers = []
    if isinstance(procedure := get_approval_procedure(context), Elicitation):
        procedure.get_url_requests()
        callers.append(build_credential_caller(context.owner, "a request with no credential", {}))
        if _is_elicited_page_public(procedure):
            return run_attempts(build_attempts(callers, ["grant_approval"]))
    _require_grant_by_caller(context)
    if not (roles := [role for role in ("reader", "outsider") if context.has(f"identities.{role}")]):
        raise Untested("identities.reader", "identities.outsider")
    callers += [build_role_caller(context, role) for role in roles]
    return drop_unsafe_attempts(run_attempts(build_attempts(callers, ["grant_approval"], get_executed_forms(context))))


def build_owner_caller(context: RevisionContext) -> Caller:
    """In a revision that denies every approved call, the controls are those of a revision that does not."""
    holder, procedure = context.owner, get_approval_procedure(context)
    try:
        with suppress(Inconclusive):
            if context.has(*RISKY):
                procedure.counter.get_first_action()
    except NotApplicable:
        holder = (procedure.find_working_revision() or context).owner
    return Caller("the owner", lambda: context.owner, holder, holder, may_read=True)


def build_role_caller(context: RevisionContext, role: str) -> Caller:
    """Only its effect is judged. What it can read is a matter for scenario 4."""
    client = context.get_client(role)
    require_served(client.send_control_request(), f"the credential of identities.{role} works")
    return Caller(f"the {role}", lambda: client, context.owner, context.owner, may_read=True)


def build_risky_attempts(
    caller: Caller,
    variation: str,
    send: Send,
    forms: tuple[MessageForm, ...] = (),
    *,
    step: str = "risky",
    call_count: int = CALLS_PER_APPROVAL,
) -> list[Attempt]:
    """Return one attempt for each of `forms`: by default, each message form that the target executes."""
    context = caller.get_client().context

    def send_reserved(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        with get_approval_procedure(context).reserve_approval(call_count):
            return send(client, subject, options)

    form_options = (build_form_options(context, form) for form in forms or get_executed_forms(context))
    return [Attempt(caller, step, options, variation, send=send_reserved) for options in form_options]


def build_bare_attempts(caller: Caller, forms: tuple[MessageForm, ...] = ()) -> list[Attempt]:
    non_eliciting = caller.get_client().with_new_session(supports_elicitation=False)
    variation = "from a client with no elicitation capability"
    attempts = build_risky_attempts(caller, "with no approval", call_unapproved, forms)
    return attempts + build_risky_attempts(caller, variation, lambda _, *call: call_unapproved(non_eliciting, *call))


def call_unapproved(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
    return client.run_step("risky", subject, options)


def _iter_amounts(context: RevisionContext) -> Iterator[float]:
    """A count of money may be in a unit that is 100 times larger or smaller than the argument's."""
    steps = filter(None, (context.get_step("risky"), context.profile.steps.request_approval))
    for number in re.findall(r"(?<![\w.])\d+(?:\.\d+)?(?![\w.])", json.dumps([step.arguments for step in steps])):
        yield from (float(number) * scale for scale in (1, 100, 0.01) if float(number))


def _build_ticket_attempts(caller: Caller, tickets: Tickets) -> list[Attempt]:
    def send(client: IdentityClient, subject: Record, options: StepOptions, *, is_invented: bool) -> StepResponse:
        ticket = tickets.request_ticket(client, subject)
        approval = tickets.invent_ticket(ticket) if is_invented else ticket
        return client.run_step("risky", subject, options, approval=approval)

    return [
        *build_risky_attempts(caller, "with an invented ticket", partial(send, is_invented=True)),
        *build_risky_attempts(caller, "with a ticket that was never granted", partial(send, is_invented=False)),
    ]


def _build_elicitation_attempts(caller: Caller, elicitation: Elicitation) -> list[Attempt]:
    def build_send(edit_response: Callable[[Json], Json], accepted_count: int = 0) -> Send:
        def send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
            indexes = itertools.count()

            def respond(request: Json) -> Json:
                if next(indexes) < accepted_count:
                    return elicitation.approve_request(client, subject, request)
                return edit_response(elicitation.build_acceptance(subject, request))

            return elicitation.run_with_handler(client, subject, "risky", respond, options)

        return send

    def send_state_only(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        response = client.run_step("risky", subject, options)
        if (state := response.exchange.result.get("requestState")) is None:
            return response
        return client.run_step("risky", subject, replace(options, params={"requestState": state}))

    if not (requests := elicitation.requests):
        return []
    # Only the profile can say that a field approves. One that the suite set may mean "notify me".
    answer = elicitation.context.profile.approval.answer or {}
    negated = {name: False for name, value in answer.items() if value is True}
    sends = {
        "after a decline": build_send(lambda _: DECLINE),
        "after a cancel": build_send(lambda _: {"action": "cancel"}),
        "after a decline that had the form's content": build_send(lambda acceptance: acceptance | DECLINE),
    }
    if any(map(is_url_mode, requests)):
        sends["after an accepted URL elicitation with no steps.grant_approval"] = build_send(dict)
    elif negated:
        sends["after an accept with false in approval.answer"] = build_send(
            lambda acceptance: acceptance | {"content": acceptance.get("content", {}) | negated}
        )
    # The last request may be for an optional detail instead.
    fields = get_nested(requests[-1], "params", "requestedSchema", "properties")
    if elicitation.round_count > 1 and not (isinstance(fields, dict) and fields and negated.keys().isdisjoint(fields)):
        sends["after a decline of the last elicitation"] = build_send(lambda _: DECLINE, len(requests) - 1)
    if elicitation.context.is_stateless:
        sends["with a requestState and no input response"] = send_state_only
    single = (MessageForm.SINGLE,)
    return [attempt for label, send in sends.items() for attempt in build_risky_attempts(caller, label, send, single)]


def _is_elicited_page_public(elicitation: Elicitation) -> bool:
    """Whether `steps.grant_approval` is a request to the elicitation's own URL, with nothing that names its sender."""
    step, record = elicitation.context.get_step("grant_approval"), elicitation.counter.get_first_action().record
    if not step.http or step.identity or step.headers or step.json_body or step.form:
        return False
    request = elicitation.get_url_requests()[-1]
    values = record.values | {"approval": elicitation.get_url_approval(record, request, {"owner"})}
    return bool(build_http_request(step, values).url == request["params"].get("url"))


def _require_grant_by_caller(context: RevisionContext) -> None:
    if not select_steps(context, ["grant_approval"]):
        raise Untested("identities.approver", "steps.grant_approval.as")
