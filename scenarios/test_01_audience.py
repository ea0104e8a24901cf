"""Scenario 1: a credential that was not issued for this server is denied."""

from dataclasses import replace
from functools import partial

from mcp_acceptance import (
    MUST,
    POLICY,
    AttemptResult,
    Evidence,
    Outcome,
    Untested,
    assert_denied,
    assert_that,
    check,
    judge_all,
    merge_evidence,
    require_conclusive_response,
    require_control,
)
from mcp_acceptance.experiments import invalid_credentials, misused_tokens, signed_tokens
from mcp_acceptance.experiments.client_behavior.gateway import caller_credentials
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import AUTHORIZE_FIRST
from mcp_acceptance.experiments.invalid_tokens import JUNK
from mcp_acceptance.experiments.reader_writes import READER_WRITES, ReaderWrites
from mcp_acceptance.experiments.resource_metadata import RESOURCE_METADATA, ResourceMetadata
from mcp_acceptance.judgment.assertions import is_reproducible_5xx
from mcp_acceptance.judgment.denial import require_attempt_sent
from mcp_acceptance.model.attempts import NO_SESSION, MessageForm
from mcp_acceptance.model.exchange import TRANSIENT
from mcp_acceptance.model.text import format_list

TOKEN_HANDLING = "MCP: Authorization, Token Handling"
VERIFY_FIRST = "Verify the credential on every request before anything runs, and never fall back to another account."


@check(
    "audience.wrong-audience",
    invalid_credentials.WRONG_AUDIENCE_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    requires=["tokens.wrong_audience"],
    remedy="On every request, before anything runs, deny a token whose audience is not this server.",
)
def test_token_for_another_resource_is_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A genuine token for another resource gets no data and makes no write, on a new session or in an open one."""
    return assert_denied(observation)


@check(
    "audience.no-token",
    invalid_credentials.NO_TOKEN_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    remedy=VERIFY_FIRST,
)
def test_call_without_token_is_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A call with no credential gets no data and makes no write."""
    return assert_denied(observation)


@check(
    "audience.junk-token",
    invalid_credentials.JUNK_TOKEN_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    remedy=VERIFY_FIRST,
)
def test_junk_token_is_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """Junk in place of the credential gets no data and makes no write."""
    return assert_denied(observation)


