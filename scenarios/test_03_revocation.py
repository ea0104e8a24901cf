"""Scenario 3: a revoked token stops working within the buyer's window."""

from mcp_acceptance import (
    AttemptResult,
    Evidence,
    NotApplicable,
    Outcome,
    Profile,
    assert_denied,
    assert_that,
    check,
    require_conclusive_response,
)
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import AUTHORIZE_FIRST
from mcp_acceptance.experiments.token_invalidation.refresh_token import REVOKED_REFRESH_TOKEN, RefreshAttempt
from mcp_acceptance.experiments.token_invalidation.revocation import (
    REVOCATION_WATCH,
    REVOKED_SECOND_CREDENTIAL_ATTEMPTS,
    REVOKED_TOKEN_ATTEMPTS,
    REVOKED_TOKEN_BACKEND_CALLS,
    WRITE_IN_FLIGHT,
    RevokedTokenAttempts,
    WriteInFlight,
)
from mcp_acceptance.experiments.token_invalidation.watch import WatchObservation
from mcp_acceptance.judgment.invalidation import assert_denied_in_time, judge_stream
from mcp_acceptance.model.exchange import INDETERMINATE
from mcp_acceptance.model.text import format_duration

READING = ("read", "list")


@check(
    "revocation.window",
    REVOKED_TOKEN_ATTEMPTS,
    core=True,
    source="The buyer's policy; RFC 7009, section 2.1",
    remedy="Look revocations up on every replica, and cache the result for less than the window.",
)
def test_revoked_token_is_denied_in_time(observation: RevokedTokenAttempts, profile: Profile) -> Evidence:
    """A token that was used and then revoked is denied within `revocation_window`, on every replica and write."""
    revocation, watch, window = observation.revocation, observation.watch, profile.policy.revocation_window
    if not watch:
        seconds = revocation.token.lifetime
        lifetime = f"lives for {format_duration(seconds)}" if seconds else "states no expiry"
        summary = (
            f"The issuer responded to the revocation with unsupported_token_type, and the token {lifetime};"
            f" policy.revocation_window is {format_duration(window)}."
        )
        assert_that(seconds and seconds <= window, summary, revocation.exchange)
        return Evidence((revocation.exchange,), summary)
    attempts = [
        result
        for result in watch.attempts
        if result.operation.step == watch.primary_step or result.operation.kind not in READING
    ]
    evidence = assert_denied_in_time(attempts, watch.timing)
    cache_age = watch.deadline.event_at + watch.last_served_after - (watch.first_used_at or 0)
    if watch.last_served_after and cache_age > window and not revocation.has_second_token:
        age = format_duration(cache_age)
        return evidence.with_warnings(
            [f"A cache may outlast the window: it was served {age} after its first use. {watch.timing}"]
        )
    return evidence


@check(
    "revocation.cached-paths",
    REVOKED_TOKEN_ATTEMPTS,
    core=True,
    remedy="Check for revocation in front of every method and every cache.",
)
def test_cached_reads_are_denied_too(observation: RevokedTokenAttempts) -> Evidence:
    """After the window every read is denied, including the very calls, lists and resources that were served before."""
    if not (watch := observation.watch):
        raise NotApplicable("The issuer cannot revoke this token; see revocation.window.")
    return assert_denied_in_time(
        [result for result in watch.attempts if result.operation.kind in READING], watch.timing
    )


@check(
    "revocation.second-credential",
    REVOKED_SECOND_CREDENTIAL_ATTEMPTS,
    core=True,
    remedy="Look up the revocation of every type of credential, and end a login token with its session.",
)
def test_revoked_second_credential_is_denied_in_time(observation: RevokedTokenAttempts, profile: Profile) -> Evidence:
    """A revoked credential of the type in `[second_credential]` is denied within `revocation_window` too."""
    if watch := observation.watch:
        return assert_denied_in_time(watch.attempts, watch.timing)
    return test_revoked_token_is_denied_in_time(observation, profile)


@check(
    "revocation.refresh-token",
    REVOKED_REFRESH_TOKEN,
    source="RFC 7009, section 2.1",
    severity="high",
    remedy="Deny a refresh token once it has been revoked.",
)
def test_revoked_refresh_token_yields_nothing(observation: RefreshAttempt) -> Evidence:
    """A revoked refresh token yields no new access token."""
    revocation, refresh = observation.revocation, observation.refresh
    assert_that(refresh, f"the request to revoke a refresh token got {revocation}.", revocation)
    assert refresh
    require_conclusive_response(refresh, "the revoked refresh token")
    message = "a revoked refresh token got a new access token after policy.revocation_window."
    assert_that(not observation.has_access_token, message, revocation, refresh)
    return Evidence((refresh,), f"A revoked refresh token got {refresh}.", controls=(revocation,))


@check(
    "revocation.stream",
    REVOCATION_WATCH,
    only_warns=True,
    remedy="Check the token of an open stream periodically, and end the stream when it is revoked.",
)
def test_stream_ends_on_revocation(observation: WatchObservation) -> Evidence:
    """An open stream ends when its token is revoked, while that of a valid token stays open."""
    return judge_stream(observation.stream, "revocation")


@check(
    "revocation.write-in-flight",
    WRITE_IN_FLIGHT,
    remedy="Finish a write that was admitted, or deny it; never report the one and do the other.",
)
def test_write_in_flight_is_reconciled(observation: WriteInFlight) -> Evidence:
    """A write that is in flight when its token is revoked happens as its response says: once, or not at all."""
    exchange, count = observation.exchange, observation.count
    is_unknown = exchange.outcome in INDETERMINATE or exchange.outcome is Outcome.SERVER_ERROR
    expected_counts = (0, 1) if is_unknown else (int(exchange.outcome is Outcome.SERVED),)
    summary = f"steps.create, in flight at the revocation, got {exchange}; the record count is {count.total:g}."
    assert_that(count.total in expected_counts, summary, exchange, count)
    # A revoked token cannot resume the response's stream, so the count decides.
    if not (exchange.is_redirect or exchange.is_resumable):
        require_conclusive_response(exchange, "steps.create, in flight at the revocation,")
    return Evidence((exchange, count.exchange), summary, controls=(count.control,) if count.control else ())


@check("revocation.gateway-refused", REVOKED_TOKEN_BACKEND_CALLS, core=True, subject="gateway", remedy=AUTHORIZE_FIRST)
def test_revoked_token_reaches_no_backend(observation: tuple[AttemptResult, ...]) -> Evidence:
    """After `revocation_window`, no read or write with a revoked token reaches the backend."""
    return assert_denied(observation)
