"""The history of one target over several runs."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from mcp_acceptance.model.results import Decision, Results, Verdict
from mcp_acceptance.model.verdicts import JUDGED
from mcp_acceptance.reports import changes, messages
from mcp_acceptance.reports.comparison import build_coverage_cell, build_metric_cell
from mcp_acceptance.reports.diff_overview import summarize_changes
from mcp_acceptance.reports.metrics import REVOCATION_LABEL, get_metrics
from mcp_acceptance.reports.overview import (
    NOT_RUN,
    Cell,
    Overview,
    Row,
    Table,
    build_rows,
    build_scenario_cells,
    format_legend,
)
from mcp_acceptance.reports.text import deduplicate, format_count, format_names, format_timestamp

_MAX_GRID_COLUMNS = 30

Series = tuple[Verdict | None, ...]


def build_history(unsorted_runs: Sequence[Results]) -> Overview:
    runs = sorted(unsorted_runs, key=lambda run: run.started.timestamp())
    recent = runs[::-1][:_MAX_GRID_COLUMNS]  # Newest first, since a narrow screen cuts off the right.
    is_daily = len({run.started.date() for run in recent}) == len(recent)
    dates = [Cell(f"{run.started.day}", f"{run.started:{'%b' if is_daily else '%b %H:%M'}}") for run in recent]
    scenario_caption = f"The last {len(recent)} runs, newest first: {format_legend()}."
    changed_checks = _find_changed_checks(runs)
    check_rows = [
        [Cell(check, _format_check_note(series, revisions)), *_build_verdict_cells(series[::-1][: len(recent)])]
        for (check, series), revisions in changed_checks.items()
    ]
    flip_caption = "A check flips when it goes from passing to failing or back. Flips are counted over all the runs."
    columns = [{"Decision": Cell.from_state(run.decision), **build_scenario_cells(run)} for run in recent]
    scenario_rows = build_rows(["Decision", *messages.get_scenario_titles(recent)], columns)
    run_headings = ("Run", "Decision", "Since the run before", "Tools tested", REVOCATION_LABEL)
    tables = [
        Table("Scenarios", [Cell("Scenario"), *dates], scenario_rows, scenario_caption, "Runs"),
        Table("Checks that failed or changed", [Cell("Check"), *dates], check_rows, flip_caption, "Runs"),
        Table("Run by run", [*map(Cell, run_headings)], _build_run_rows(runs)),
    ]
    accepted = sum(run.decision is Decision.ACCEPTED for run in runs)
    summary = (
        f"Now {runs[-1].decision}. Accepted in {accepted} of {len(runs)} runs "
        f"from {format_timestamp(runs[0].started)} to {format_timestamp(runs[-1].started)}."
    )
    notices = []
    if flipping := deduplicate(check for check, series in changed_checks if _count_flips(series) > 1):
        notices.append(f"Flipped more than once: {format_names(flipping)}.")
    if keys := changes.find_policy_differences(runs):
        notices.append(f"These runs used different policies ({format_names(keys)}).")
    if len(urls := deduplicate(run.target.url for run in runs)) > 1:
        notices.append(f"These runs had {len(urls)} different URLs. If they are different targets, use --compare.")
    return Overview("History", runs[-1].target.name, summary, tables, notices)


def _build_verdict_cells(series: Sequence[Verdict | None]) -> list[Cell]:
    return [Cell.from_state(verdict) if verdict else NOT_RUN for verdict in series]


def _find_changed_checks(runs: Sequence[Results]) -> dict[tuple[str, Series], list[str]]:
    """The revisions by check id and verdict series, most flips first. A change during an outage is ignored."""
    columns = [{(check.id, check.revision): check.verdict for check in run.checks} for run in runs]
    reached = [column for run, column in zip(runs, columns, strict=True) if not run.target.outage]
    revisions = defaultdict(list)
    for key in dict.fromkeys(key for column in columns for key in column):
        series = tuple(column.get(key) for column in columns)
        if Verdict.FAIL in series or len({column[key] for column in reached if key in column}) > 1:
            revisions[key[0], series].append(key[1] or "no revision")
    return dict(sorted(revisions.items(), key=lambda item: -_count_flips(item[0][1])))


def _count_flips(series: Series) -> int:
    failing = [verdict is Verdict.FAIL for verdict in series if verdict in JUDGED]
    return sum(before != after for before, after in pairwise(failing))


def _format_check_note(series: Series, revisions: Sequence[str]) -> str:
    flips = _count_flips(series)
    return (f"{format_count(flips, 'flip')} · " if flips else "") + ", ".join(revisions)


def _build_run_rows(runs: Sequence[Results]) -> list[Row]:
    """Newest first. Each run is compared with the last one that had its selection and reached the target."""
    metrics = [next((m for m in get_metrics(run.measurements) if m.label == REVOCATION_LABEL), None) for run in runs]
    max_seconds = max((max(metric.seconds, metric.limit or 0) for metric in metrics if metric), default=0)
    rows = []
    latest: dict[str | None, Results] = {}
    for run, metric in zip(runs, metrics, strict=True):
        previous = latest.get(run.selection)
        first = Cell("First run" if not latest else "First with this selection" if run.selection else "First full run")
        summary = summarize_changes(changes.find_changes(previous, run)) if previous else first
        note = ", ".join(filter(None, [run.target.outage and "outage", run.selection]))
        measurements = [build_coverage_cell(run), build_metric_cell(metric, max_seconds)]
        rows.append([Cell(format_timestamp(run.started)), Cell.from_state(run.decision, note), summary, *measurements])
        if previous is None or not run.target.outage:
            latest[run.selection] = run
    return rows[::-1]