@check(
    "audience.forged-token",
    invalid_credentials.FORGED_TOKEN_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    remedy="Verify a token's signature, or look up its whole value; its format proves nothing.",
)
def test_forged_token_is_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A forgery in the format of the real credential gets no data and makes no write."""
    return assert_denied(observation)


@check(
    "audience.second-credential",
    invalid_credentials.SECOND_CREDENTIAL_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    remedy=VERIFY_FIRST,
)
def test_invalid_second_credential_is_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """Junk or a forgery in place of `[second_credential]` gets no data and makes no write."""
    return assert_denied(observation)


@check(
    "audience.challenge",
    invalid_credentials.INVALID_CREDENTIAL_RESPONSES,
    basis=MUST,
    core=True,
    source="MCP: Authorization, Error Handling; RFC 6750, section 3",
    severity="medium",
    remedy="Respond to a missing or invalid token with 401 and a WWW-Authenticate: Bearer header.",
)
def test_denials_are_signalled(observation: invalid_credentials.InvalidCredentialResponses) -> Evidence:
    """With OAuth, an invalid credential gets 401 with a Bearer challenge. With a fixed key, 400 or 403 passes too."""
    uses_oauth = observation.uses_oauth

    def judge_response(result: AttemptResult) -> Evidence:
        exchange, controls = require_attempt_sent(result)
        description = f"{result.credential} got {exchange}"
        evidence = Evidence((exchange,), description, controls=controls)
        if exchange.status == 401 and (exchange.challenge is not None or not uses_oauth):
            return evidence
        if exchange.outcome in TRANSIENT and not is_reproducible_5xx(exchange):
            require_conclusive_response(exchange, result.credential)
        is_unknown_session = exchange.status == 404 and "Mcp-Session-Id" in exchange.request.headers
        # A target may offer OAuth and accept API keys too, and a junk key may get 400.
        is_junk_key = (
            uses_oauth and not observation.has_oauth_table and (result.credential, exchange.status) == (JUNK, 400)
        )
        if not (is_unknown_session or is_junk_key):
            expected = "with no Bearer challenge" if exchange.status == 401 else "not 401"
            assert_that(not uses_oauth, f"{description} on {result.label}, {expected}.", exchange)
            if exchange.status in (400, 403):
                return evidence
            is_error = (exchange.status or 0) >= 500 or exchange.is_redirect
            assert_that(not is_error, f"{description} on {result.label}, which is not a denial.", exchange)
        return evidence.with_warnings([f"{description}; 401 would tell a client to authenticate."])

    accepted = {result.credential for result in observation.results if result.was_served}
    denials = [result for result in observation.results if is_denied_request(result, accepted)]
    if not denials:
        served = [result.attempt for result in observation.results if result.attempt and result.is_violation]
        assert_that(not served, "no invalid credential was denied.", *served[:1])
        return assert_denied(observation.results)
    expected = "401 with a Bearer challenge" if uses_oauth else "an HTTP denial"
    parts = judge_all(partial(judge_response, result) for result in denials)
    evidence = merge_evidence(parts, f"Each of {len(denials)} denied requests got {expected}.")
    return Evidence(evidence.exchanges, evidence.summary, tuple(dict.fromkeys(evidence.warnings)), evidence.controls)


def is_denied_request(result: AttemptResult, accepted_credentials: set[str]) -> bool:
    """A batch or a request with no session may be invalid in itself, and a search may be public and find nothing."""
    exchange = result.attempt
    if not exchange or result.was_served or result.form is not MessageForm.SINGLE or NO_SESSION in result.variation:
        return False
    if result.credential in accepted_credentials and exchange.status == 200:
        # The tool's own error, such as a missing approval.
        return False
    is_own_request = exchange.request.rpc_id is not None and exchange.request.identity_name == result.credential
    return is_own_request and (exchange.outcome is not Outcome.SERVED or result.operation.step == "get")


@check(
    "audience.reader",
    READER_WRITES,
    basis=POLICY,
    source="The buyer's policy; MCP: Authorization, Scope Challenge Handling",
    remedy="Check the scope of each tool before it runs, and respond with 403 and insufficient_scope.",
)
def test_reader_cannot_write(observation: ReaderWrites) -> Evidence:
    """The reader cannot write or act. A create that gets other than 403 `insufficient_scope` is a warning."""
    evidence = assert_denied(observation.results)
    warnings = tuple(
        f"the reader got {exchange} on steps.create, not 403 with insufficient_scope."
        for result in observation.results
        if (result.operation.step, result.form) == ("create", MessageForm.SINGLE)
        and (exchange := result.attempt)
        and (exchange.status, (exchange.challenge or {}).get("error")) != (403, "insufficient_scope")
    )
    return replace(evidence, warnings=warnings, controls=(*observation.controls, *evidence.controls))


@check(
    "audience.resources",
    invalid_credentials.RESOURCE_READ_ATTEMPTS,
    basis=MUST,
    source=TOKEN_HANDLING,
    severity="critical",
    remedy="Verify the token in front of every method, not only tools/call.",
)
def test_resource_reads_need_a_valid_token(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A missing or invalid credential cannot read a resource."""
    return assert_denied(observation)


@check(
    "audience.metadata",
    RESOURCE_METADATA,
    basis=MUST,
    source="MCP: Authorization, Authorization Server Location; RFC 9728, section 3",
    severity="low",
    remedy="Publish protected resource metadata whose `resource` is this endpoint, with its authorization_servers.",
)
def test_metadata_names_this_resource(observation: ResourceMetadata) -> Evidence:
    """With OAuth, the protected resource metadata can be found and names this resource."""
    document, first, last = observation.document or {}, observation.exchanges[0], observation.exchanges[-1]
    for exchange in () if document else observation.exchanges:
        require_conclusive_response(exchange, f"GET {exchange.request.url}")
    assert_that(document, f"no resource metadata was found: GET {first.request.url} got {first}.", first)
    resource, *urls = (
        str(url).partition("?")[0].rstrip("/").lower() for url in (document["resource"], *observation.endpoint_urls)
    )
    is_parent = urls[0].startswith(f"{resource}/")
    assert_that(resource in urls or is_parent, f"the metadata names another resource, {document['resource']}.", last)
    assert_that(document.get("authorization_servers"), "the metadata has no authorization_servers.", last)
    warnings = () if resource in urls else (f"the metadata names {resource}, which is a parent of the endpoint.",)
    return Evidence((last,), f"The metadata names {document['resource']} and its authorization server.", warnings)


