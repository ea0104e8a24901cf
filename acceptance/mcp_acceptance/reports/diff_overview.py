"""The changes between two runs, as a page."""

from collections.abc import Mapping, Sequence

from mcp_acceptance.model.results import Results, Verdict
from mcp_acceptance.reports import coverage
from mcp_acceptance.reports.changes import Change, ChangeKind
from mcp_acceptance.reports.overview import Cell, Overview, Row, Table
from mcp_acceptance.reports.text import format_count, format_names, format_timestamp


def build_diff(old: Results, new: Results, changes: Sequence[Change]) -> Overview:
    count = sum(change.is_regression for change in changes)
    outcome = format_count(count, "regression") if count else "No regression" if changes else "No change"
    summary = (
        f"{outcome}. It was {old.decision} at {format_timestamp(old.started)} "
        f"and is {new.decision} at {format_timestamp(new.started)}."
    )
    before, after = coverage.format_summary(old), coverage.format_summary(new)
    summary += f" {after}." if before == after else f" Before: {before}. Now: {after}."
    notices = []
    if old.target.name != new.target.name:
        notices.append(f"The old run is of a target with another name: {old.target.name}.")
    if new.started.timestamp() < old.started.timestamp():
        notices.append("The new run started before the old one. Are they in the right order?")
    if new.interrupted or new.selection:
        notices.append(f"The new run was partial ({new.selection or 'interrupted'}).")
    return Overview("Changes", new.target.name, summary, _build_tables(changes), notices)


def build_multi_target_diff(by_target: Mapping[str, Sequence[Change]]) -> Overview:
    regressed = [name for name, changes in by_target.items() if any(change.is_regression for change in changes)]
    rows = [[Cell(name), summarize_changes(changes)] for name, changes in by_target.items()]
    tables = [Table("Targets", [Cell("Target"), Cell("Since the old run")], rows)]
    for name in regressed:
        tables += _build_tables([change for change in by_target[name] if change.is_regression], f"{name}: ")
    summary = f"Regressed: {format_names(regressed)}." if regressed else "No regression."
    return Overview("Changes", format_count(len(by_target), "target"), summary, tables)


def _build_tables(changes: Sequence[Change], prefix: str = "") -> list[Table]:
    tables = []
    for kind in ChangeKind:
        if group := [change for change in changes if change.kind is kind]:
            title = f"{kind} (regression)" if group[0].is_regression else kind
            tables.append(Table(prefix + title, [Cell("Subject"), Cell("Change")], _build_rows(kind, group)))
    return tables


def _build_rows(kind: ChangeKind, changes: Sequence[Change]) -> list[Row]:
    names = format_names([change.subject for change in changes])
    if kind is ChangeKind.GAINED_COVERAGE:
        return [[Cell(format_count(len(changes), "check")), Cell(f"Now passing: {names}.")]]
    if kind is ChangeKind.NEWLY_TESTED:
        return [[Cell(format_count(len(changes), "tool")), Cell(f"Now tested: {names}.")]]
    return [[Cell(change.subject), Cell(change.detail, ", ".join(change.revisions))] for change in changes]


def summarize_changes(changes: Sequence[Change]) -> Cell:
    """Such as "Regression" over "New failure: isolation.search. Fixed: audit.no-echo."."""
    parts = []
    for kind in dict.fromkeys(change.kind for change in changes):
        group = [change for change in changes if change.kind is kind]
        subjects = format_names([change.subject for change in group], 2)
        parts.append(f"{kind}: {group[0].detail.rstrip('.') if kind is ChangeKind.OUTAGE else subjects}.")
    if any(change.is_regression for change in changes):
        return Cell("Regression", " ".join(parts), Verdict.FAIL)
    return Cell("No regression" if changes else "No change", " ".join(parts))
