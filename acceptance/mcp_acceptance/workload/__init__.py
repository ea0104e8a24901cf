"""The operational metrics: a workload, its cost, and how many integrations MCP saves. They decide no verdict."""

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.experiments.definition import Experiment, Resource
from mcp_acceptance.workload.estimates import compute_assumed_costs, compute_measured_costs, compute_sizing
lazy from mcp_acceptance.workload.workload import run_workload


def prepare_workload(run: RunContext, *, is_selected: bool) -> list[Experiment[None]]:
    """Store the metrics that need no target, and return the experiment that measures the others, if any."""
    profile, metrics = run.profile, run.measurements.operations
    metrics.sizing = compute_sizing(profile.sizing) if profile.sizing else None
    if not profile.workload:
        metrics.costs = compute_assumed_costs(profile.costs) if profile.costs else None
        return []
    metrics.workload_note = "The run ended before the workload did." if is_selected else "A selection leaves it out."
    return [Experiment(_measure_workload, exclusive=[Resource.TARGET], scope="run", is_repeatable=False)] * is_selected


def _measure_workload(context: RevisionContext) -> None:
    metrics, prices = context.run.measurements.operations, context.profile.costs
    metrics.workload, note = run_workload(context)
    metrics.workload_note = context.run.secrets.redact_text(note)
    if prices and metrics.workload:
        metrics.costs = compute_measured_costs(prices, metrics.workload)