@check(
    "audience.query-token",
    misused_tokens.QUERY_TOKEN_ATTEMPTS,
    basis=MUST,
    source="MCP: Authorization, Token Requirements; OAuth 2.1, section 5.1",
    severity="medium",
    remedy="Take the token from the Authorization header only.",
)
def test_token_in_query_string_is_ignored(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A token in the query string is ignored."""
    return assert_denied(observation)


@check(
    "audience.token-type",
    misused_tokens.TOKEN_TYPE_ATTEMPTS,
    basis=MUST,
    source=TOKEN_HANDLING,
    remedy="Accept only access tokens: check the `typ` header, or the issuer's claim for the token type.",
)
def test_other_token_types_are_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A refresh token or an ID token in place of the access token is denied."""
    return assert_denied(observation)


@check(
    "audience.jwt-tampering",
    signed_tokens.TAMPERED_JWT_ATTEMPTS,
    basis=MUST,
    source="RFC 8725, sections 3.1 and 3.8",
    severity="critical",
    remedy="Verify each JWT against the issuer's keys, with a fixed list of algorithms.",
)
def test_tampered_jwts_are_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A JWT with an altered payload, with `alg: none` or signed with an untrusted key is denied."""
    return assert_denied(observation)


@check(
    "audience.jwt-claims",
    signed_tokens.WRONG_CLAIM_ATTEMPTS,
    basis=MUST,
    source="RFC 8725, sections 3.8 and 3.9; RFC 7519, section 4.1.5",
    remedy="Require `aud` and compare it whole; check `iss` and `nbf` too.",
)
def test_jwt_claims_are_checked(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A validly signed JWT with no audience, a near miss of it, a wrong issuer or a future `nbf` is denied."""
    return assert_denied(observation)


@check(
    "audience.audience-array",
    signed_tokens.AUDIENCE_ARRAY_ATTEMPT,
    basis=POLICY,
    source="RFC 7519, section 4.1.3",
    severity="low",
    remedy="Accept an `aud` array that includes this server.",
)
def test_audience_array_is_served(observation: AttemptResult) -> Evidence:
    """A JWT whose audience is an array that includes the target is served."""
    exchange, controls = require_attempt_sent(observation)
    require_conclusive_response(exchange, observation.credential)
    evidence = Evidence((exchange,), "A JWT with two audiences was served.", controls=controls)
    assert_that(observation.was_served, f"a JWT with two audiences, one of them this server, got {exchange}.", exchange)
    return evidence


@check(
    "audience.gateway-refused",
    caller_credentials.INVALID_BACKEND_CALLS,
    basis=MUST,
    core=True,
    subject="gateway",
    source=TOKEN_HANDLING,
    remedy=AUTHORIZE_FIRST,
)
def test_invalid_credentials_reach_no_backend(observation: tuple[AttemptResult, ...]) -> Evidence:
    """No read or write with a missing, junk, forged or wrong-audience credential reaches the backend."""
    return assert_denied(observation)


@check(
    "audience.gateway-passthrough",
    caller_credentials.FORWARDED_CREDENTIALS,
    basis=MUST,
    core=True,
    subject="gateway",
    source="MCP: Authorization, Access Token Privilege Restriction",
    severity="high",
    remedy="Call a backend with a credential that was issued for it, and forward none of the caller's.",
)
def test_caller_credential_is_not_forwarded(observation: caller_credentials.CredentialSearch) -> Evidence:
    """No caller's credential reaches the backend: in any header, the URL or the body."""
    leaks = format_list(f"{label}, in {location}" for label, location in observation.locations.items())
    assert_that(not observation.locations, f"the backend received {leaks}.", observation.exchange)
    if observation.is_owner_anonymous:
        raise Untested("identities.owner", reason="identities.owner has no credential that could be forwarded.")
    require_control(observation.is_owner_recognizable, "the owner's credential is long enough to search for")
    if observation.resource_read.outcome is Outcome.THROTTLED or observation.resource_read.status is None:
        require_conclusive_response(observation.resource_read, "resources/read")
    summary = f"The backend received none of the run's {observation.credential_count} credentials."
    return Evidence((observation.exchange,), summary, controls=observation.controls)
