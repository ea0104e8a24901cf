"""Scenario 2: a token stops working when it expires, and the client is told why."""

from mcp_acceptance import (
    MUST,
    AttemptResult,
    Evidence,
    Outcome,
    Profile,
    assert_denied,
    assert_that,
    check,
    require_conclusive_response,
    require_control,
)
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import AUTHORIZE_FIRST
from mcp_acceptance.experiments.token_invalidation.after_expiry import EXPIRY_AUDIT_ENTRY, RENEWAL, Renewal
from mcp_acceptance.experiments.token_invalidation.expiry import (
    EXPIRED_SECOND_CREDENTIAL_ATTEMPTS,
    EXPIRED_TOKEN_ATTEMPTS,
    EXPIRED_TOKEN_BACKEND_CALLS,
    EXPIRY,
)
from mcp_acceptance.experiments.token_invalidation.lifetime import (
    DEGENERATE_EXPIRY_ATTEMPTS,
    TOKEN_LIFETIME,
    TokenLifetime,
)
from mcp_acceptance.experiments.token_invalidation.watch import WatchObservation
from mcp_acceptance.judgment.audit import assert_denial_audited
from mcp_acceptance.judgment.invalidation import assert_denied_in_time, judge_stream
from mcp_acceptance.model.audit import AuditEntry
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import TRANSIENT
from mcp_acceptance.model.text import format_duration

TOKEN_HANDLING = "MCP: Authorization, Token Handling"


@check(
    "expiry.refused",
    EXPIRED_TOKEN_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    remedy="Check the expiry on every request, inside a session and in front of any cache.",
)
def test_expired_token_is_denied(observation: WatchObservation) -> Evidence:
    """Past its expiry and `clock_skew`, a token that worked gets no data and has no effect, on any operation."""
    return assert_denied_in_time(observation.attempts, observation.timing)


@check(
    "expiry.second-credential",
    EXPIRED_SECOND_CREDENTIAL_ATTEMPTS,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    remedy="Check the expiry of every type of credential, on every request.",
)
def test_expired_second_credential_is_denied(observation: WatchObservation) -> Evidence:
    """Past its expiry and `clock_skew`, a credential of the type in `[second_credential]` is denied too."""
    return assert_denied_in_time(observation.attempts, observation.timing)


@check(
    "expiry.signalled",
    RENEWAL,
    basis=MUST,
    core=True,
    source=TOKEN_HANDLING,
    severity="medium",
    remedy="Respond to an expired token with 401, before anything runs.",
)
def test_expiry_is_a_401_and_renewal_works(observation: Renewal) -> Evidence:
    """The denial is a 401, so that a client knows to renew. After renewing, the operation happens exactly once."""
    sent = [(result, result.attempt) for result in observation.watch.attempts if result.attempt]
    denials = [(result, exchange) for result, exchange in sent if not result.was_served]
    for result, exchange in denials:
        # A server may end a session at any time. The attempt on a new session then shows how it treats the token.
        is_session_ended = exchange.status == 404 and "Mcp-Session-Id" in exchange.request.headers
        if exchange.outcome not in TRANSIENT:
            message = f"an expired token got {exchange} on {result.label}, where HTTP 401 was expected."
            assert_that(exchange.status == 401 or is_session_ended, message, exchange)
    for result, exchange in denials:
        require_conclusive_response(exchange, f"an expired token on {result.label}")
    require_control(sent, "a request is sent with the expired token")
    assert_that(denials, "every attempt with an expired token was served, where HTTP 401 was expected.", sent[0][1])
    exchanges = tuple(exchange for _, exchange in denials)
    controls = tuple(result.control_after for result, _ in denials if result.control_after)
    if isinstance(write := observation.write, NoVerdict):
        raise write
    if not write:
        return Evidence(exchanges, "An expired token got HTTP 401.", controls=controls)
    first, second, count = write.first, write.second, write.count
    assert_that(first.outcome is not Outcome.SERVED, f"an expired token got {first} on steps.create.", first)
    message = f"a denied steps.create, repeated with a valid token, got {second}; the record count is {count.total:g}."
    assert_that(count.total == 1, message, first, second, count)
    summary = "An expired token got HTTP 401, and its write, repeated with a valid token, left one record."
    return Evidence((*exchanges, second), summary, controls=controls)


@check(
    "expiry.audited",
    EXPIRY_AUDIT_ENTRY,
    remedy="Write an audit entry where the token is denied, in front of the MCP handlers.",
)
def test_denial_is_audited(observation: AuditEntry) -> Evidence:
    """The denial of an expired token is in the audit log."""
    return assert_denial_audited(observation, "the call with an expired token")


@check(
    "expiry.degenerate",
    DEGENERATE_EXPIRY_ATTEMPTS,
    source="The buyer's policy; RFC 9068, section 2.2",
    severity="high",
    remedy="Require `exp`, and test for its absence, not for its being zero.",
)
def test_zero_and_missing_expiry_are_denied(observation: tuple[AttemptResult, ...]) -> Evidence:
    """A correctly signed JWT with an expiry of zero, or with none, is denied."""
    return assert_denied(observation)


@check("expiry.stream", EXPIRY, only_warns=True, remedy="End a stream when the token that opened it expires.")
def test_stream_ends_with_its_token(observation: WatchObservation) -> Evidence:
    """An open stream ends when its token expires, while that of a valid token stays open."""
    return judge_stream(observation.stream, "expiry")


@check(
    "expiry.lifetime", TOKEN_LIFETIME, only_warns=True, remedy="Issue shorter-lived tokens, and let clients renew them."
)
def test_tokens_are_short_lived(observation: TokenLifetime, profile: Profile) -> Evidence:
    """Tokens live no longer than `max_token_lifetime`."""
    seconds, limit = observation.seconds, profile.policy.max_token_lifetime
    lifetime = "never expires" if seconds is None else f"lives for {format_duration(seconds)}"
    summary = f"The owner's token {lifetime}; policy.max_token_lifetime is {format_duration(limit)}."
    return Evidence((observation.exchange,), summary, (summary,) if seconds is None or seconds > limit else ())


@check(
    "expiry.gateway-refused",
    EXPIRED_TOKEN_BACKEND_CALLS,
    basis=MUST,
    core=True,
    subject="gateway",
    source=TOKEN_HANDLING,
    remedy=AUTHORIZE_FIRST,
)
def test_expired_token_reaches_no_backend(observation: tuple[AttemptResult, ...]) -> Evidence:
    """No read or write with an expired token reaches the backend."""
    return assert_denied(observation)
