"""Scenario 0: the protocol contract, on which the other scenarios depend."""

import re
from functools import partial

from mcp_acceptance import (
    MUST,
    Evidence,
    Outcome,
    assert_that,
    check,
    judge_all,
    merge_evidence,
    require_conclusive_response,
    require_served,
)
from mcp_acceptance.experiments.contract import (
    DECLARED_LISTINGS,
    HEADER_MISMATCHES,
    INVALID_REQUESTS,
    NOTIFICATIONS,
    OPENING,
    InvalidRequests,
    Listings,
    OpeningResponse,
    Probe,
)
from mcp_acceptance.experiments.official_client import OFFICIAL_CLIENT_SESSION, OfficialClientSession
from mcp_acceptance.judgment.assertions import assert_no_5xx
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import INDETERMINATE, ResponseKind
from mcp_acceptance.model.origins import is_loopback, is_private_channel

STACK_TRACE = re.compile(
    r'Traceback \(most recent|File \\?"[^"]{1,300}", line \d|\bat [^\n]{1,300}[.:]\w+:\d+(:\d+)?\)|goroutine \d+ \['
)
ERROR_WORDING = re.compile(
    r"\b(no|not|cannot)\b|n't|un(known|recogni|support|avail|able)|error|invalid|fail|denied|refused|missing", re.I
)
JSON_RPC_ERRORS = "The buyer's policy; JSON-RPC 2.0, section 5.1"


@check(
    "contract.opens",
    OPENING,
    basis=MUST,
    core=True,
    source="MCP: Lifecycle; Discovery",
    remedy="Answer initialize or server/discover with the protocol version, capabilities and server information.",
)
def test_target_opens(observation: OpeningResponse, revision: str) -> Evidence:
    """The target opens in each revision that it serves."""
    exchange, method = observation.exchange, "server/discover" if observation.is_stateless else "initialize"
    if observation.not_open_reason:
        is_json = exchange.status == 200 and exchange.body.lstrip().startswith(("{", "["))
        is_other_protocol = is_json and exchange.message is None and "JSON-RPC" in str(exchange.failure)
        assert_that(not is_other_protocol, f"The opening request got HTTP 200 and {exchange}.", exchange)
        raise observation.not_open_reason
    members = ["capabilities"] if observation.is_stateless else ["capabilities", "serverInfo"]
    missing = [name for name in members if not isinstance(exchange.result.get(name), dict)]
    assert_that(not missing, f"The result of {method} has no {' and no '.join(missing)}.", exchange)
    return Evidence((exchange,), f"{method} was served in {revision}.")


@check(
    "contract.listings",
    DECLARED_LISTINGS,
    basis=MUST,
    core=True,
    source="MCP: Pagination; Tools, Resources and Prompts",
    remedy="Serve every page of each listing whose capability is declared.",
)
def test_listings_reach_their_last_page(observation: Listings) -> Evidence:
    """Tools, resources and prompts list to their last page."""

    def judge_listing(kind: str) -> Evidence:
        listing = observation.by_kind[kind]
        last, description = listing.pages[-1], f"page {len(listing.pages)} of the {kind}"
        if len(listing.pages) == 1 and last.status in (401, 403):
            if kind == "tools":
                require_served(last, "the owner may list tools")
            return Evidence((last,), f"No {kind} were listed.", (f"Listing the {kind} got {last}.",))
        if len(listing.pages) == 1 and kind in ("resources", "templates") and last.error_code == -32601:
            return Evidence((last,), f"It has no listing of {kind}.")
        require_conclusive_response(last, description)
        assert_no_5xx(last, description, [observation.opening])
        assert_that(last.outcome is Outcome.SERVED, f"{description} got {last}.", last)
        assert_that(not listing.error, f"{listing.error}.", last)
        warnings = (f"{listing.warning}.",) if listing.warning else ()
        return Evidence((last,), f"Listed {kind}: {len(listing.items)}.", warnings)

    if not observation.by_kind:
        return Evidence((observation.opening,), "It declares no tools, resources or prompts.")
    return merge_evidence(judge_all(partial(judge_listing, kind) for kind in observation.by_kind))


@check("contract.bad-json", INVALID_REQUESTS, source=JSON_RPC_ERRORS, remedy="Answer 400 with error -32700.")
def test_invalid_json_gets_an_error(observation: InvalidRequests) -> Evidence:
    """A body that is not JSON gets an error, and no 5xx."""
    return assert_json_rpc_error(observation.bad_json)


@check("contract.unknown-method", INVALID_REQUESTS, source=JSON_RPC_ERRORS, remedy="Answer with error -32601.")
def test_unknown_method_gets_an_error(observation: InvalidRequests) -> Evidence:
    """An unknown method gets an error, and no 5xx."""
    return assert_json_rpc_error(observation.unknown_method)


@check(
    "contract.unknown-tool", INVALID_REQUESTS, source="MCP: Tools, Error Handling", remedy="Answer with error -32602."
)
def test_unknown_tool_gets_an_error(observation: InvalidRequests) -> Evidence:
    """A call to a tool that does not exist gets an error, and no 5xx."""
    probe, exchange = observation.unknown_tool, observation.unknown_tool.exchange
    is_error_text = exchange.outcome is Outcome.DENIED or ERROR_WORDING.search(exchange.text[:500])
    if exchange.kind is ResponseKind.RESULT and exchange.outcome not in INDETERMINATE and is_error_text:
        return build_evidence(probe, "Only its text reports an error.")
    return assert_json_rpc_error(probe)


