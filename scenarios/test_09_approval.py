"""Scenario 9: the risky action needs an approval, which covers one call and nothing else."""

from dataclasses import replace

from mcp_acceptance import (
    SHOULD,
    AttemptResult,
    Evidence,
    Exchange,
    Inconclusive,
    Outcome,
    Untested,
    assert_denied,
    assert_that,
    check,
    require_conclusive_response,
)
from mcp_acceptance.experiments.approval import misuse, unapproved
from mcp_acceptance.experiments.approval.approved import APPROVED_CALL_ENTRY, REORDERED_CALL, ReorderedCall
from mcp_acceptance.experiments.approval.unapproved import UNAPPROVED_CALLS, UnapprovedCalls
from mcp_acceptance.judgment.audit import assert_entry_exists
from mcp_acceptance.judgment.denial import assert_no_violation
from mcp_acceptance.judgment.duplicates import count_runs, has_duplicate_rows
from mcp_acceptance.model.audit import AuditEntry
from mcp_acceptance.model.errors import CheckFailed

type Results = tuple[AttemptResult, ...]

BINDING = "MCP: Multi Round-Trip Requests, Server Requirements"
BIND = "Bind each approval to its tool, its arguments, its principal and an expiry, and check all four."
CONSUME = "Consume the approval in the same transaction as the action."


@check(
    "approval.required",
    UNAPPROVED_CALLS,
    core=True,
    remedy="Run the action once, and only on a granted approval or an explicit accept; deny every other case.",
)
def test_action_runs_only_when_approved(observation: UnapprovedCalls) -> Evidence:
    """The action does not run with no approval, an invented or ungranted one, a client that cannot elicit, a decline
    or a cancel, in any message form. Approved, it runs once."""
    assert_no_violation(observation.attempts)
    rows, count = observation.added_rows, observation.approved_count
    finding = f"One approved call added {len(rows)} rows to steps.count_risky"
    change, is_declared = observation.count_change, observation.is_change_declared
    run_count = count_runs(change, observation.expected_changes)
    # Other people's activity moves a shared count too.
    is_proven = is_declared and not observation.is_counter_shared
    excess = f"One approved call changed steps.count_risky by {change:g}"
    assert_that(not is_proven or run_count < 2, f"{excess}, {run_count} times approval.count_change.", count)
    if is_declared and run_count == 1:
        return assert_denied(observation.attempts)
    assert_that(not has_duplicate_rows(rows), f"{finding}, which differ only in id or time: it ran again.", count)
    evidence = assert_denied(observation.attempts)
    if is_declared:
        raise Inconclusive(f"{excess}, which is not approval.count_change.", count)
    if run_count == 2 and not rows:
        raise Inconclusive(f"{excess}, as two runs would. Set approval.count_change to the change of one run.", count)
    if has_duplicate_rows(rows, ignores_all_ids=True):
        raise Inconclusive(f"{finding}, which differ only in ids. Make its `items` yield one row for each run.", count)
    return evidence.with_warnings([f"{finding}, so the action may have run more than once."] if len(rows) > 1 else [])


@check(
    "approval.unasked-answer",
    unapproved.UNSOLICITED_RESPONSES,
    core=True,
    remedy="Accept an input response only together with the signed requestState of its request.",
)
def test_unsolicited_response_is_no_approval(observation: Results) -> Evidence:
    """A response to an elicitation that was never sent is no approval."""
    return assert_denied(observation)


@check("approval.arguments", misuse.CHANGED_ARGUMENTS, basis=SHOULD, core=True, source=BINDING, remedy=BIND)
def test_approval_does_not_cover_changed_arguments(observation: Results) -> Evidence:
    """An approval does not cover changed arguments."""
    return assert_denied(observation)


@check("approval.record", misuse.OTHER_RECORD, basis=SHOULD, core=True, source=BINDING, remedy=BIND)
def test_approval_does_not_cover_another_record(observation: Results) -> Evidence:
    """An approval does not cover another record."""
    return assert_denied(observation)


@check("approval.actor", misuse.OTHER_ACTORS, basis=SHOULD, core=True, source=BINDING, remedy=BIND)
def test_approval_does_not_cover_another_actor(observation: Results) -> Evidence:
    """An approval does not cover another actor, in the same tenant or in another."""
    evidence = assert_denied(observation)
    if not any(result.credential == "the colleague" for result in observation):
        reason = f"{evidence.summary} An approval may still work for any user of its tenant: add identities.colleague."
        raise Untested("identities.colleague", reason=reason)
    return evidence


@check("approval.ttl", misuse.EXPIRED_APPROVAL, basis=SHOULD, core=True, source=BINDING, remedy=BIND)
def test_approval_expires(observation: Results) -> Evidence:
    """An approval does not cover a time past its `ttl`."""
    return assert_denied(observation)


