"""The outcome of a run with many targets, with one row for each target."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_acceptance.model.results import SCENARIO_NAMES, Decision, Results
from mcp_acceptance.reports import coverage, messages
from mcp_acceptance.reports.comparison import get_rank_key
from mcp_acceptance.reports.overview import (
    NOT_RUN,
    Cell,
    Overview,
    Row,
    Table,
    build_decision_cell,
    build_scenario_cells,
    format_legend,
)
from mcp_acceptance.reports.text import format_count, format_line, format_names


@dataclass
class TargetStatus:
    name: str
    results: Results | None = None
    error: str = ""
    """An error in the suite or its configuration."""
    is_baseline_missing: bool = False

    @property
    def outcome(self) -> str:
        return self.results.decision if self.results else "no result"


def build_status_overview(statuses: Sequence[TargetStatus]) -> Overview:
    ranked = sorted(statuses, key=lambda status: get_rank_key(status.results) if status.results else (), reverse=True)
    runs = [(status.name, status.results) for status in ranked if status.results]
    titles = messages.get_scenario_titles(results for _, results in runs)
    sections = titles[len(SCENARIO_NAMES) :]
    header = [*map(Cell, ["Target", *map(str, range(len(SCENARIO_NAMES))), *sections])]
    rows = [[Cell(name), *_build_verdict_cells(results, titles)] for name, results in runs]
    tables = [
        Table("Scenarios", header, rows, f"{format_legend()}.", ", then ".join(["Scenarios 0 to 11", *sections])),
        Table("Decisions", [Cell("Target"), Cell("Decision"), Cell("Reason")], [*map(_build_decision_row, ranked)]),
    ]
    summary = ", ".join(f"{count} {outcome}" for outcome, count in Counter(s.outcome for s in ranked).items())
    names = format_names([status.name for status in ranked if status.is_baseline_missing])
    notices = [f"No baseline was found for {names}, so their schema drift was not judged."] if names else []
    title = format_count(len(ranked), "target")
    return Overview("Run", title, f"{summary}.", tables, notices)


def _build_verdict_cells(results: Results, titles: Sequence[str]) -> Row:
    cells = build_scenario_cells(results)
    return [cells.get(title, NOT_RUN) for title in titles]


def _build_decision_row(status: TargetStatus) -> Row:
    if not (results := status.results):
        return [Cell(status.name), Cell("No result"), Cell(status.error)]
    reasons = "" if results.decision is Decision.ACCEPTED else " ".join(messages.get_decision_reasons(results))
    summary = f"{status.error} {format_line(reasons, 240)} {coverage.format_summary(results)}."
    return [Cell(status.name), build_decision_cell(results), Cell(summary.strip())]
