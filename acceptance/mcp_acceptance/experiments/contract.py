"""Opens the target, lists what it offers, and sends it requests that break the protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.records import generate_canary
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.errors import NotApplicable, NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.protocol.listing import LISTINGS, Listing
from mcp_acceptance.protocol.session import PROBE
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import run_concurrently

FOREIGN_ORIGIN = "https://rebinding.invalid"
_NOTIFICATION_TIMEOUT = 5


@dataclass(frozen=True, repr=False)
class OpeningResponse:
    exchange: Exchange
    url: str
    is_stateless: bool
    not_open_reason: NoVerdict | None


@dataclass(frozen=True, repr=False)
class Listings:
    by_kind: Mapping[str, Listing]
    """Those whose capability is declared."""
    opening: Exchange


@dataclass(frozen=True, repr=False)
class Probe:
    description: str
    exchange: Exchange
    controls: tuple[Exchange, ...]
    """A valid request before it, and one after it."""


@dataclass(frozen=True, repr=False)
class InvalidRequests:
    bad_json: Probe
    unknown_method: Probe
    unknown_tool: Probe
    foreign_origin: Probe
    wrong_method_header: Probe | None
    needs_credential: bool
    """It is determined only if the foreign `Origin` was served."""


@experiment(needs_open_target=False)
def OPENING(context: RevisionContext) -> OpeningResponse:
    reason = None if context.is_open else context.explain_not_open()
    return OpeningResponse(context.opening.exchange, context.owner.session.url, context.is_stateless, reason)


@experiment()
def DECLARED_LISTINGS(context: RevisionContext) -> Listings:
    kinds = [kind for kind in LISTINGS if context.has_capability("resources" if kind == "templates" else kind)]
    listings = {kind: context.owner.get_listing(kind) for kind in kinds}
    for listing in listings.values():
        context.require_credential(listing.pages[0])
    return Listings(frozendict(listings), context.opening.exchange)


@experiment()
def INVALID_REQUESTS(context: RevisionContext) -> InvalidRequests:
    owner, request = context.owner, context.owner.session.request

    def vary_control(headers: Mapping[str, str]) -> Callable[[], Exchange]:
        return partial(owner.send_control_request, replace(PROBE, headers=headers))

    truncated = replace(PROBE, transform_body=lambda body: body[:-3])
    unknown_tool = {"name": generate_canary("absent_"), "arguments": {}}
    senders: dict[str, Callable[[], Exchange]] = {
        "a body of truncated JSON": partial(owner.send_control_request, truncated),
        "an unknown method": partial(request, f"acceptance/{generate_canary('no')}", {}, PROBE),
        "a call of an unknown tool": lambda: _apply_ok_expression(context, request("tools/call", unknown_tool, PROBE)),
        f"a request with Origin: {FOREIGN_ORIGIN}": vary_control({"Origin": FOREIGN_ORIGIN}),
    }
    if context.is_stateless:
        # A method that it serves, so that a server which routes by the header alone serves this too.
        method = (
            "server/discover" if any(map(context.has_capability, ("tools", "resources", "prompts"))) else "tools/list"
        )
        senders["a request whose Mcp-Method names another method"] = vary_control({"Mcp-Method": method})
    bad_json, method_probe, tool_probe, origin, *others = _send_probes(context, senders, owner.send_control_request())
    # Anonymous listing is legal, so only a call shows whether a credential is needed.
    is_served = origin.exchange.outcome is Outcome.SERVED
    needs_credential = is_served and (not owner.source.is_anonymous or context.has_oauth_metadata())
    return InvalidRequests(bad_json, method_probe, tool_probe, origin, next(iter(others), None), needs_credential)


@experiment(after=[INVALID_REQUESTS])
def HEADER_MISMATCHES(context: RevisionContext, requests: InvalidRequests) -> tuple[Probe | NoVerdict, ...]:
    owner = context.owner
    if not requests.wrong_method_header:
        raise NotApplicable("This revision has no mirrored headers.")
    if not (context.has("steps.read") and owner.get_tool_name("read")):
        return (requests.wrong_method_header,)

    def send_with_wrong_header(name: str) -> Exchange:
        return owner.run_read_step(StepOptions(expects_denial=True, headers={name: generate_canary("other_")})).exchange

    try:
        control = owner.run_read_step().exchange
        names = [name for name in control.request.headers if name.startswith(("Mcp-Name", "Mcp-Param-"))]
        senders = {f"steps.read with a wrong {name}": partial(send_with_wrong_header, name) for name in names}
        return requests.wrong_method_header, *_send_probes(context, senders, control)
    except NoVerdict as reason:
        return requests.wrong_method_header, reason


@experiment()
def NOTIFICATIONS(context: RevisionContext) -> tuple[Probe, ...]:
    if context.is_stateless:
        raise NotApplicable("This revision defines no notification from a client over HTTP.")
    session = context.owner.with_new_session().session
    with recording.record_into(handshake := recording.Recorder()):
        control = session.open() or session.opening
    assert control
    options = replace(PROBE, seconds=min(context.policy.request_timeout, _NOTIFICATION_TIMEOUT + 4 * control.seconds))

    def notify(method: str, params: Mapping[str, str]) -> Exchange:
        return session.post({"jsonrpc": "2.0", "method": method, "params": params}, options)

    cancellation = partial(notify, "notifications/cancelled", {"requestId": generate_canary("none")})
    senders: dict[str, Callable[[], Exchange]] = {"notifications/cancelled": cancellation}
    # The handshake does not wait long for the response to this one.
    if handshake.exchanges and handshake.exchanges[-1].status != 202:
        senders["notifications/initialized"] = partial(notify, "notifications/initialized", {})
    return _send_probes(context, senders, control)


def _send_probes(
    context: RevisionContext, senders: Mapping[str, Callable[[], Exchange]], control_before: Exchange
) -> tuple[Probe, ...]:
    """They share their controls. One that got no response is sent again, since that may be a network fault."""
    require_served(control_before, "the owner's valid request is served")

    def send_probe(send: Callable[[], Exchange]) -> Exchange:
        return exchange if (exchange := send()).status else send()

    exchanges = run_concurrently(partial(send_probe, send) for send in senders.values())
    controls = control_before, context.owner.send_control_request()
    return tuple(Probe(name, exchange, controls) for name, exchange in zip(senders, exchanges, strict=True))


def _apply_ok_expression(context: RevisionContext, exchange: Exchange) -> Exchange:
    is_served = exchange.outcome is Outcome.SERVED
    if is_served and not StepResponse(exchange, {}, context.profile.ok).satisfies_ok_expression:
        return replace(exchange, classification=Outcome.DENIED)
    return exchange
