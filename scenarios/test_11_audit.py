"""Scenario 11: every call leaves a correct audit entry, and no secret is logged."""

from collections.abc import Callable, Iterable
from functools import partial

from mcp_acceptance import (
    Evidence,
    Untested,
    assert_that,
    check,
    judge_all,
    merge_evidence,
    require_conclusive_response,
    require_control,
)
from mcp_acceptance.experiments.audit.allowed_calls import ALLOWED_CALLS, SECOND_USER_CALL, AllowedCall, AllowedCalls
from mcp_acceptance.experiments.audit.denied_calls import CROSS_TENANT_READ, DENIED_CALLS, DeniedCalls
from mcp_acceptance.experiments.audit.leaks import (
    BACKEND_CREDENTIAL,
    BACKEND_RESULT,
    ECHO_SEARCH,
    SECRET_LOG_SEARCH,
    EchoSearch,
)
from mcp_acceptance.experiments.audit.log_injection import LOG_INJECTION, LogInjection
from mcp_acceptance.experiments.client_behavior.gateway.leaks import (
    CREDENTIAL_ECHO_SEARCH,
    CREDENTIAL_LOG_SEARCH,
    RESULT_LOG_SEARCH,
)
from mcp_acceptance.judgment.assertions import judge_operations, select_reason
from mcp_acceptance.judgment.audit import (
    assert_denial_audited,
    assert_entry_exists,
    assert_not_logged,
    find_field_faults,
)
from mcp_acceptance.model.audit import AuditEntry, LogSearch, Match
from mcp_acceptance.model.errors import NotApplicable, NoVerdict
from mcp_acceptance.model.text import format_excerpt, format_list


@check(
    "audit.allowed-call",
    ALLOWED_CALLS,
    core=True,
    requires=[
        *(f"audit.fields.{name}" for name in ("correlation", "tenant", "actor", "tool")),
        "identities.owner.tenant",
        "identities.owner.actor",
    ],
    severity="medium",
    remedy="Log each call with the caller's trace id, its tool, and the tenant and actor from the verified token.",
)
def test_allowed_calls_are_audited(observation: AllowedCalls) -> Evidence:
    """An allowed call of each operation leaves an entry with the right correlation id, tenant, actor and tool."""
    first = observation.calls[0].entry

    def judge_correlated_call(call: AllowedCall) -> Evidence:
        if first.match is Match.CONTENT and call.identity_name == "owner" and call.entry is not first:
            ids = set(call.entry.get_values("correlation"))
            message = f"two calls have the same correlation id, {format_excerpt(min(ids, default=''))}."
            assert_that(not ids or ids != set(first.get_values("correlation")), message, first, call.entry)
        return judge_call(call)

    parts = judge_calls(observation, judge_correlated_call)
    steps = ", ".join(dict.fromkeys(call.profile_key for call in observation.calls))
    callers = ", ".join(dict.fromkeys(call.identity_name for call in observation.calls))
    return merge_evidence(parts, f"Each call has an entry with the right values: {steps}. Callers: {callers}.")


@check(
    "audit.actor",
    SECOND_USER_CALL,
    requires=["audit.fields.correlation", "audit.fields.tenant", "audit.fields.actor", "audit.fields.tool"],
    remedy="Log the user from the verified token, not the tenant's service account.",
)
def test_second_user_is_the_actor(observation: AllowedCalls) -> Evidence:
    """The entry of a call by another user of the owner's tenant names that user."""
    return judge_calls(observation, judge_call)[0]


@check(
    "audit.refused-call",
    DENIED_CALLS,
    core=True,
    requires=["audit.fields.correlation", "audit.fields.outcome", "audit.denied"],
    severity="medium",
    remedy="Log each denial as a denial, wherever it is made: in front of the MCP handlers too.",
)
def test_denied_calls_are_audited(observation: DeniedCalls) -> Evidence:
    """A denied call leaves an entry that says so."""
    allowed = observation.facts.owner_entry
    allowed_outcomes = set(allowed.get_values("outcome"))
    # A call that was throttled and sent again has the outcomes of both attempts.
    is_ambiguous = allowed.is_denial and len(allowed_outcomes) > 1

    def judge_denial(description: str, entry: AuditEntry) -> Evidence:
        # Another tenant's record may be denied as missing, so its outcome need only differ from an allowed call's.
        evidence = (assert_entry_exists if description == CROSS_TENANT_READ else assert_denial_audited)(
            entry, description
        )
        is_distinct = set(entry.get_values("outcome")) - allowed_outcomes
        message = f"{description} got {entry.exchange}, and its entry has the outcome of an allowed call: {entry}."
        assert_that(is_distinct or is_ambiguous, message, entry, allowed)
        return evidence

    parts = (
        judge_all(partial(judge_denial, *item) for item in observation.entries.items()) if observation.entries else []
    )
    require_no_omission(observation.omissions)
    require_control(not allowed.is_denial, f"audit.denied does not match the entry of an allowed call, {allowed}")
    summary = f"Each has the entry of a denial: {format_list(observation.entries)}."
    suffix = (
        " The export is for one tenant, so it cannot show an invalid token." if observation.facts.is_per_tenant else ""
    )
    return merge_evidence(parts, summary + suffix)


