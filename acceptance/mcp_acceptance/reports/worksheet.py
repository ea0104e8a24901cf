"""CSV: the evaluation worksheet, filled in."""

import csv
import io
import re
from collections.abc import Iterable

from mcp_acceptance.model.results import Results, ScenarioResult, Verdict
from mcp_acceptance.reports import coverage, messages, operations, owasp
from mcp_acceptance.reports.findings import get_scenario_findings, sort_by_severity
from mcp_acceptance.reports.metrics import get_metrics
from mcp_acceptance.reports.overview import Overview
from mcp_acceptance.reports.text import deduplicate, format_line, format_timestamp

# Where lists are separated by semicolons, a spreadsheet starts a new cell after each one.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])')
_MAX_CELL_LENGTH = 30_000


def render_report(results: Results) -> str:
    rows = [_build_row(results, scenario) for scenario in results.scenarios]
    return _render_rows([list(rows[0]), *(row.values() for row in rows)] if rows else [])


def render_coverage(results: Results) -> str:
    """A row for each tool. Every scenario has a column, so that the files of different runs line up."""
    titles = map(messages.format_scenario_title, results.scenarios)
    header = ["Tool", "Action", "Status", "Reason", "Profile keys", *titles]
    if results.coverage is None:
        return _render_rows([header, ["", "", "unknown", coverage.UNKNOWN_DESCRIPTION]])
    rows = (
        [
            *(row.tool, row.action or "", row.status, row.reason, ", ".join(row.profile_keys)),
            *(row.verdicts.get(scenario.number, "") for scenario in results.scenarios),
        ]
        for row in coverage.get_sorted_rows(results)
    )
    return _render_rows([header, *rows])


def render_overview(overview: Overview) -> str:
    """The tables one under another, each beneath its own headings."""
    rows = []
    for table in overview.tables:
        rows += [[str(cell) for cell in row] for row in (table.header, *table.rows)] + [[]]
    return _render_rows([*rows, *(["Note", notice] for notice in overview.notices)])


def _build_row(results: Results, scenario: ScenarioResult) -> dict[str, str]:
    reported_verdicts = (Verdict.FAIL, Verdict.WARN, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)
    findings = sort_by_severity(f for f in get_scenario_findings(scenario) if f.first.verdict in reported_verdicts)
    checks, metadata = [finding.first for finding in findings], dict(messages.get_run_metadata(results))
    metrics = [metric for metric in get_metrics(results.measurements) if metric.scenario == scenario.number]
    exceptions = [entry for entry in results.exceptions if entry.scenario == scenario.number]
    remedies = deduplicate(check.remedy for check in checks if check.verdict in (Verdict.FAIL, Verdict.WARN))
    tools = [(coverage.get_name(row), row) for row in results.coverage or ()]
    failed_tools = [name for name, row in tools if row.verdicts.get(scenario.number) is Verdict.FAIL]
    untested_tools = [f"{name} ({row.status}): {row.reason}" for name, row in tools if row.status != "tested"]
    return {
        "Number": "" if scenario.is_company_section else str(scenario.number),
        "Scenario": scenario.name,
        "Verdict": scenario.verdict,
        "Required": "yes" if scenario.required else "no",
        "Half judged": messages.format_halves(scenario),
        "Checks": messages.format_verdict_counts(scenario),
        "Pass criterion": messages.get_criterion(results, scenario),
        "Findings": " | ".join(f"{check.id} ({check.verdict}): {check.observed}" for check in checks),
        "Remedies": " ".join(remedies),
        "Measured": " | ".join(f"{metric.label}: {metric.value}" for metric in metrics),
        "Needs": ", ".join(deduplicate(key for check in scenario.checks for key in check.needs)),
        "Waived": " | ".join(f"{entry.check}: {entry.detail}" for entry in exceptions if entry.kind == "waived"),
        "OWASP MCP Top 10": ", ".join(owasp.get_risk_ids(scenario.number)),
        "Target": results.target.name,
        "Decision": results.decision,
        "Started": format_timestamp(results.started),
        "Severity": (findings[0].severity or "") if findings else "",
        "Tools judged": coverage.format_scenario_count(results, scenario),
        "Tools that failed": ", ".join(failed_tools),
        "Tool coverage": coverage.format_summary(results),
        "Tools not tested": " | ".join(untested_tools),
        **{label: metadata.get(label, "") for label in ("Run by", "Profile SHA-256")},
        **dict(operations.get_labelled_values(results)),
    }


def _render_rows(rows: Iterable[Iterable[str]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(
        [_FORMULA.sub(r"\1'", format_line(cell, _MAX_CELL_LENGTH)) for cell in row] for row in rows
    )
    return text.getvalue()
