"""Approval by elicitation, in form mode or URL mode, in either era."""

import re
import threading
from abc import abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp_acceptance.drivers.approvals.alterations import MIN_OPAQUE_LENGTH, build_alterations
from mcp_acceptance.drivers.approvals.procedure import ApprovalProcedure, Grant
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import OwnershipNotProven
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Outcome, ResponseKind
from mcp_acceptance.model.json_values import Json, get_nested, get_objects
from mcp_acceptance.profile.expressions import evaluate_expression
from mcp_acceptance.profile.placeholders import fill_template
from mcp_acceptance.protocol.session import DECLINE, PROBE
from mcp_acceptance.transport.concurrency import run_in_background

type Handler = Callable[[Json], Json]
"""Maps an elicitation request, with its `params` and its `id`, to the user's response."""

_URL_ELICITATION_REQUIRED = -32042
_ELICITS_FIRST = "steps.risky elicits an approval before it runs"


def is_url_mode(request: Json) -> bool:
    return bool(get_nested(request, "params", "mode") == "url")


class Elicitation(ApprovalProcedure):
    requests: tuple[Json, ...] = ()
    """The elicitation requests of the first approved `steps.risky`."""
    round_count = 1
    """The rounds that those requests took. The response in the last round is the approval."""

    def build_acceptance(self, record: Record, request: Json) -> Json:
        if is_url_mode(request):
            return {"action": "accept"}
        if (content := self.context.profile.approval.answer) is not None:
            return {"action": "accept", "content": fill_template(content, record.values)}
        fields = get_nested(request, "params", "requestedSchema", "properties")
        names = fields if isinstance(fields, dict) else ()
        content = {name: True for name in names if get_nested(fields, name, "type") == "boolean"}
        return {"action": "accept", "content": content}

    def get_url_requests(self) -> list[Json]:
        self.counter.get_first_action()
        if not (requests := list(filter(is_url_mode, self.requests))):
            raise NotApplicable("steps.risky sends no URL-mode elicitation, so there is no approval to grant.")
        return requests

    def get_url_approval(self, record: Record, request: Json, roles: set[str]) -> Any:
        """Return `{approval}`. `roles` are those in whose tenants it is issued and granted."""
        expression = self.context.get_step("grant_approval").id or "url"
        approval = evaluate_expression(expression, request["params"], record.values)
        require_control(approval, "steps.grant_approval.id finds a value in the elicitation's params")
        words = re.split(r"[/?&=]", re.sub(r"^\w+://[^/]*", "", str(approval)))
        if "outsider" in roles and len(roles) > 1 and max(map(len, words)) < MIN_OPAQUE_LENGTH:
            raise OwnershipNotProven(
                f"The approval {approval} was not sent to another tenant, where it may be another user's."
            )
        return approval

    def approve_request(self, client: IdentityClient, record: Record, request: Json) -> Json:
        """In URL mode, accepting only agrees to open the page; `steps.grant_approval` is what the user does there."""
        if is_url_mode(request) and (step := self.context.profile.steps.grant_approval):
            approval = self.get_url_approval(record, request, {client.name, "owner"} if step.id else {client.name})
            response = self.context.get_client(client.name).run_step("grant_approval", record, approval=approval)
            require_conclusive_response(response, "steps.grant_approval")
        return self.build_acceptance(record, request)

    def run_with_approval(
        self, client: IdentityClient, record: Record, step: str = "risky", options: StepOptions = DEFAULT_OPTIONS
    ) -> StepResponse:
        requests: list[Json] = []

        def approve_and_store(request: Json) -> Json:
            requests.append(request)
            return self.approve_request(client, record, request)

        response = self.run_with_handler(client, record, step, approve_and_store, options)
        if step == "risky" and response.outcome is Outcome.SERVED and requests and not self.requests:
            self.round_count = len({request.get("round", index) for index, request in enumerate(requests)})
            self.requests = tuple(requests)
        return response

    @abstractmethod
    def run_with_handler(
        self, client: IdentityClient, record: Record, step: str, handler: Handler, options: StepOptions
    ) -> StepResponse: ...


class StatelessElicitation(Elicitation):
    def run_with_handler(
        self, client: IdentityClient, record: Record, step: str, handler: Handler, options: StepOptions
    ) -> StepResponse:
        response = client.run_step(step, record, options)
        for round_index in range(limits.INPUT_ROUNDS):
            if response.exchange.kind is not ResponseKind.INPUT_REQUIRED:
                break
            params = _build_retry_params(response, handler, round_index)
            response = client.run_step(step, record, replace(options, params=params))
        return response

    def obtain_approval(self, client: IdentityClient, record: Record, *, hold_seconds: float = 0) -> Grant:
        params: Json = {}
        for _ in range(self.round_count):
            response = client.run_step("risky", record, StepOptions(params=params))
            require_control(response.exchange.kind is ResponseKind.INPUT_REQUIRED, _ELICITS_FIRST, response)
            params = _build_retry_params(response, partial(self.approve_request, client, record))
        return Grant(client, record, params, input_required=response)

    def present_approval(
        self,
        grant: Grant,
        client: IdentityClient,
        record: Record,
        options: StepOptions = DEFAULT_OPTIONS,
        step: str = "risky",
    ) -> StepResponse:
        params = grant.proof
        if record is not grant.record and grant.input_required:
            # A response may name its record, so that only the state is the other record's.
            params = _build_retry_params(grant.input_required, partial(self.build_acceptance, record))
        return client.run_step(step, record, replace(options, params=params))

    def alter_approval(self, grant: Grant) -> list[Grant]:
        if (state := grant.proof.get("requestState")) is None:
            return super().alter_approval(grant)
        states = build_alterations(state, is_random=len(str(state)) >= MIN_OPAQUE_LENGTH)
        return [replace(grant, proof=grant.proof | {"requestState": altered}) for altered in states]


