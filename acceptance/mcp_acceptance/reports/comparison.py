"""Several vendors side by side."""

from collections import Counter
from collections.abc import Sequence

from mcp_acceptance.model.results import Decision, Results, Verdict
from mcp_acceptance.model.verdicts import UNKNOWN
from mcp_acceptance.reports import coverage, messages, operations
from mcp_acceptance.reports.changes import find_policy_differences
from mcp_acceptance.reports.findings import get_findings, sort_by_severity
from mcp_acceptance.reports.metrics import Metric, format_policy_value, get_metrics
from mcp_acceptance.reports.overview import NOT_RUN, Cell, Overview, Row, Table, build_decision_cell, build_rows
from mcp_acceptance.reports.text import deduplicate, format_count, format_names, format_seconds, format_timestamp

FILE_NAME = "comparison.html"
_NOT_MEASURED = Cell("Not measured")
_RANKING_CAPTION = (
    "Ordered by the scenarios that passed or do not apply, then by those that failed or are not offered, "
    "so leaving a scenario untested never improves the rank."
)


def build_comparison(runs: Sequence[Results]) -> Overview:
    ranked = sorted(runs, key=get_rank_key, reverse=True)
    names = Counter(run.target.name for run in ranked)
    vendors = [Cell(run.target.name, run.target.url if names[run.target.name] > 1 else "") for run in ranked]
    caption = f"{_RANKING_CAPTION} {messages.describe_halves(ranked)}".strip()
    tables = [
        Table("Decisions and scenarios", [Cell("Scenario"), *vendors], _build_verdict_rows(ranked), caption),
        Table("Tools that were not tested", [Cell("Candidate"), Cell("Tools")], _build_untested_rows(ranked)),
        Table("Measurements", [Cell("Metric"), *vendors], _build_metric_rows(ranked), "Lower is better."),
        Table(operations.TITLE, [Cell("Metric"), *vendors], _build_operation_rows(ranked)),
        Table("Failed checks", [Cell("Check"), *vendors], _build_failure_rows(ranked)),
        Table("Where the policies differ", [Cell("Policy"), *vendors], _build_policy_rows(ranked)),
        Table("The runs", [Cell("Run"), *vendors], _build_metadata_rows(ranked), messages.REVISION_DESCRIPTION),
    ]
    accepted = [run.target.name for run in ranked if run.decision is Decision.ACCEPTED]
    summary = f"Accepted: {format_names(accepted)}." if accepted else "None is accepted."
    title = f"{format_count(len(ranked), 'candidate')} compared"
    return Overview("Vendor comparison", title, summary, tables, _build_notices(ranked))


def get_rank_key(run: Results) -> tuple[float, ...]:
    verdicts = Counter(scenario.verdict for scenario in run.scenarios)
    passed_count = verdicts[Verdict.PASS] + verdicts[Verdict.NOT_APPLICABLE]
    conclusive_count = passed_count + verdicts[Verdict.FAIL] + verdicts[Verdict.UNSUPPORTED]
    passed_checks = {check.id for check in run.checks if check.verdict is Verdict.PASS}
    is_accepted, tested_ratio = run.decision is Decision.ACCEPTED, coverage.get_tested_ratio(run) or 0
    return passed_count, conclusive_count, is_accepted, tested_ratio, verdicts[Verdict.PASS], len(passed_checks)


def build_coverage_cell(run: Results) -> Cell:
    note = ", ".join(coverage.format_status_counts(run))
    return Cell(coverage.format_tested_count(run), note, bar_length=coverage.get_tested_ratio(run))


def _build_untested_rows(runs: Sequence[Results]) -> list[Row]:
    rows = []
    for run in runs:
        gaps = [row for row in run.coverage or () if row.status in ("unmapped", "untested")]
        pairs = [("Neither tested nor excluded", coverage.format_row_names(gaps))] if gaps else []
        rows += [[Cell(run.target.name), Cell(": ".join(pair))] for pair in pairs + coverage.format_qualifications(run)]
    return rows


def _build_verdict_rows(runs: Sequence[Results]) -> list[Row]:
    labels = ["Decision", "Tools tested", *messages.get_scenario_titles(runs)]
    return build_rows(labels, [_build_verdict_column(run) for run in runs])


def _build_verdict_column(run: Results) -> dict[str, Cell]:
    column = {"Decision": build_decision_cell(run), "Tools tested": build_coverage_cell(run)}
    for scenario in run.scenarios:
        notes = filter(None, [coverage.format_scenario_count(run, scenario), *messages.get_scenario_notes(scenario)])
        column[messages.format_scenario_title(scenario)] = Cell.from_state(scenario.verdict, ", ".join(notes))
    return column


