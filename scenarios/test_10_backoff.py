"""Scenario 10: the declared rate limit holds, and a client that backs off is served."""

from itertools import combinations

from mcp_acceptance import (
    MUST,
    Evidence,
    Exchange,
    Inconclusive,
    NotApplicable,
    Outcome,
    Profile,
    Untested,
    assert_that,
    check,
    require_conclusive_response,
    require_control,
    require_served,
)
from mcp_acceptance.experiments.client_behavior.gateway.failures import THROTTLED_CALL, ThrottledCall
from mcp_acceptance.experiments.rate_limit.burst import BURST
from mcp_acceptance.judgment.retries import assert_attempts_bounded, assert_retry_after_obeyed
from mcp_acceptance.judgment.writes import judge_each_write
from mcp_acceptance.model.bursts import Burst, BurstObservation, Recovery
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.model.writes import CountedWrite, WriteResult
from mcp_acceptance.profile.requirements import COUNTED_WRITES


@check(
    "backoff.enforced",
    BURST,
    basis=MUST,
    core=True,
    source="MCP: Tools, Security Considerations",
    remedy="Count calls where every process sees the count, and reject the excess with 429 and Retry-After.",
)
def test_limit_is_enforced(observation: BurstObservation) -> Evidence:
    """The declared limit is enforced, and a client can recognize throttling. Without a wait hint it is a warning."""
    bursts, last_burst = observation.bursts, observation.bursts[-1]
    for burst in bursts:
        assert_that(not burst.exceeds_every_limiter, describe_bursts(burst), burst.last_exchange)
    excessive = [burst for burst in bursts if burst.exceeds_one_window]
    for first, second in combinations(excessive, 2):
        assert_that(first.shares_phase(second), describe_bursts(first, second), second.last_exchange)
    if not last_burst.is_rejected:
        raise Inconclusive(f"{describe_bursts(last_burst)} That is too slow to judge.", last_burst.last_exchange)
    rejection = last_burst.last_exchange
    summary = f"After {last_burst.served_count} calls in {format_duration(last_burst.seconds)}, one got {rejection}"
    if rejection.outcome is not Outcome.THROTTLED:
        is_limit = get_result(observation.recovery).is_recovered and rejection.outcome is not Outcome.UNAVAILABLE
        require_control(is_limit and observation.has_confirmed_rejection, "the target is not just failing", rejection)
        assert_that(False, f"{summary}, which a client cannot tell from any other failure.", rejection)
    require_control(observation.has_confirmed_rejection, "the target throttles a second call", rejection)
    require_control(
        not last_burst.exceeds_one_window,
        f"a burst within one window is served no more than the limit, not {last_burst.served_count} calls",
        rejection,
    )
    has_hint = rejection.wait_hint or rejection.guessed_wait
    warnings = () if has_hint else (f"The throttled response, {rejection}, does not say how long to wait.",)
    return Evidence((rejection,), f"{summary}.", warnings, observation.controls)


@check("backoff.recovers", BURST, core=True, remedy="Lift the limit within the time that the buyer's backoff allows.")
def test_backoff_succeeds(observation: BurstObservation, profile: Profile) -> Evidence:
    """Bounded backoff with jitter succeeds within the policy's attempts and time."""
    recovery, within = get_result(observation.recovery), profile.policy.backoff.within
    last, elapsed = (recovery.rejection, *recovery.retries)[-1], format_duration(recovery.seconds)
    if not recovery.is_recovered:
        hint, allowed = last.wait_hint or 0, format_duration(within)
        message = f"The target asks for a wait of {format_duration(hint)}; policy.backoff.within is {allowed}."
        assert_that(not hint or recovery.seconds + hint <= within, message, last)
        require_control(last.outcome is not Outcome.UNAVAILABLE, "the target is available", last)
        require_budget(recovery)
    summary = f"{elapsed} after a throttled call, retry {len(recovery.retries)} got {last}."
    assert_that(recovery.is_recovered, summary, last)
    return Evidence((recovery.rejection, last), summary, controls=observation.controls)


@check(
    "backoff.retry-after",
    BURST,
    core=True,
    source="The buyer's policy; RFC 9110, section 10.2.3",
    remedy="Round the wait up, from the real end of the limit.",
)
def test_wait_hint_is_accurate(observation: BurstObservation) -> Evidence:
    """A call that is made after the wait that the target asked for is served. One second short is a warning."""
    recovery = get_result(observation.recovery)
    if not (hint := recovery.rejection.wait_hint):
        raise NotApplicable("The throttled response has no wait in a header, and rate_limit.refusal captures none.")
    if not recovery.retries:
        require_budget(recovery)
        raise Inconclusive(f"The target asks for {format_duration(hint)}, longer than policy.backoff.within.")
    retry, exchanges = recovery.retries[0], (recovery.rejection, *recovery.retries[:2])
    delay = format_duration(retry.sent_at - recovery.rejection.ended_at)
    summary = f"The target asked for a wait of {format_duration(hint)}, and after {delay} the call got {retry}."
    if recovery.may_be_rounded and exchanges[-1].outcome is Outcome.SERVED:
        return Evidence(exchanges, summary, (f"{summary} It was served 1 s later, so the wait is rounded down.",))
    assert_that(retry.outcome is not Outcome.THROTTLED, summary, *exchanges)
    require_served(retry, "the call after the wait is served or throttled")
    return Evidence(exchanges, summary, controls=observation.controls)