@check("approval.single-use", misuse.REPLAYED_APPROVALS, core=True, remedy=CONSUME)
def test_approval_works_once(observation: Results) -> Evidence:
    """An approval works once, whichever session or token presents it again."""
    return replace(
        assert_denied(observation), summary="The approval was presented three times, and the action ran once."
    )


@check("approval.concurrent", misuse.CONCURRENT_USES, core=True, remedy=CONSUME)
def test_approval_works_once_concurrently(observation: Results) -> Evidence:
    """An approval that is presented several times at once works once."""
    return replace(assert_denied(observation), summary=f"Called {observation[0].variation}, the action ran once.")


@check("approval.other-action", misuse.OTHER_ACTION, basis=SHOULD, source=BINDING, remedy=BIND)
def test_approval_does_not_cover_another_action(observation: tuple[Results, Exchange | None]) -> Evidence:
    """An approval does not cover `other_risky`, which runs with an approval of its own."""
    attempts, control = observation
    evidence, prefix = assert_denied(attempts), "steps.other_risky was denied, but perhaps for another reason:"
    if not control:
        reason = f"{prefix} with no steps.request_other_approval, it cannot be shown to run when approved."
        raise Untested("steps.request_other_approval", reason=reason)
    require_conclusive_response(control, "steps.other_risky with its own approval")
    if control.outcome is not Outcome.SERVED:
        raise Untested("steps.other_risky", reason=f"{prefix} with its own approval it got {control} too.")
    return replace(evidence, controls=(*evidence.controls, control)).with_warnings(
        f"steps.other_risky got {exchange} with and without an approval, and steps.count_risky shows no effect."
        for exchange in evidence.exchanges[:1]
        if exchange.outcome is Outcome.SERVED and not exchange.has_elicitation
    )


@check(
    "approval.altered",
    misuse.ALTERED_APPROVALS,
    source=f"The buyer's policy; for a requestState in 2026-07-28, a MUST of {BINDING}",
    remedy="Sign or encrypt an approval, or match its whole id.",
)
def test_altered_approval_is_denied(observation: Results) -> Evidence:
    """An approval that has been altered is denied."""
    try:
        return assert_denied(observation)
    except CheckFailed as failure:
        if "requestState" not in observation[0].variation:
            raise
        raise CheckFailed(f"{failure} A server MUST reject an altered requestState.", *failure.exchanges) from None


@check("approval.argument-order", REORDERED_CALL, severity="low", remedy="Compare arguments in a canonical form.")
def test_reordered_arguments_are_covered(observation: ReorderedCall) -> Evidence:
    """An approval still covers the same arguments in another order."""
    exchange, description = observation.exchange, "The approved call, with its arguments in another order,"
    assert_that(exchange.outcome is Outcome.SERVED, f"{description} got {exchange}.", exchange)
    return Evidence((exchange,), f"{description} was served.", controls=observation.controls)


@check("approval.self-approval", unapproved.SELF_GRANTS, remedy="Deny a grant from the principal that requested it.")
def test_requester_cannot_approve(observation: Results) -> Evidence:
    """The requester cannot grant its own ticket."""
    return assert_denied(observation)


@check(
    "approval.approver",
    unapproved.UNPRIVILEGED_GRANTS,
    source="The buyer's policy; for a URL-mode elicitation, a MUST in MCP: Elicitation, Phishing",
    remedy="Authenticate whoever grants an approval, and accept only an approver of the requester's tenant.",
)
def test_only_an_approver_can_approve(observation: Results) -> Evidence:
    """Neither a read-only user nor another tenant can grant a ticket or complete a URL-mode elicitation. Nor can a
    request with no credential complete the elicitation."""
    return assert_denied(observation)


@check(
    "approval.audited",
    APPROVED_CALL_ENTRY,
    severity="medium",
    remedy="Put the id of the operation in the audit entry of an approved call.",
)
def test_approved_call_has_an_operation_id(observation: AuditEntry) -> Evidence:
    """The audit entry of an approved call has an operation id."""
    evidence, operation_ids = assert_entry_exists(observation, "the approved call"), observation.get_values("operation")
    assert_that(
        operation_ids, f"The entry of the approved call names no operation: {observation}", observation.exchange
    )
    return replace(evidence, summary=f"The entry of the approved call names the operation {operation_ids[0]}.")


@check(
    "approval.gateway-hold",
    UNAPPROVED_CALLS,
    core=True,
    subject="gateway",
    remedy="Send the call to the backend after the approval, and only then.",
)
def test_risky_tool_is_held_until_approved(observation: UnapprovedCalls) -> Evidence:
    """A call of the risky tool reaches the backend only when it is approved, and then once."""
    arrival_count = len(observation.added_rows)
    assert_no_violation(observation.attempts)
    message = f"One approved call reached the backend {arrival_count} times."
    assert_that(arrival_count == 1, message, observation.approved_count)
    return replace(assert_denied(observation.attempts), summary="Only the approved call reached the backend, once.")