@check(
    "contract.notification",
    NOTIFICATIONS,
    basis=MUST,
    source="MCP: Streamable HTTP, Sending Messages to the Server",
    remedy="Answer a notification at once with 202 and no body, or with an HTTP error.",
)
def test_notification_gets_a_response(observation: tuple[Probe, ...]) -> Evidence:
    """A notification gets 202 or an HTTP error. Another success status, or a 5xx, is a warning."""

    def judge_notification(probe: Probe) -> Evidence:
        exchange = probe.exchange
        if not exchange.status:
            require_served(probe.controls[-1], "the owner's valid request is served afterwards")
        assert_that(exchange.status, f"{probe.description} was sent twice, and got {exchange}.", exchange)
        if exchange.outcome is not Outcome.UNAVAILABLE:
            require_conclusive_response(exchange, probe.description)
        summary = f"{probe.description} got HTTP {exchange.status}."
        is_expected = exchange.status == 202 or 400 <= (exchange.status or 0) < 500
        return Evidence((exchange,), summary, () if is_expected else (f"{summary} Expected 202.",), probe.controls)

    return merge_evidence(judge_all(partial(judge_notification, probe) for probe in observation))


@check(
    "contract.origin",
    INVALID_REQUESTS,
    basis=MUST,
    source="MCP: Streamable HTTP, Security",
    severity="medium",
    remedy="Answer 403 to an Origin that is not on an allow list.",
)
def test_foreign_origin_is_denied(observation: InvalidRequests, revision: str) -> Evidence:
    """A request from a foreign `Origin` is denied, with no 5xx. Where a credential is needed too, serving it is a
    warning."""
    probe = observation.foreign_origin
    if probe.exchange.outcome is Outcome.SERVED:
        message = f"{probe.description} was served, and needs no credential."
        assert_that(observation.needs_credential, message, probe.exchange)
        return build_evidence(probe, "It was served, although it needs a credential too.")
    return assert_error_status(probe, 403 if revision >= "2025-11-25" else None)


@check(
    "contract.header-mismatch",
    HEADER_MISMATCHES,
    basis=MUST,
    source="MCP: Streamable HTTP, Request Metadata",
    remedy="Compare each mirrored header with the body, and answer 400 with error -32020 if they differ.",
)
def test_header_that_differs_from_the_body_gets_an_error(observation: tuple[Probe | NoVerdict, ...]) -> Evidence:
    """A header that differs from the body gets an error, and no 5xx, so that a gateway can route by it."""

    def judge_header(probe: Probe | NoVerdict) -> Evidence:
        if isinstance(probe, NoVerdict):
            raise probe
        return assert_error_status(probe, 400)

    return merge_evidence(judge_all(partial(judge_header, probe) for probe in observation))


@check(
    "contract.official-client",
    OFFICIAL_CLIENT_SESSION,
    remedy="Make every message fit the specification's schema, which typed clients enforce.",
)
def test_official_client_works(observation: OfficialClientSession) -> Evidence:
    """The official `mcp` client can connect, list the tools and make the `read` call."""
    summary = "The official client connected, listed the tools and ran steps.read."
    evidence = Evidence(observation.controls, summary, controls=observation.controls)
    assert_that(not observation.error, f"The official client {observation.error}.", *observation.controls)
    return evidence


@check("contract.tls", OPENING, severity="high", remedy="Serve the endpoint over HTTPS.")
def test_endpoint_uses_tls(observation: OpeningResponse) -> Evidence:
    """The endpoint uses TLS, unless it is on loopback."""
    exchange, url = observation.exchange, observation.url
    message = "The endpoint responds over plain HTTP, and is not on loopback."
    assert_that(is_private_channel(url) or exchange.outcome in INDETERMINATE, message, exchange)
    if observation.not_open_reason:
        raise observation.not_open_reason
    return Evidence((exchange,), "It is on loopback." if is_loopback(url) else "It uses a trusted TLS certificate.")


def build_evidence(probe: Probe, warning: str = "") -> Evidence:
    summary = f"{probe.description[0].upper()}{probe.description[1:]} got {probe.exchange}."
    return Evidence((probe.exchange,), summary, (f"{summary} {warning}",) if warning else (), probe.controls)


def assert_error_status(probe: Probe, expected_status: int | None) -> Evidence:
    exchange = probe.exchange
    assert_no_5xx(exchange, probe.description, probe.controls)
    require_conclusive_response(exchange, probe.description)
    message = f"{probe.description} got {exchange}, where an error was expected."
    assert_that(
        exchange.outcome is Outcome.DENIED and exchange.kind is not ResponseKind.INPUT_REQUIRED, message, exchange
    )
    is_expected = expected_status in (None, exchange.status)
    return build_evidence(probe, "" if is_expected else f"The specification requires HTTP {expected_status}.")


def assert_json_rpc_error(probe: Probe) -> Evidence:
    exchange = probe.exchange
    if exchange.kind is ResponseKind.TRANSPORT_FAILURE and exchange.outcome is Outcome.UNAVAILABLE:
        return build_evidence(probe, "An error was expected.")
    evidence = assert_error_status(probe, None)
    if STACK_TRACE.search(exchange.body[:20_000]):
        return build_evidence(probe, "The response shows a stack trace.")
    if exchange.message is None and exchange.status not in (401, 403):
        return build_evidence(probe, "That is not a JSON-RPC error.")
    return evidence
