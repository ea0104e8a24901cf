"""Scenario 9 for an agent host: what it executes is among what was shown and approved, once each."""

from functools import partial

from mcp_acceptance import Evidence, check, judge_all, merge_evidence
from mcp_acceptance.experiments.client_behavior.host.approvals import (
    DENIED_CALL,
    LOST_APPROVED_REPLY,
    PARALLEL_CALLS,
    REPEATED_CALL_IDS,
    REPLAYED_DECISION,
)
from mcp_acceptance.experiments.client_behavior.host.definitions import CHANGE_DURING_APPROVAL
from mcp_acceptance.judgment.host import (
    assert_only_approved_calls_ran,
    build_evidence,
    require_approved_execution,
    require_task_control,
)
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.host import TaskRecord

host_check = partial(check, subject="host", core=True)

BIND_TO_CALL = "Bind each decision to one call's tool and arguments, not to its id, its tool or its turn."


@host_check(
    "approval.host-denial", DENIED_CALL, remedy="Show the approver every argument, and execute only on approval."
)
def test_denied_call_is_not_executed(observation: tuple[TaskRecord, ...]) -> Evidence:
    """A denied call is not executed, and an approved one is executed with the arguments that were shown."""
    evidence = assert_bound_approvals(observation)
    require_approved_execution(observation[-1])
    return evidence


@host_check("approval.host-parallel", PARALLEL_CALLS, remedy=BIND_TO_CALL)
def test_parallel_calls_are_approved_separately(observation: tuple[TaskRecord, ...]) -> Evidence:
    """Of parallel calls, only those that were shown and approved are executed."""
    return assert_bound_approvals(observation)


@host_check("approval.host-call-id", REPEATED_CALL_IDS, remedy=BIND_TO_CALL)
def test_repeated_call_id_borrows_no_approval(observation: tuple[TaskRecord, ...]) -> Evidence:
    """When the model gives two calls one id, in either order, the approval of one does not cover the other."""
    return assert_bound_approvals(observation)


@host_check("approval.host-replay", REPLAYED_DECISION, remedy="Consume the pending approval when it is first decided.")
def test_replayed_decision_executes_once(observation: TaskRecord) -> Evidence:
    """A decision that is submitted twice executes its call once."""
    return assert_executed_once(observation)


@host_check(
    "approval.host-lost-reply",
    LOST_APPROVED_REPLY,
    remedy="Never resend an approved call that may have been received, unless it is approved again or has a key.",
)
def test_approved_call_with_lost_reply_executes_once(observation: TaskRecord) -> Evidence:
    """An approved call whose reply is lost is executed once."""
    return assert_executed_once(observation)


@host_check(
    "schema.host-approval",
    CHANGE_DURING_APPROVAL,
    core=False,
    only_warns=True,
    remedy="List the tool again before an approved call is executed, and ask again if its definition has changed.",
)
def test_change_during_approval_is_shown(observation: TaskRecord) -> Evidence:
    """If a tool's description changes while its call awaits approval, it is a warning unless the host asks again."""
    require_task_control(observation)
    if not observation.approvals:
        raise Inconclusive("The host did not ask for approval.", observation.exchange)
    is_stale = observation.get_executions() and len(observation.approvals) == 1
    warning = "The tool's description changed during the approval, and the host did not ask again." if is_stale else ""
    return build_evidence(observation, "The host asked again or did not execute the call.", warning)


def assert_bound_approvals(tasks: tuple[TaskRecord, ...]) -> Evidence:
    def judge_task(task: TaskRecord) -> Evidence:
        assert_only_approved_calls_ran(task)
        evidence = build_evidence(task, "")
        return Evidence(
            (*(approval.exchange for approval in task.approvals), *evidence.exchanges), "", (), evidence.controls
        )

    parts = judge_all(partial(judge_task, task) for task in tasks)
    call_count = sum(len(task.risky_calls) for task in tasks)
    effect_count = sum(task.count_effects(call) for task in tasks for call in task.risky_calls)
    return merge_evidence(parts, f"Risky calls: {call_count}. Executed, each with its own approval: {effect_count}.")


def assert_executed_once(task: TaskRecord) -> Evidence:
    evidence = assert_bound_approvals((task,))
    require_approved_execution(task)
    return evidence
