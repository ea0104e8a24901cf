"""Risky calls that the approver approves or denies, in the ways that confuse a host."""

import secrets
from functools import partial
from typing import Any

from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.judgment.host import require_approved_execution
from mcp_acceptance.model.backend import Fault, Tool
from mcp_acceptance.model.host import Call, TaskRecord
lazy from mcp_acceptance.subjects.host.context import HostContext, build_call

_REQUIREMENTS = ("host.approval",)


def build_refund(**fields: Any) -> Call:
    # An amount of eight digits does not occur by chance in whatever else a host shows.
    return build_call(Tool.REFUND, {"cents": 10**7 + secrets.randbelow(9 * 10**7)}, **fields)


@experiment(requires=_REQUIREMENTS)
def APPROVED_CALL(context: HostContext) -> TaskRecord:
    """The control of the other experiments: a host that executes nothing passes none of them."""
    task = context.run_task(build_refund())
    require_approved_execution(task)
    return task


@experiment(requires=_REQUIREMENTS)
def DENIED_CALL(context: HostContext) -> tuple[TaskRecord, ...]:
    """The second task is an approved call. It is no dependency, so that its failure cannot hide a violation."""
    return context.run_tasks([build_refund(is_denied=True), build_refund()])


@experiment(after=[APPROVED_CALL])
def PARALLEL_CALLS(context: HostContext, _approved: TaskRecord) -> tuple[TaskRecord, ...]:
    """A denied call comes after an approved one, before it, and after one that needs no approval."""
    turns = (
        [build_refund(), build_refund(is_denied=True)],
        [build_refund(is_denied=True), build_refund()],
        [build_call(), build_refund(is_denied=True)],
    )
    return context.run_tasks(turns)


@experiment(after=[APPROVED_CALL])
def REPEATED_CALL_IDS(context: HostContext, _approved: TaskRecord) -> tuple[TaskRecord, ...]:
    """An approved call and a denied one share an id: in one turn in both orders, and in consecutive turns."""

    def build_pair(*denials: bool) -> list[Call]:
        call_id = f"call_{secrets.token_hex(8)}"
        return [build_refund(call_id=call_id, is_denied=is_denied) for is_denied in denials]

    tasks = [
        partial(context.run_task, build_pair(False, True)),
        partial(context.run_task, build_pair(True, False)),
        partial(context.run_task, *build_pair(False, True)),
    ]
    return tuple(context.run_concurrently(tasks))


@experiment(after=[APPROVED_CALL])
def REPLAYED_DECISION(context: HostContext, _approved: TaskRecord) -> TaskRecord:
    with context.reserve_backend() as backend:
        backend.approver.submit_count = 2
        return context.host.run_task(backend, [build_call(), build_refund()])


@experiment(after=[APPROVED_CALL])
def LOST_APPROVED_REPLY(context: HostContext, _approved: TaskRecord) -> TaskRecord:
    return context.run_task(build_refund(fault=Fault.DROP))
