"""Which of the target's tools were tested, as sentences and as a grid of tools by scenario."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from mcp_acceptance.model.results import Results, ScenarioResult, ToolCoverage, Verdict
from mcp_acceptance.model.verdicts import JUDGED
from mcp_acceptance.reports.findings import get_findings, get_profile_path
from mcp_acceptance.reports.text import format_count, format_line, format_names, format_tool_name

UNKNOWN_DESCRIPTION = (
    "These results do not record which tools were called: they are from version 0.1.0, or the tools could not be "
    "listed. The verdicts may cover only a few tools."
)
_STATUS_LABELS = {"unmapped": "Not in the profile", "untested": "No verdict", "excluded": "Excluded"}
FAILED_LABEL = "Failed"
_UNRESOLVED = "Not judged in every scenario"
_LIMITED = "Tested with limits"
_PASSED = "Tested, with no failure"
_GROUP_ORDER = (FAILED_LABEL, *_STATUS_LABELS.values(), _UNRESOLVED, _LIMITED, _PASSED)
# By status: the reason, the purpose of the command that addresses it, and that command.
_GAPS = {
    "unmapped": ("Not in the profile, so never called", "To add the missing tools", "init"),
    "untested": ("No check reached a verdict on", "To check the profile's entries", "doctor"),
}
_MAX_NAME_LENGTH = 60


def get_name(row: ToolCoverage) -> str:
    return format_tool_name(row.tool, row.action)


def format_row_names(rows: Iterable[ToolCoverage]) -> str:
    return format_names([format_line(get_name(row), _MAX_NAME_LENGTH) for row in rows], 3)


def select_rows(results: Results, status: str) -> list[ToolCoverage]:
    return [row for row in results.coverage or () if row.status == status]


def get_tested_ratio(results: Results) -> float | None:
    """From 0 to 1, or None if the coverage is unknown."""
    if results.coverage is None:
        return None
    return len(select_rows(results, "tested")) / len(results.coverage) if results.coverage else 1


def format_tested_count(results: Results) -> str:
    if results.target.subject == "host":
        return "Not applicable"
    rows = results.coverage
    return "Unknown" if rows is None else f"{len(select_rows(results, 'tested')):,} of {len(rows):,}"


def format_status_counts(results: Results) -> list[str]:
    """Such as ["2 not in the profile", "5 excluded"]."""
    counts: Counter[str] = Counter(row.status for row in results.coverage or ())
    words = {"excluded": "excluded", "unmapped": "not in the profile", "untested": "without a verdict"}
    return [f"{counts[status]:,} {word}" for status, word in words.items() if counts[status]]


def format_summary(results: Results) -> str:
    """Such as "48 of 53 tools tested, 5 excluded"."""
    if results.target.subject == "host":
        return "Judged as a host, with the suite's own tools"
    if not (rows := results.coverage):
        return "Tool coverage unknown" if rows is None else "The target lists no tools"
    noun = "tools and actions" if any(row.action for row in rows) else "tool" if len(rows) == 1 else "tools"
    return ", ".join([f"{format_tested_count(results)} {noun} tested", *format_status_counts(results)])


def format_scenario_count(results: Results, scenario: ScenarioResult) -> str:
    """How many tools `scenario` judged, or "" if it judged none."""
    count = sum(row.verdicts.get(scenario.number) in JUDGED for row in results.coverage or ())
    return format_count(count, "tool") if count else ""


def get_decision_reasons(results: Results) -> list[str]:
    """The tools that prevent `accepted`, as sentences."""
    # Results without provenance are from 0.1.0, whose decision did not depend on coverage.
    if results.coverage is None and results.provenance and not _is_partial(results):
        return ["The tools could not be listed in every revision, so some may be untested."]
    return [f"{_GAPS[status][0]}: {format_row_names(rows)}." for status, rows in _find_gaps(results).items()]


def get_next_commands(results: Results) -> list[tuple[str, str]]:
    """A purpose and a command for each of those sentences."""
    argument = shlex.quote(get_profile_path(results) or results.target.url)
    gaps = (_GAPS[status] for status in _find_gaps(results))
    return [(purpose, f"mcp-acceptance {command} {argument}") for _, purpose, command in gaps]


def _find_gaps(results: Results) -> dict[str, list[ToolCoverage]]:
    statuses = ["unmapped"] if _is_partial(results) else _GAPS
    return {status: rows for status in statuses if (rows := select_rows(results, status))}


def _is_partial(results: Results) -> bool:
    """A partial run leaves tools untested for a reason that the decision already gives."""
    return bool(results.selection or results.interrupted or results.target.outage)


def format_qualifications(results: Results) -> list[tuple[str, str]]:
    """A label and a line for each reason for an exclusion, then one for the tools whose tests had limits."""
    by_reason = defaultdict(list)
    for row in select_rows(results, "excluded"):
        by_reason[row.reason].append(row)
    groups = sorted(by_reason.items(), key=lambda group: -len(group[1]))
    lines = [("Excluded", f"{format_row_names(rows)}. {reason}") for reason, rows in groups]
    limited = [row for row in select_rows(results, "tested") if row.reason]
    return lines + ([(_LIMITED, format_row_names(limited))] if limited else [])


def get_group_label(row: ToolCoverage) -> str:
    verdicts = set(row.verdicts.values())
    if Verdict.FAIL in verdicts:
        return FAILED_LABEL
    if row.status != "tested":
        return _STATUS_LABELS[row.status]
    if verdicts - {*JUDGED, Verdict.NOT_APPLICABLE}:
        return _UNRESOLVED
    return _LIMITED if row.reason else _PASSED


def group_rows(results: Results) -> dict[str, list[ToolCoverage]]:
    """The rows by label: those that need attention first, and by name within a group."""
    groups: dict[str, list[ToolCoverage]] = {label: [] for label in _GROUP_ORDER}
    for row in sorted(results.coverage or (), key=get_name):
        groups[get_group_label(row)].append(row)
    return {label: rows for label, rows in groups.items() if rows}


def get_sorted_rows(results: Results) -> list[ToolCoverage]:
    return [row for rows in group_rows(results).values() for row in rows]


def get_columns(results: Results) -> Sequence[ScenarioResult]:
    """The scenarios that have a verdict for some tool."""
    numbers = {number for row in results.coverage or () for number in row.verdicts}
    return [scenario for scenario in results.scenarios if scenario.number in numbers]


def get_column_name(scenario: ScenarioResult) -> str:
    """The prefix of its check ids, which is shorter than its name."""
    return scenario.checks[0].id.partition(".")[0] if scenario.checks else scenario.name


def get_failure_anchors(results: Results) -> dict[tuple[str, int], str]:
    """The anchor of the most severe failure, by tool name and scenario number."""
    failures = reversed(get_findings(results, Verdict.FAIL))
    return {(name, failure.scenario.number): failure.anchor for failure in failures for name in failure.tool_names}
