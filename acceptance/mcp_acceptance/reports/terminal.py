"""Reports for the terminal. Everything is printed as `Text`, so nothing is read as markup."""

from collections.abc import Iterable
from pathlib import Path

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mcp_acceptance.model.results import Decision, Results, Verdict
from mcp_acceptance.reports import coverage, messages, operations
from mcp_acceptance.reports.findings import Finding, get_findings, group_by_reason
from mcp_acceptance.reports.missing_tables import suggest_tables
from mcp_acceptance.reports.overview import SYMBOLS, Cell, Overview, format_legend
from mcp_acceptance.reports.text import (
    escape_control_characters,
    format_count,
    format_line,
    format_names,
    format_seconds,
)

_MAX_GROUPS = 8
_MAX_TOOLS = 10
_STYLES: dict[str, str] = {
    Verdict.PASS: "green",
    Verdict.FAIL: "bold red",
    Verdict.WARN: "yellow",
    Verdict.UNSUPPORTED: "magenta",
    Verdict.UNTESTED: "cyan",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.NOT_APPLICABLE: "dim",
    Decision.ACCEPTED: "bold green",
    Decision.REJECTED: "bold red",
    Decision.INCOMPLETE: "bold yellow",
    "": "",
}


def print_summary(results: Results, console: Console, output_directory: Path | None) -> None:
    """Details come first, so that the table and the decision are what stays on the screen."""
    for failure in get_findings(results, Verdict.FAIL):
        _print_failure(console, failure)
    _print_section(console, "Inconclusive", _format_groups(results, Verdict.INCONCLUSIVE))
    warnings = get_findings(results, Verdict.WARN)
    _print_section(console, "Warnings", [f"{w.first.id}: {format_line(w.first.observed, 160)}" for w in warnings])
    _print_section(console, messages.MISSING_TABLES_TITLE, [": ".join(pair) for pair in suggest_tables(results)])
    _print_section(console, "Not tested for other reasons", _format_groups(results, Verdict.UNTESTED))
    inactive = [waiver for waiver in results.waivers if waiver.state in ("stale", "expired", "refused")]
    _print_section(console, "Waivers", [f"{item.check}: {messages.format_waiver_state(item)}" for item in inactive])
    if results.left_behind:
        _print_section(console, f"Left on the target ({len(results.left_behind)})", [format_names(results.left_behind)])
    if metrics := operations.get_labelled_values(results):
        console.print(Text(f"\n{operations.TITLE}", "bold"))
        _print_pairs(console, metrics)
    _print_tool_grid(console, results)
    _print_scenarios(console, results)
    _print_decision(console, results)
    if output_directory is not None:
        path = escape_control_characters(str(output_directory / "report.html"))
        console.print(Text(f"Report: {path}"), soft_wrap=True)


def _print_failure(console: Console, failure: Finding) -> None:
    check = failure.first
    label = "FAILED (waived)" if check.waived else "FAILED"
    title = f"{label} {format_line(check.id)}" + (f"  {failure.severity.upper()}" if failure.severity else "")
    console.print(Text.assemble("\n", (title, "bold red"), (f"  {format_line(', '.join(failure.revisions))}", "dim")))
    rows = [
        ("Tools", format_names(failure.tool_names, 10)),
        ("Expected", check.expected),
        ("Observed", failure.observations[0]),
        ("Basis", messages.format_basis(check)),
        ("Remedy", check.remedy),
    ]
    _print_pairs(console, rows)


def _format_groups(results: Results, verdict: Verdict) -> list[str]:
    groups = group_by_reason(results, verdict)
    lines = [f"{format_line(heading, 240)} ({format_names(ids, 2)})" for heading, ids in groups.items()]
    if len(lines) > _MAX_GROUPS + 1:
        return [*lines[:_MAX_GROUPS], f"and {len(lines) - _MAX_GROUPS} more groups, in the report"]
    return lines


def _print_tool_grid(console: Console, results: Results) -> None:
    rows, columns = [row for row in coverage.get_sorted_rows(results) if row.verdicts], coverage.get_columns(results)
    if not rows:
        return
    console.print(Text("\nTools by scenario", "bold"))
    grid = Table(box=None, pad_edge=False, header_style="dim", collapse_padding=True)
    grid.add_column("Tool", overflow="fold")
    for scenario in columns:
        heading = scenario.name if scenario.is_company_section else f"{scenario.number:2}"
        grid.add_column(Text(format_line(heading)), justify="right")
    for row in rows[:_MAX_TOOLS]:
        states = (row.verdicts.get(scenario.number, "") for scenario in columns)
        grid.add_row(Text(format_line(coverage.get_name(row), 60)), *(Text(SYMBOLS[s], _STYLES[s]) for s in states))
    console.print(grid)
    omitted = f"{len(rows) - _MAX_TOOLS} more are in the report. " if len(rows) > _MAX_TOOLS else ""
    console.print(Text(f"{omitted}{format_legend()}.", "dim"))