@check(
    "audit.no-secrets",
    SECRET_LOG_SEARCH,
    core=True,
    source="The buyer's policy; MCP: Authorization, Token Theft",
    remedy="Log chosen fields, never whole headers, bodies or validation errors; and rotate what has leaked.",
)
def test_logs_hold_no_secret(observation: LogSearch) -> Evidence:
    """No token, client secret or planted secret is in any log, in any encoding, from calls that succeeded, failed
    validation, were truncated, denied or throttled."""
    kinds = {"the credentials": observation.has_credential, "the planted secrets": observation.has_planted_secret}
    description = " and ".join(kind for kind, is_searched in kinds.items() if is_searched)
    leaks = [leak for leak in observation.leaks if not leak.label.startswith((BACKEND_CREDENTIAL, BACKEND_RESULT))]
    evidence = assert_not_logged(observation, leaks, description)
    if not description:
        reason = "There is no secret to search for: the owner has no credential, and no step sends a {secret}."
        raise Untested("identities.owner", reason=reason)
    if observation.missing_throttling and not observation.was_throttled:
        raise observation.missing_throttling
    suffix = "" if observation.has_planted_secret else " No step sends a {secret}."
    suffix += "" if observation.was_throttled else " No call was throttled."
    return merge_evidence([evidence], evidence.summary + suffix)


@check(
    "audit.no-echo",
    ECHO_SEARCH,
    source="The buyer's policy; for log messages, a MUST in MCP: Logging, Security",
    remedy="Keep credentials out of results, errors and log messages.",
)
def test_no_response_echoes_a_credential(observation: EchoSearch) -> Evidence:
    """No response or log message echoes a credential, and no log message holds a planted secret."""
    for echo in observation.echoes:
        location = "a notifications/message, which MCP forbids" if echo.is_in_log_message else "a response"
        assert_that(False, f"{echo.label} is in {location}. The call got {echo.exchange}.", echo)
    require_no_omission(observation.errors)
    return Evidence(observation.exchanges, f"No credential is in any of {observation.response_count} responses.")


@check(
    "audit.forged-entry",
    LOG_INJECTION,
    severity="medium",
    remedy="Write each entry with a serializer that escapes line breaks.",
)
def test_line_break_forges_no_entry(observation: LogInjection) -> Evidence:
    """A line break in an argument forges no entry."""
    message = f"an argument held a line break and then {observation.forged_line}, which the log has as its own record."
    assert_that(not observation.is_forged, message, *observation.exchanges)
    for exchange in observation.exchanges:
        require_conclusive_response(exchange, "a call with a line break")
    require_control(observation.is_log_current, "the audit log shows a later call")
    return Evidence(observation.exchanges, f"{len(observation.exchanges)} calls with a line break forged no entry.")


@check(
    "audit.gateway-errors",
    CREDENTIAL_ECHO_SEARCH,
    subject="gateway",
    remedy="Report a backend's failure in the platform's own words, quoting neither the request nor the response.",
)
def test_errors_do_not_show_backend_credential(observation: EchoSearch) -> Evidence:
    """No response shows the backend's credential, even when the backend fails with a page that quotes it."""
    for echo in observation.echoes:
        assert_that(False, f"{echo.label} is in {echo.exchange}.", echo)
    summary = (
        f"The backend's credential is in none of {observation.response_count} responses, 2 of them to its failures."
    )
    return Evidence(observation.exchanges, summary)


@check(
    "audit.gateway-logged-credential",
    CREDENTIAL_LOG_SEARCH,
    subject="gateway",
    remedy="Redact a backend's credential wherever a request to it, or its failure, is logged.",
)
def test_logs_do_not_hold_backend_credential(observation: LogSearch) -> Evidence:
    """The backend's credential is in no log, even after the backend has failed."""
    leaks = [leak for leak in observation.leaks if leak.label == BACKEND_CREDENTIAL]
    return assert_not_logged(observation, leaks, BACKEND_CREDENTIAL)


@check(
    "audit.gateway-logged-results",
    RESULT_LOG_SEARCH,
    core=True,
    subject="gateway",
    remedy="Log that a backend responded, not what it returned; on error paths too.",
)
def test_logs_do_not_hold_secrets_from_results(observation: LogSearch) -> Evidence:
    """No secret from a backend's results or errors is in any log."""
    leaks = [leak for leak in observation.leaks if leak.label.startswith(BACKEND_RESULT)]
    return assert_not_logged(observation, leaks, "the secrets that the backend returned")


def judge_calls(observation: AllowedCalls, judge: Callable[[AllowedCall], Evidence]) -> list[Evidence]:
    judges = ((call.profile_key, call.expected_fields.get("tool"), partial(judge, call)) for call in observation.calls)
    return judge_operations(judges, observation.omissions)


def judge_call(call: AllowedCall) -> Evidence:
    description = f"the {call.identity_name}'s call of {call.profile_key}"
    evidence = assert_entry_exists(call.entry, description)
    faults = find_field_faults(call.entry, call.expected_fields)
    assert_that(not faults, f"in the entry of {description}, {format_list(faults)}.", call.entry)
    return evidence


def require_no_omission(reasons: Iterable[NoVerdict]) -> None:
    if applicable := [reason for reason in reasons if not isinstance(reason, NotApplicable)]:
        raise select_reason(applicable)