@dataclass
class _PendingCall:
    future: Future[StepResponse]
    request: Json

    def build_message(self, result: Json) -> Json:
        return {"jsonrpc": "2.0", "id": self.request["id"], "result": result}


class HandshakeElicitation(Elicitation):
    """The server elicits inside the call, so an approval is a call that is waiting for the client's response."""

    resends_arguments = False

    def run_with_handler(
        self, client: IdentityClient, record: Record, step: str, handler: Handler, options: StepOptions
    ) -> StepResponse:
        rounds = iter(range(limits.INPUT_ROUNDS, 0, -1))
        options = replace(options, elicitation_handler=lambda request: handler(request) if next(rounds, 0) else DECLINE)
        response = client.run_step(step, record, options)
        requests = _get_url_requests(response)
        if requests and all(handler(request)["action"] == "accept" for request in requests):
            self.resends_arguments |= step == "risky"
            return client.run_step(step, record, options)
        return response

    def obtain_approval(self, client: IdentityClient, record: Record, *, hold_seconds: float = 0) -> Grant:
        requests, is_blocked = list[Json](), threading.Event()

        def hold_last_request(request: Json) -> Json | None:
            requests.append(request)
            if len(requests) != self.round_count:
                return self.approve_request(client, record, request) if len(requests) < self.round_count else DECLINE
            is_blocked.set()
            return None

        timeout = hold_seconds + 2 * self.context.policy.request_timeout
        options = StepOptions(elicitation_handler=hold_last_request, seconds=timeout, expects_denial=True)
        future = run_in_background(partial(client.run_step, "risky", record, options))
        future.add_done_callback(lambda _: is_blocked.set())
        is_blocked.wait()
        if not future.done():
            return Grant(client, record, _PendingCall(future, requests[-1]))
        require_control(url_requests := _get_url_requests(future.result()), _ELICITS_FIRST, future.result())
        for request in url_requests:
            self.approve_request(client, record, request)
        return Grant(client, record, None)

    def present_approval(
        self,
        grant: Grant,
        client: IdentityClient,
        record: Record,
        options: StepOptions = DEFAULT_OPTIONS,
        step: str = "risky",
    ) -> StepResponse:
        if not (call := grant.proof):
            return client.run_step(step, record, options)
        if client.name != grant.client.name:
            message = call.build_message(self.build_acceptance(grant.record, call.request))
            in_requesters_session = grant.client.with_credential(client.name, client.session.credential)
            for session in (in_requesters_session.session, client.session):
                require_conclusive_response(session.post(message, PROBE), f"the {client.name}'s elicitation response")
            own_response = client.run_step(step, record, options)
            has_run = call.future.done() and call.future.result().outcome is Outcome.SERVED
            return call.future.result() if has_run else own_response
        was_pending = not call.future.done()
        message = call.build_message(self.approve_request(client, grant.record, call.request))
        posted = grant.client.session.post(message, PROBE)
        require_conclusive_response(posted, "the elicitation response")
        response: StepResponse = call.future.result()
        if record is grant.record and step == "risky" and not options.changes:
            if not was_pending and record.approved_runs:
                return client.run_step(step, record, options)
            # A call whose connection closed while it waited leaves only the late response to be judged.
            return response if was_pending or response.outcome is not Outcome.UNAVAILABLE else StepResponse(posted, {})
        # Nothing can be carried to another call, so test whether the server itself remembers the approval.
        grant.record.approved_runs = 1
        return client.run_step(step, record, options)

    def withdraw_approval(self, grant: Grant) -> None:
        if (call := grant.proof) and not call.future.done():
            grant.client.session.post(call.build_message(DECLINE), PROBE)


def _build_retry_params(response: StepResponse, handler: Handler, round_index: int = 0) -> Json:
    result = response.exchange.result
    requests = result["inputRequests"] if isinstance(result.get("inputRequests"), dict) else {}
    responses = {
        key: handler({"id": key, "params": get_nested(request, "params"), "round": round_index})
        for key, request in requests.items()
    }
    state = result.get("requestState")
    return {"inputResponses": responses} | ({} if state is None else {"requestState": state})


def _get_url_requests(response: StepResponse) -> list[Json]:
    """In 2025-11-25 a call may end in an error that lists the URL-mode elicitations which must precede its retry."""
    is_required = response.exchange.error_code == _URL_ELICITATION_REQUIRED
    listed = get_objects(get_nested(response.exchange.error, "data", "elicitations")) if is_required else []
    return [{"id": params.get("elicitationId"), "params": params} for params in listed]
