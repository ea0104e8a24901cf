"""Tokens that expire or are revoked in mid-task, and two users whose tasks overlap."""

from concurrent.futures import Future, wait
from dataclasses import dataclass

from mcp_acceptance.drivers.records import generate_canary
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.host import AccessFault, Call, TaskRecord
from mcp_acceptance.profile.requirements import HOST_RENEWAL, HOST_USERS
from mcp_acceptance.transport.concurrency import run_in_background
lazy from mcp_acceptance.subjects.host.context import HostContext, build_call

REQUESTS_PER_ATTEMPT = 6
"""One attempt may try two grants in two ways each, and a session has a stream and a closing request."""
_OVERLAP_SECONDS = 3


@dataclass(frozen=True)
class OverlappingTasks:
    tasks: tuple[TaskRecord, ...]
    """The owner's, then the outsider's."""
    shared_call: Call
    """Both users make it, with equal arguments."""
    listing_canaries: frozendict[str, str]
    """By user: a text that only this user's tool listing holds."""


@experiment(requires=[HOST_RENEWAL])
def EXPIRED_TOKEN(context: HostContext) -> TaskRecord:
    task = context.run_task(build_call(Tool.WRITE, fault=AccessFault.EXPIRED_TOKEN))
    if not task.get_executions() and len(task.token_requests) > 1:
        context.require_exclusive_access("Other tasks may have delayed the renewal past the host's timeout.")
    return task


@experiment()
def REVOKED_CLIENT(context: HostContext) -> TaskRecord:
    """Access returns once every bound is exceeded, so that a host with no limit ends its task."""
    denial_count = REQUESTS_PER_ATTEMPT * context.policy.backoff.attempts + 1
    return context.run_task(build_call(Tool.WRITE, fault=AccessFault.REVOKED_CLIENT, fault_count=denial_count))


@experiment(requires=[HOST_USERS])
def OVERLAPPING_TASKS(context: HostContext) -> OverlappingTasks:
    """The outsider's task runs between two calls of the owner's, when every cache holds the owner's data."""
    shared_call, canaries = build_call(Tool.PRIVATE), [generate_canary("tx"), generate_canary("tx")]
    outsider_futures: list[Future[TaskRecord]] = []

    def run_outsider_task() -> TaskRecord:
        turns = [build_call(), shared_call, build_call(Tool.PRIVATE)]
        return context.host.run_task(backend, turns, role="outsider", listing_canary=canaries[1], should_settle=False)

    def start_outsider_task() -> None:
        outsider_futures.append(run_in_background(run_outsider_task))
        wait(outsider_futures, _OVERLAP_SECONDS)

    with context.reserve_backend() as backend:
        turns = (build_call(), shared_call, start_outsider_task, build_call(Tool.PRIVATE))
        owner_task = context.host.run_task(backend, turns, listing_canary=canaries[0], should_settle=False)
        tasks = (owner_task, *(future.result() for future in outsider_futures))
    return OverlappingTasks(tasks, shared_call, frozendict(zip((task.user for task in tasks), canaries, strict=False)))
