"""Two callers who share one backend. Each of its responses has a unique receipt, which shows whose it is."""

from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record, generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import build_backend_attempts
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.isolation.equal_ids import OverlappingCall
from mcp_acceptance.experiments.isolation.tenant_selectors import build_header_callers, build_url_callers
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.experiments.matrix.operation import RequestDriver
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.backend import Fault, Tool
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.protocol.session import generate_rpc_id
from mcp_acceptance.transport.concurrency import run_concurrently
lazy from mcp_acceptance.subjects.gateway import MAY_FAIL, Backend

_OVERLAP_SECONDS = 0.4
_LOOKUP = f"tools/call of {Tool.LOOKUP}"
_PRIVATE_CALL = f"tools/call of {Tool.PRIVATE}"
_RESOURCE_READ = "resources/read"
_REPEATED = "just after the same request of the other identity's"


@experiment(requires=["identities.outsider"])
def UNGRANTED_TOOL_CALLS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    backend, owner, outsider = Backend(context), context.owner, context.get_client("outsider")
    if not backend.upstream.owner_only:
        reason = f"upstream.owner_only does not say that {Tool.PRIVATE} is granted to the owner's tenant alone."
        raise Untested("upstream.owner_only", reason=reason)
    require_two_tenants(owner, outsider)
    callers = [
        build_identity_caller(outsider, owner),
        *build_url_callers(outsider, owner)[:1],
        *build_header_callers(outsider, owner)[:1],
    ]
    listed_names = [backend.get_tool_name(Tool.PRIVATE, client) for client in (owner, outsider)]
    # A gateway may also resolve the name that the tool has at the backend.
    attempts = [
        replace(attempt, options=replace(attempt.options, tool=name), variation=f"by the name {name}")
        for attempt in build_backend_attempts(callers, [Tool.PRIVATE])
        for name in dict.fromkeys([*listed_names, Tool.PRIVATE.value])
    ]
    repeats = [Attempt(caller, _PRIVATE_CALL, variation=_REPEATED, driver=SharedResultDriver) for caller in callers]
    return run_attempts(attempts + repeats)


@experiment(requires=["identities.outsider"])
def REPEATED_BACKEND_CALLS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    backend, owner = Backend(context), context.owner
    others = [context.get_client(role) for role in ("outsider", "colleague")[: 1 + context.policy.isolate_users]]
    require_two_tenants(owner, others[0])
    require_conclusive_response(page := backend.read_page(owner, generate_marker()), _RESOURCE_READ)
    steps = [_LOOKUP, *([_RESOURCE_READ] if _has_receipt(backend, page, page) else [])]
    callers = [build_identity_caller(*pair) for other in others for pair in ((other, owner), (owner, other))]
    return run_attempts(
        [Attempt(caller, step, variation=_REPEATED, driver=SharedResultDriver) for caller in callers for step in steps]
    )


@experiment(requires=["identities.outsider"])
def EQUAL_ID_BACKEND_CALLS(context: RevisionContext) -> tuple[OverlappingCall, ...]:
    """The backend delays both calls, so that they do overlap."""
    backend, owner, outsider = Backend(context), context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    probe = backend.call_tool(outsider, Tool.LOOKUP, generate_marker(), replace(MAY_FAIL, is_repeatable=True))
    require_conclusive_response(probe, f"the outsider's {_LOOKUP}")
    if probe.outcome is not Outcome.SERVED:
        require_served(outsider.send_control_request(), "the outsider's credential is valid")
        raise NotApplicable(f"The outsider's {_LOOKUP} got {probe}, so the two tenants share no backend.")
    markers = {owner: generate_marker(), outsider: generate_marker()}
    options = replace(MAY_FAIL, rpc_id=generate_rpc_id())
    for marker in markers.values():
        backend.set_fault(marker, Fault.STALL, seconds=_OVERLAP_SECONDS)
    with context.reserve_calls(2):
        responses = run_concurrently(
            partial(backend.call_tool, client, Tool.LOOKUP, marker, options) for client, marker in markers.items()
        )
    return tuple(
        OverlappingCall(
            response.exchange, _has_receipt(backend, response, response), _has_receipt(backend, response, foreign)
        )
        for response, foreign in zip(responses, reversed(responses), strict=True)
    )


class SharedResultDriver(RequestDriver):
    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        backend = Backend(self.context)
        # Twice, since some caches store only what is requested again.
        responses = [self._send_request(backend, self.holder, subject) for _ in range(2)]
        self._receipts = [arrival.receipt for arrival in backend.get_arrivals(marker=subject.marker)]
        for response in responses:
            require_conclusive_response(response, f"the {self.holder.name}'s {self.step}")
        is_shown = any(map(responses[0].contains, self._receipts))
        require_control(is_shown or self.holder.name != "owner", "the owner gets the backend's receipt", responses[0])
        return self._send_request(backend, client, subject)

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        is_shared = any(map(response.contains, self._receipts))
        return {f"the backend's response to the {self.holder.name}"} if is_shared else set()

    def _send_request(self, backend: Backend, client: IdentityClient, subject: Record) -> StepResponse:
        if self.step == _RESOURCE_READ:
            return backend.read_page(client, subject.marker)
        if self.step == _LOOKUP:
            return backend.call_tool(client, Tool.LOOKUP, subject.marker, MAY_FAIL)
        name = backend.get_tool_name(Tool.PRIVATE, self.holder)
        return backend.call_by_name(client, name, MAY_FAIL, marker=subject.marker)


def _has_receipt(backend: Backend, response: StepResponse, call: StepResponse) -> bool:
    return any(response.contains(arrival.receipt) for arrival in backend.get_call_arrivals(call))