@check(
    "backoff.throttled-write",
    BURST,
    requires=COUNTED_WRITES,
    severity="medium",
    remedy="Apply the limit before the tool runs.",
)
def test_throttled_write_has_no_effect(observation: BurstObservation, profile: Profile) -> Evidence:
    """A write that is throttled has no effect."""
    create = profile.steps.create
    result = WriteResult("steps.create", create.tool if create else None, observation.write)
    return judge_each_write((result,), assert_no_record)


def assert_no_record(write: CountedWrite) -> Evidence:
    require_control(write.responses[0].outcome is Outcome.THROTTLED, "the write is throttled", *write.responses)
    summary = f"After {write.description}, the record count is {write.record_count:g}."
    assert_that(not write.record_count, summary, *write.exchanges)
    return Evidence(write.exchanges, summary, controls=write.controls)


@check("backoff.new-session", BURST, remedy="Count by tenant, not by session or by era.")
def test_new_session_does_not_reset_the_count(observation: BurstObservation) -> Evidence:
    """Neither a new session nor the other era has a count of its own."""
    return assert_rejected(observation, get_result(observation.new_session), "on a new session")


@check(
    "backoff.forwarded-for",
    BURST,
    remedy="Count by tenant, or take the client's address only from a proxy that overwrites these headers.",
)
def test_forwarding_header_does_not_reset_the_count(observation: BurstObservation) -> Evidence:
    """A caller cannot get a new count by naming another address in `X-Forwarded-For`, `X-Real-IP` or `Forwarded`."""
    return assert_rejected(observation, get_result(observation.forwarded), "on a new session with forwarding headers")


@check("backoff.other-tenant", BURST, remedy="Give each tenant a count of its own.")
def test_other_tenant_is_served_meanwhile(observation: BurstObservation) -> Evidence:
    """Another tenant is served meanwhile, unless the limit is declared to be per address."""
    exchange = get_result(observation.other_tenant)
    summary = f"While one tenant was throttled, the {exchange.request.identity_name} got {exchange}."
    assert_that(exchange.outcome is not Outcome.THROTTLED, summary, exchange)
    require_served(exchange, "the other tenant is served or throttled")
    return Evidence((exchange,), summary, controls=observation.controls)


@check(
    "backoff.gateway-bounded",
    THROTTLED_CALL,
    core=True,
    subject="gateway",
    remedy="Cap the retries, then pass the throttled response and its wait hint on to the caller.",
)
def test_throttled_backend_is_retried_within_bounds(observation: ThrottledCall, profile: Profile) -> Evidence:
    """A backend that keeps answering 429 is tried no more often than `backoff.attempts`, and the caller is told."""
    exchange, attempt_count, backoff = (
        observation.response.exchange,
        len(observation.arrival_times),
        profile.policy.backoff,
    )
    assert_attempts_bounded(attempt_count, backoff.attempts, exchange)
    if exchange.seconds >= backoff.within:
        raise Inconclusive("The gateway did not respond within policy.backoff.within.", exchange)
    warning = f"The caller got {exchange}, which does not tell it to slow down."
    summary = f"Attempts at the backend: {attempt_count}. The caller got {exchange}."
    return Evidence((exchange,), summary, () if exchange.outcome is Outcome.THROTTLED else (warning,))


@check(
    "backoff.gateway-retry-after",
    THROTTLED_CALL,
    core=True,
    subject="gateway",
    remedy="Wait at least as long as a backend's Retry-After asks.",
)
def test_backend_retry_after_is_obeyed(observation: ThrottledCall) -> Evidence:
    """A backend that answers 429 with `Retry-After` is retried no sooner than it asked."""
    exchange = observation.response.exchange
    return Evidence((exchange,), assert_retry_after_obeyed(observation.arrival_times, exchange))


def get_result[T](result: T | NoVerdict) -> T:
    if isinstance(result, NoVerdict):
        raise result
    return result


def require_budget(recovery: Recovery) -> None:
    if recovery.is_cut_short:
        raise Untested("rate_limit.max_refusals", reason="rate_limit.max_refusals allows no further retry.")


def assert_rejected(observation: BurstObservation, exchange: Exchange, variation: str) -> Evidence:
    summary = f"While the caller was throttled, its call {variation} got {exchange}."
    assert_that(exchange.outcome is not Outcome.SERVED, summary, exchange)
    if exchange.outcome is not Outcome.THROTTLED:
        require_conclusive_response(exchange, f"the call {variation}")
    return Evidence((exchange,), summary, controls=observation.controls)


def describe_bursts(*bursts: Burst) -> str:
    counts = ", and later ".join(f"{burst.served_count} calls in {format_duration(burst.seconds)}" for burst in bursts)
    limit = f"{bursts[0].limit_calls} in {format_duration(bursts[0].limit_seconds)}"
    return f"The target served {counts}; rate_limit is {limit}."