def _build_metric_rows(runs: Sequence[Results]) -> list[Row]:
    columns = [{metric.label: metric for metric in get_metrics(run.measurements)} for run in runs]
    rows = []
    for label in deduplicate(label for column in columns for label in column):
        max_seconds = max(column[label].seconds for column in columns if label in column)
        rows.append([Cell(label), *(build_metric_cell(column.get(label), max_seconds) for column in columns)])
    return rows


def build_metric_cell(metric: Metric | None, max_seconds: float) -> Cell:
    if metric is None:
        return _NOT_MEASURED
    bar_length = metric.seconds / max_seconds if max_seconds > 0 else 0
    return Cell(format_seconds(metric.seconds), metric.limit_note, bar_length=bar_length)


def _build_operation_rows(runs: Sequence[Results]) -> list[Row]:
    columns = [{row.label: Cell(row.value, row.basis) for row in operations.get_rows(run)} for run in runs]
    labels = deduplicate(label for column in sorted(columns, key=len, reverse=True) for label in column)
    return build_rows(labels, columns, _NOT_MEASURED)


def _build_failure_rows(runs: Sequence[Results]) -> list[Row]:
    worst_last = list(reversed(messages.VERDICT_LABELS))
    columns = [
        {
            check.id: Cell.from_state(check.verdict, "waived" if check.waived else "")
            for check in sorted(run.checks, key=lambda check: worst_last.index(check.verdict))
        }
        for run in runs
    ]
    failures = sort_by_severity(failure for run in runs for failure in get_findings(run, Verdict.FAIL))
    severities = {failure.first.id: failure.severity for failure in reversed(failures)}
    return [
        [Cell(check, severities[check] or ""), *(column.get(check, NOT_RUN) for column in columns)]
        for check in deduplicate(failure.first.id for failure in failures)
    ]


def _build_policy_rows(runs: Sequence[Results]) -> list[Row]:
    keys = find_policy_differences(runs)
    return [[Cell(key), *(Cell(format_policy_value(key, run.policy.get(key))) for run in runs)] for key in keys]


def _build_metadata_rows(runs: Sequence[Results]) -> list[Row]:
    columns = [{label: Cell(value) for label, value in messages.get_run_metadata(run)} for run in runs]
    return build_rows(("Endpoint", "Server", "Revisions", "Started", "Run by", "Suite"), columns, Cell(""))


def _describe_unequal_testing(run: Results, lower_ranked: Sequence[Results]) -> str:
    """A warning if `run` ranks above a candidate that failed tests to which `run` had no equivalent, else ""."""
    ratio = coverage.get_tested_ratio(run)
    resolved_ids = {check.id for check in run.checks if check.verdict not in UNKNOWN}
    failed_ids = {check.id for check in run.checks if check.verdict is Verdict.FAIL}
    names, unresolved_ids, better_covered = [], [], []
    for other in lower_ranked:
        failures = deduplicate(c.id for c in other.checks if c.verdict is Verdict.FAIL and c.id not in failed_ids)
        unresolved = [check_id for check_id in failures if check_id not in resolved_ids]
        unresolved_ids += unresolved
        has_more_coverage = bool(failures) and (coverage.get_tested_ratio(other) or 0) > (ratio or 0)
        better_covered += [other] if has_more_coverage else []
        names += [other.target.name] if unresolved or has_more_coverage else []
    if not names:
        return ""
    sentences = [f"{run.target.name} ranks above {format_names(names)}, whose failures come from more thorough tests."]
    if better_covered:
        counts = [
            f"{other.target.name} {coverage.format_tested_count(other).lower()}" for other in (run, *better_covered)
        ]
        sentences.append(f"Tools tested: {format_names(counts)}.")
    if unresolved_ids:
        sentences.append(f"{run.target.name} has no verdict on {format_names(deduplicate(unresolved_ids))}.")
    return " ".join(sentences)


def _build_notices(runs: Sequence[Results]) -> list[str]:
    """`runs` is in rank order."""
    notices = [*filter(None, (_describe_unequal_testing(run, runs[index:]) for index, run in enumerate(runs, 1)))]
    if keys := find_policy_differences(runs):
        notices.append(
            f"These runs used different policies ({format_names(keys)}), so they are not directly comparable."
        )
    if len(versions := deduplicate(run.suite_version for run in runs)) > 1:
        notices.append(f"These runs were made by different versions of the suite ({format_names(versions)}).")
    if len({tuple(messages.get_scenario_titles([run])) for run in runs}) > 1:
        notices.append("These runs have different sections of company checks.")
    if len({run.target.subject == "host" for run in runs}) > 1:
        notices.append("These runs include both agent hosts and servers, which have different checks.")
    for run in runs:
        if run.target.outage:
            notices.append(f"{run.target.name}, {format_timestamp(run.started)}. {messages.format_outage(run)}")
        elif run.interrupted or run.selection:
            notices.append(f"The run of {run.target.name} was partial ({run.selection or 'interrupted'}).")
    return notices
