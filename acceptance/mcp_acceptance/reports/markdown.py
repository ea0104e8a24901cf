"""Markdown, for a ticket or a job summary."""

import re
from collections.abc import Iterable, Iterator, Sequence

from mcp_acceptance.model.results import Results, Verdict
from mcp_acceptance.reports import coverage, messages, operations
from mcp_acceptance.reports.findings import Finding, format_rerun_command, get_findings, group_by_reason
from mcp_acceptance.reports.metrics import format_policy_value, get_metrics
from mcp_acceptance.reports.missing_tables import suggest_tables
from mcp_acceptance.reports.overview import SYMBOLS, Cell, Overview, format_legend
from mcp_acceptance.reports.text import escape_control_characters, format_line, format_names

# GitHub makes links, mentions and emoji of such words even when they are escaped, but not in a code span.
_AUTOLINKED_WORD = re.compile(r"((?<!\S)(?=\S*(?:@|://|www\.|#\d|:[\w+-]+:))\S+)", re.IGNORECASE)
_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$]")


def escape_markdown(text: str) -> str:
    """For use within a line: a target's text never begins one, so it cannot start a list."""
    pieces = _AUTOLINKED_WORD.split(format_line(text))
    return "".join(_render_code_span(p) if index % 2 else _MARKUP.sub(r"\\\g<0>", p) for index, p in enumerate(pieces))


def _render_code_span(word: str) -> str:
    # A pipe character ends a table cell even in a code span.
    fence, safe = _build_fence(word, 1), word.replace("|", "\N{BROKEN BAR}")
    return f"{fence} {safe} {fence}" if "`" in word else f"`{safe}`"


def _build_fence(text: str, min_length: int) -> str:
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def render_report(results: Results) -> str:
    scenarios = [
        [Cell(messages.format_scenario_title(row)), Cell.from_state(row.verdict), Cell(messages.format_checks(row))]
        for row in results.scenarios
    ]
    commands = coverage.get_next_commands(results)
    blocks = [
        f"# {escape_markdown(results.target.name)}: {results.decision}",
        escape_markdown(" ".join(messages.get_decision_reasons(results))),
        *(f"{purpose}: {_render_code_span(format_line(command))}" for purpose, command in commands),
        f"Failed checks: {counts}." if (counts := messages.format_severity_counts(results)) else "",
        f"**{coverage.format_summary(results)}.**",
        _render_list(coverage.format_qualifications(results)),
        _render_table([Cell("Scenario"), Cell("Verdict"), Cell("Checks")], scenarios),
        f"{messages.describe_halves([results])} {messages.REVISION_DESCRIPTION}".strip(),
        *_render_section("Exceptions", messages.format_exceptions(results)),
    ]
    if failures := get_findings(results, Verdict.FAIL):
        blocks += ["## Failures", *(block for failure in failures for block in _render_failure(results, failure))]
    warnings = get_findings(results, Verdict.WARN)
    blocks += _render_section("Warnings", [(warning.first.id, " ".join(warning.observations)) for warning in warnings])
    blocks += _render_section("Inconclusive", _format_groups(results, Verdict.INCONCLUSIVE))
    blocks += _render_section(messages.MISSING_TABLES_TITLE, suggest_tables(results))
    blocks += _render_section("Not tested for other reasons", _format_groups(results, Verdict.UNTESTED))
    blocks += _render_tool_grid(results)
    waivers = [(item.check, f"{item.reason} ({messages.format_waiver_state(item)})") for item in results.waivers]
    blocks += _render_section("Waivers", waivers)
    metrics = [metric for metric in get_metrics(results.measurements) if metric.scenario]
    blocks += _render_section("Measurements", [(metric.label, metric.value) for metric in metrics])
    blocks += _render_section(operations.TITLE, operations.get_labelled_values(results))
    left_behind = [("Left on the target", format_names(results.left_behind, 20))] if results.left_behind else []
    blocks += _render_section("The run", [*messages.get_run_metadata(results), *left_behind])
    accounts = results.provenance.accounts if results.provenance else []
    blocks += _render_section("Accounts", [(account.role, messages.format_account(account)) for account in accounts])
    blocks += _render_section("Policy", [(key, format_policy_value(key, v)) for key, v in results.policy.items()])
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_overview(overview: Overview) -> str:
    blocks = [f"# {overview.kind}: {escape_markdown(overview.title)}", escape_markdown(overview.summary)]
    blocks += [f"> **Note:** {escape_markdown(notice)}" for notice in overview.notices]
    for table in overview.tables:
        rows = table.rows
        if table.symbols_heading:
            rows = [[heading, *(Cell(SYMBOLS[cell.state]) for cell in cells)] for heading, *cells in rows]
        title, caption = escape_markdown(table.title), escape_markdown(table.caption)
        blocks += [f"## {title}", _render_table(table.header, rows), caption]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _render_tool_grid(results: Results) -> list[str]:
    if not results.coverage:
        return ["## Tools by scenario", coverage.UNKNOWN_DESCRIPTION] if results.coverage is None else []
    columns = coverage.get_columns(results)
    header = [*map(Cell, ["Tool", "Status", *map(messages.format_scenario_title, columns), "Reason"])]
    rows = [
        [
            Cell(coverage.get_name(row)),
            Cell(coverage.get_group_label(row)),
            *(Cell(SYMBOLS[row.verdicts.get(scenario.number, "")]) for scenario in columns),
            Cell(row.reason),
        ]
        for row in coverage.get_sorted_rows(results)
    ]
    return ["## Tools by scenario", _render_table(header, rows), f"{format_legend()}."]


def _render_failure(results: Results, failure: Finding) -> Iterator[str]:
    check = failure.first
    yield f"### {escape_markdown(check.id)}{' (waived)' if check.waived else ''}"
    yield _render_list(
        [
            ("Severity", failure.severity or ""),
            ("Tools", format_names(failure.tool_names, 20)),
            ("Expected", check.expected.replace("`", "")),
            *(("Observed", observed) for observed in failure.observations),
            ("Revisions", ", ".join(failure.revisions)),
            ("Basis", messages.format_basis(check)),
            ("Remedy", check.remedy.replace("`", "")),
        ]
    )
    command = escape_control_characters(format_rerun_command(results, check))
    yield f"{_build_fence(command, 3)}sh\n{command}\n{_build_fence(command, 3)}"


def _format_groups(results: Results, verdict: Verdict) -> list[tuple[str, str]]:
    return [(heading, format_names(ids, 6)) for heading, ids in group_by_reason(results, verdict).items()]


def _render_section(title: str, pairs: Sequence[tuple[str, str]]) -> list[str]:
    return [f"## {title}", _render_list(pairs)] if pairs else []


def _render_list(pairs: Iterable[tuple[str, str]]) -> str:
    items = (f"- **{escape_markdown(label.rstrip('. '))}**: {escape_markdown(text)}" for label, text in pairs if text)
    return "\n".join(items)


def _render_table(header: Sequence[Cell], rows: Iterable[Sequence[Cell]]) -> str:
    lines = [[*map(_render_cell, header)], ["---"] * len(header), *([*map(_render_cell, row)] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _render_cell(cell: Cell) -> str:
    return f"{SYMBOLS[cell.state]} {escape_markdown(str(cell))}" if cell.state else escape_markdown(str(cell))
