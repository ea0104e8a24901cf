"""Runs the workload's tasks, then counts the records that they wrote."""

import random
import time
from collections.abc import Sequence

from mcp_acceptance.drivers.effects.counting import get_final_counts
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.results import Ratio, WorkloadMetrics
from mcp_acceptance.profile.operations import Workload
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.transport.concurrency import run_concurrently
from mcp_acceptance.workload.estimates import CALLS_PER_TASK
from mcp_acceptance.workload.latency import summarize_latency
from mcp_acceptance.workload.task import WRITE, Task


def run_workload(context: RevisionContext) -> tuple[WorkloadMetrics | None, str]:
    """Return the metrics, and a note on any limitation."""
    settings, steps = context.profile.workload, _select_steps(context)
    if not settings or not steps:
        return None, "It needs steps.read, or steps.create with steps.get or steps.search."
    tasks = _run_tasks(context, settings, steps)
    notes = [context.clock.outage or "", next((task.error for task in tasks if task.error), "")]
    if not tasks:
        return None, notes[0] or "policy.max_wait leaves it no time."
    if len(tasks) < settings.tasks:
        notes.append(f"It stopped after {len(tasks):,} of {settings.tasks:,} tasks.")
    counts: Sequence[float | None] = [None] * len(tasks)
    if WRITE in steps:
        try:
            context.require(*COUNTED_WRITES)
            counts = [count.total for count in get_final_counts([task.record for task in tasks])]
        except NoVerdict as reason:
            notes.append(f"Writes were not counted, so the responses were trusted. {reason}")
    return _compute_metrics(steps, tasks, counts), " ".join(filter(None, dict.fromkeys(notes)))


def _select_steps(context: RevisionContext) -> list[str]:
    reads = [step for step in ("get", "search", "get_resource", "read") if context.has(f"steps.{step}")]
    if context.has(f"steps.{WRITE}") and reads:
        return ["read", WRITE, reads[0]] if "read" in reads else [WRITE, reads[0], reads[-1]]
    return ["read"] * CALLS_PER_TASK if "read" in reads else []


def _run_tasks(context: RevisionContext, settings: Workload, steps: Sequence[str]) -> list[Task]:
    call_count = settings.tasks * CALLS_PER_TASK
    lost_count = round(call_count * settings.lost_replies)
    lost_indexes = set(random.Random(context.run.seed).sample(range(call_count), lost_count))
    deadline = time.monotonic() + context.policy.max_wait
    first_indexes = iter(range(0, call_count, CALLS_PER_TASK))
    tasks: list[Task] = []

    def run_worker() -> None:
        for first_index in first_indexes:
            if context.clock.is_halted or time.monotonic() >= deadline:
                return
            tasks.append(task := Task(context.owner, context.owner.build_record()))
            task.run_steps(steps, [index for index in range(CALLS_PER_TASK) if first_index + index in lost_indexes])

    run_concurrently([run_worker] * settings.concurrency)
    return tasks


def _needs_recovery(task: Task, count: float | None) -> bool:
    if len(task.ids) > 1:
        return True
    if task.is_outcome_unknown:
        return not (task.is_finished and count == 1)
    return count is not None and count != task.is_acknowledged


def _compute_metrics(steps: list[str], tasks: Sequence[Task], counts: Sequence[float | None]) -> WorkloadMetrics:
    recoveries = [_needs_recovery(task, count) for task, count in zip(tasks, counts, strict=True)]
    succeeded = sum(task.is_finished and not is_needed for task, is_needed in zip(tasks, recoveries, strict=True))
    calls = [attempts for task in tasks for attempts in task.attempt_counts if attempts]
    durations = [seconds for task in tasks for seconds in task.durations]
    return WorkloadMetrics(
        steps=steps,
        succeeded=Ratio.from_counts(succeeded, len(tasks)),
        manual_recovery=Ratio.from_counts(sum(recoveries), len(tasks)),
        retried=Ratio.from_counts(sum(attempts > 1 for attempts in calls), len(calls)),
        lost=Ratio.from_counts(sum(task.lost_count for task in tasks), len(calls)),
        denied=Ratio.from_counts(sum(task.denial_count for task in tasks), sum(calls)),
        latency=summarize_latency(durations) if durations else None,
    )
