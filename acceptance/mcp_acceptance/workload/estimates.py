"""Computes the cost and sizing metrics."""

from mcp_acceptance.model.results import CostMetrics, SizingMetrics, WorkloadMetrics
from mcp_acceptance.profile.operations import Costs, Sizing

CALLS_PER_TASK = 3


def compute_measured_costs(prices: Costs, workload: WorkloadMetrics) -> CostMetrics:
    succeeded = workload.succeeded
    return _compute_costs(
        prices, succeeded.of, succeeded.count, workload.denied.of, workload.manual_recovery.count, is_measured=True
    )


def compute_assumed_costs(prices: Costs) -> CostMetrics:
    assumed = prices.assume
    tasks = assumed.tasks
    attempts = round(tasks * CALLS_PER_TASK * (1 + assumed.retried))
    failed, recoveries = round(tasks * assumed.failed), round(tasks * assumed.manual_recovery)
    return _compute_costs(prices, tasks, tasks - failed, attempts, recoveries, is_measured=False)


def _compute_costs(
    prices: Costs, task_count: int, success_count: int, attempt_count: int, recovery_count: int, *, is_measured: bool
) -> CostMetrics:
    hours = recovery_count * prices.recovery_time / 3600
    total = task_count * prices.per_task + attempt_count * prices.per_call + hours * prices.hourly_rate
    return CostMetrics(
        measured=is_measured,
        currency=prices.currency,
        tasks=task_count,
        succeeded=success_count,
        attempts=attempt_count,
        manual_recoveries=recovery_count,
        recovery_hours=hours,
        total=total,
        per_successful_task=total / success_count if success_count else None,
    )


def compute_sizing(sizing: Sizing) -> SizingMetrics:
    """Point to point, every consumer integrates every system. With MCP, each of either needs one endpoint."""
    systems, consumers = sizing.systems, sizing.consumers
    return SizingMetrics(
        systems=systems,
        consumers=consumers,
        point_to_point=systems * consumers,
        mcp_endpoints=systems + consumers,
        ratio=systems * consumers / (systems + consumers),
        crossover=systems // (systems - 1) + 1 if systems > 1 else None,
    )