def _print_section(console: Console, title: str, lines: list[str]) -> None:
    if lines:
        console.print(Text(f"\n{title}", "bold"))
        _print_pairs(console, [("-", line) for line in lines])


def _print_pairs(console: Console, pairs: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in pairs:
        if text:
            grid.add_row(Text(label), Text(format_line(text, 4000)))
    console.print(Padding.indent(grid, 2))


def _print_scenarios(console: Console, results: Results) -> None:
    target = results.target
    noun = "revision" if len(target.revisions) == 1 else "revisions"
    revisions = f"{noun} {', '.join(target.revisions)}" if target.revisions else "no revision negotiated"
    metadata = f"{target.url} ({revisions}), {format_count(results.measurements.requests, 'request')}"
    details = f"  {format_line(metadata)} in {format_seconds(results.seconds)}"
    console.print(Text.assemble("\n", (format_line(target.name, 80), "bold"), (details, "dim")), soft_wrap=True)
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column("#", justify="right", no_wrap=True)
    table.add_column("Scenario", no_wrap=True)
    table.add_column("Verdict", no_wrap=True)
    table.add_column("Checks")
    for scenario in results.scenarios:
        verdict = Text(messages.VERDICT_LABELS[scenario.verdict], _STYLES[scenario.verdict])
        number, _, name = messages.format_scenario_title(scenario).rpartition(". ")
        table.add_row(
            Text(format_line(number)), Text(format_line(name)), verdict, Text(messages.format_checks(scenario))
        )
    console.print(table)
    descriptions = [messages.describe_halves([results]), messages.REVISION_DESCRIPTION if target.revisions else ""]
    for description in filter(None, descriptions):
        console.print(Text(description, "dim"), soft_wrap=True)


def _print_decision(console: Console, results: Results) -> None:
    decision = (f"Decision: {results.decision.upper()}", _STYLES[results.decision])
    console.print(Text.assemble("\n", decision, "  ", format_line(" ".join(messages.get_decision_reasons(results)))))
    for purpose, command in coverage.get_next_commands(results):
        console.print(Text(f"{purpose}: {format_line(command)}"), soft_wrap=True)
    if severity_counts := messages.format_severity_counts(results):
        console.print(Text.assemble(("Failed checks: ", "bold"), severity_counts))
    console.print(Text(coverage.format_summary(results), "bold"))
    if qualifications := coverage.format_qualifications(results):
        _print_pairs(console, qualifications[:_MAX_GROUPS])
    if omitted := qualifications[_MAX_GROUPS:]:
        console.print(Text(f"  and {len(omitted)} more, in the report", "dim"))
    if results.exceptions:
        console.print(Text("Exceptions", "bold"))
        _print_pairs(console, messages.format_exceptions(results))


def print_overview(overview: Overview, console: Console) -> None:
    console.print(Text(format_line(f"{overview.kind}: {overview.title}"), "bold"))
    console.print(Text(format_line(overview.summary)), soft_wrap=True)
    for notice in overview.notices:
        console.print(Text(f"Note: {format_line(notice)}", "yellow"), soft_wrap=True)
    for table in overview.tables:
        console.print(Text(f"\n{format_line(table.title)}", "bold"))
        grid = Table(box=None, pad_edge=False, header_style="dim")
        for cell in [table.header[0], Cell(table.symbols_heading)] if table.symbols_heading else table.header:
            grid.add_column(_render_cell(cell), overflow="fold")
        for heading, *cells in table.rows:
            if table.symbols_heading:
                symbols = Text.assemble(*((SYMBOLS[cell.state], _STYLES[cell.state]) for cell in cells))
                grid.add_row(_render_cell(heading), symbols)
            else:
                grid.add_row(_render_cell(heading), *map(_render_cell, cells))
        console.print(grid)
        if table.caption:
            console.print(Text(table.caption, "dim"))


def _render_cell(cell: Cell) -> Text:
    note = f" ({format_line(cell.note)})" if cell.note else ""
    return Text.assemble((format_line(cell.text), _STYLES[cell.state]), (note, "dim"))
