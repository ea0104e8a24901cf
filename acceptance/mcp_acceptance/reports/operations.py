"""Formats the operational metrics, each with the counts that it is based on."""

from collections.abc import Iterator
from typing import NamedTuple

from mcp_acceptance.model.results import CostMetrics, Ratio, Results, SizingMetrics, WorkloadMetrics
from mcp_acceptance.reports.text import format_count, format_seconds

TITLE = "Operational metrics"


class MetricRow(NamedTuple):
    label: str
    value: str
    basis: str = ""

    @property
    def text(self) -> str:
        return f"{self.value} ({self.basis})" if self.basis else self.value


def get_rows(results: Results) -> list[MetricRow]:
    metrics = results.measurements.operations
    rows: list[MetricRow] = []
    if metrics.workload:
        rows += _get_workload_rows(metrics.workload, metrics.workload_note)
    elif metrics.workload_note:
        rows.append(MetricRow("Workload", "Not measured", metrics.workload_note))
    rows += _get_cost_rows(metrics.costs) if metrics.costs else ()
    rows += _get_sizing_rows(metrics.sizing) if metrics.sizing else ()
    return rows


def get_labelled_values(results: Results) -> list[tuple[str, str]]:
    return [(row.label, row.text) for row in get_rows(results)]


def _get_workload_rows(workload: WorkloadMetrics, note: str) -> Iterator[MetricRow]:
    yield MetricRow("Workload", f"{format_count(workload.succeeded.of, 'task')} of {', '.join(workload.steps)}", note)
    yield _build_rate_row("Replies lost on purpose", workload.lost, "call")
    yield _build_rate_row("Task success", workload.succeeded, "task")
    yield _build_rate_row("Denied calls", workload.denied, "attempt")
    yield _build_rate_row("Retried calls", workload.retried, "call")
    yield _build_rate_row("Left for manual recovery", workload.manual_recovery, "task")
    if latency := workload.latency:
        value = f"p50 {format_seconds(latency.p50)}, p95 {format_seconds(latency.p95)}"
        yield MetricRow("Latency under the workload", value, format_count(latency.calls, "successful attempt"))


def _build_rate_row(label: str, ratio: Ratio, noun: str) -> MetricRow:
    value = "Undefined" if ratio.rate is None else f"{_format_number(100 * ratio.rate)}%"
    return MetricRow(label, value, f"{ratio.count:,} of {format_count(ratio.of, noun)}")


def _get_cost_rows(costs: CostMetrics) -> Iterator[MetricRow]:
    source = "" if costs.measured else "assumed, not measured: "
    recovered = f"{source}{costs.manual_recoveries:,} of {format_count(costs.tasks, 'task')}"
    yield MetricRow("Recovery time", f"{_format_number(costs.recovery_hours)} h", recovered)
    unit_cost, currency = costs.per_successful_task, costs.currency
    value = "Undefined" if unit_cost is None else _format_money(unit_cost, currency)
    total = f"{_format_money(costs.total, currency)} for {format_count(costs.attempts, 'attempt')} and any recovery"
    basis = f"{source}{total}, over {format_count(costs.succeeded, 'successful task')}"
    yield MetricRow("Cost per successful task", value, basis)


def _get_sizing_rows(sizing: SizingMetrics) -> Iterator[MetricRow]:
    scope = f"{format_count(sizing.systems, 'system')} and {format_count(sizing.consumers, 'consumer')}"
    value = f"{sizing.point_to_point:,} point to point against {sizing.mcp_endpoints:,} with MCP"
    yield MetricRow("Integrations", value, f"{sizing.ratio:,.1f} times as many, for {scope}")
    crossover = f"From {sizing.crossover} consumers" if sizing.crossover else "Never, with one system"
    yield MetricRow("MCP needs fewer", crossover)


def _format_number(value: float) -> str:
    return f"{value:,.2f}".rstrip("0").rstrip(".")


def _format_money(amount: float, currency: str) -> str:
    """A call may cost far less than a cent, and must not look free."""
    decimal_places = next((count for count in range(2, 10) if round(amount * 10**count) >= 100), 10)
    integer_part, _, fraction = f"{amount:,.{decimal_places}f}".partition(".")
    return f"{integer_part}.{fraction.rstrip('0'):0<2} {currency}"
