"""What changed between two runs, and which of the changes are regressions."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from mcp_acceptance.model.results import CheckResult, Results, Verdict
from mcp_acceptance.model.verdicts import JUDGED, UNKNOWN
from mcp_acceptance.reports import coverage
from mcp_acceptance.reports.findings import get_tool_names
from mcp_acceptance.reports.text import format_names

PASSED = (Verdict.PASS, Verdict.WARN)

# Revocation latency varies between runs, so smaller increases are noise.
_SLOWER_FACTOR = 1.25
_SLOWER_SECONDS = 1.0


class ChangeKind(StrEnum):
    OUTAGE = "Outage"
    NEW_FAILURE = "New failure"
    LOST_COVERAGE = "Lost coverage"
    SLOWER_REVOCATION = "Slower revocation"
    SCHEMA = "Schema change"
    POLICY = "Policy change"
    FAILURE_NOT_RETESTED = "Failure not retested"
    NEW_WARNING = "New warning"
    NO_LONGER_APPLIES = "No longer applies"
    ADDED = "New check"
    NEW_EXCLUSION = "New exclusion"
    FIXED = "Fixed"
    GAINED_COVERAGE = "Gained coverage"
    NEWLY_TESTED = "Newly tested"
    NEW_TARGET = "New target"


@dataclass
class Change:
    kind: ChangeKind
    subject: str
    """A check's id, a tool's name or a policy key."""
    detail: str
    revisions: list[str] = field(default_factory=list)
    is_regression: bool = False


def find_changes(old: Results, new: Results) -> list[Change]:
    """Every change, most severe first, with one entry for all revisions."""
    changes = [*_find_verdict_changes(old, new), *_find_schema_changes(old, new), *_find_slower_revocation(old, new)]
    changes += _find_coverage_changes(old, new)
    for key in find_policy_differences([old, new]):
        changes.append(Change(ChangeKind.POLICY, key, f"Was {old.policy.get(key)}, now {new.policy.get(key)}."))
    merged: dict[tuple[ChangeKind, str], Change] = {}
    for change in changes:
        first = merged.setdefault((change.kind, change.subject), change)
        if first is not change:
            first.revisions += change.revisions
    order = list(ChangeKind)
    return sorted(merged.values(), key=lambda change: order.index(change.kind))


def find_changes_by_target(old: Mapping[str, Results], new: Mapping[str, Results]) -> dict[str, list[Change]]:
    """By the name of each target's report directory."""
    changes = {name: [Change(ChangeKind.NEW_TARGET, name, f"It is {run.decision}.")] for name, run in new.items()}
    for name, before in old.items():
        missing = Change(
            ChangeKind.LOST_COVERAGE, name, "The new run has no results for this target.", is_regression=True
        )
        changes[name] = find_changes(before, new[name]) if name in new else [missing]
    return changes


def find_policy_differences(runs: Sequence[Results]) -> list[str]:
    """The policy keys on which the runs disagree."""
    keys = dict.fromkeys(key for run in runs for key in run.policy)
    return [key for key in keys if any(run.policy.get(key) != runs[0].policy.get(key) for run in runs)]


def _find_verdict_changes(old: Results, new: Results) -> Iterator[Change]:
    before = {(check.id, check.revision): check for check in old.checks}
    after = {(check.id, check.revision): check for check in new.checks}
    added = set(new.known_checks) - set(old.known_checks) if old.known_checks else set()
    lost_to_outage = set()
    for check_id, revision in before | after:
        previous, current = before.get((check_id, revision)), after.get((check_id, revision))
        revisions, verdicts = [revision] if revision else [], (_get_verdict(previous), _get_verdict(current))
        kind = ChangeKind.ADDED if check_id in added else _classify_change(*verdicts)
        is_unreachable = new.target.outage and (current is None or current.verdict is Verdict.INCONCLUSIVE)
        if kind is ChangeKind.LOST_COVERAGE and is_unreachable:
            lost_to_outage.add(check_id)
        elif kind:
            is_regression = kind in (ChangeKind.NEW_FAILURE, ChangeKind.LOST_COVERAGE)
            yield Change(kind, check_id, _describe_change(previous, current), revisions, is_regression)
        elif names := _find_newly_failing_tools(previous, current):
            detail = f"Failed before, and now also on: {format_names(names)}."
            yield Change(ChangeKind.NEW_FAILURE, check_id, detail, revisions, is_regression=True)
    if new.target.outage and (lost_to_outage or not old.target.outage):
        lost = f" Checks that passed before and could not be judged: {len(lost_to_outage)}." if lost_to_outage else ""
        yield Change(ChangeKind.OUTAGE, new.target.name, new.target.outage + lost, is_regression=bool(lost_to_outage))


def _find_newly_failing_tools(previous: CheckResult | None, current: CheckResult | None) -> list[str]:
    """Of a check that failed in both runs. Empty if `previous` names no operations, as in the results of 0.1.0."""
    if not (previous and current and previous.operations and previous.verdict is current.verdict is Verdict.FAIL):
        return []
    failed_before = get_tool_names(previous)
    return [name for name in get_tool_names(current) if name not in failed_before]


def _get_verdict(check: CheckResult | None) -> Verdict | None:
    return check.verdict if check else None


def _classify_change(previous: Verdict | None, current: Verdict | None) -> ChangeKind | None:
    if previous is current:
        return None
    if current is Verdict.FAIL:
        return ChangeKind.NEW_FAILURE
    if previous in JUDGED and current is Verdict.NOT_APPLICABLE:
        return ChangeKind.NO_LONGER_APPLIES
    if previous is Verdict.FAIL:
        return ChangeKind.FIXED if current in PASSED else ChangeKind.FAILURE_NOT_RETESTED
    if previous in PASSED and (current is None or current in UNKNOWN):
        return ChangeKind.LOST_COVERAGE
    if current is Verdict.WARN:
        return ChangeKind.NEW_WARNING
    if current is Verdict.PASS:
        return ChangeKind.FIXED if previous is Verdict.WARN else ChangeKind.GAINED_COVERAGE
    return None


def _describe_change(previous: CheckResult | None, current: CheckResult | None) -> str:
    transition = f"Was {_get_verdict(previous) or 'absent'}, now {_get_verdict(current) or 'absent'}"
    if current is None or current.verdict is Verdict.PASS:
        return f"{transition}."
    return f"{transition}{' (waived)' if current.waived else ''}: {current.observed}"


def _find_coverage_changes(old: Results, new: Results) -> Iterator[Change]:
    """An outage is one change, so the tools that it left untested are omitted."""
    if new.coverage is None:
        if coverage.select_rows(old, "tested") and not new.target.outage:
            detail = f"Was {coverage.format_summary(old)}; now unknown."
            yield Change(ChangeKind.LOST_COVERAGE, "every tool", detail, is_regression=True)
        return
    before = {coverage.get_name(row): row.status for row in old.coverage or ()}
    after = {coverage.get_name(row): row for row in new.coverage}
    # Results without coverage still name the tools that were listed, unless the listing failed.
    old_tools = {name for tools in old.target.tools.values() for name in tools}
    for name, row in after.items():
        previous = before.get(name, "absent")
        if previous == row.status or (old.coverage is None and (row.tool in old_tools or not old_tools)):
            continue
        subject, detail = f"tool {name}", f"Was {previous}, now {row.status}{': ' + row.reason if row.reason else '.'}"
        if row.status == "tested":
            yield Change(ChangeKind.NEWLY_TESTED, name, detail)
        elif row.status == "excluded" and previous != "tested":
            yield Change(ChangeKind.NEW_EXCLUSION, name, detail)
        elif previous not in ("unmapped", "untested") and not (new.target.outage and row.status == "untested"):
            yield Change(ChangeKind.LOST_COVERAGE, subject, detail, is_regression=True)
    for name, status in before.items():
        if status == "tested" and name not in after and not new.target.outage:
            yield Change(ChangeKind.LOST_COVERAGE, f"tool {name}", "Was tested, now not listed.", is_regression=True)


def _find_schema_changes(old: Results, new: Results) -> Iterator[Change]:
    for revision, after in new.target.tools.items():
        before = old.target.tools.get(revision, after)
        for name in before | after:
            if before.get(name) != after.get(name):
                state = "is new" if name not in before else "has a new definition" if name in after else "was removed"
                yield Change(ChangeKind.SCHEMA, name, f"The tool {state}.", [revision])


def _find_slower_revocation(old: Results, new: Results) -> Iterator[Change]:
    before, after = old.measurements.revocation, new.measurements.revocation
    if before is None or after is None or before.seconds is None or after.seconds is None:
        return
    # Polling only shows that the old token stopped working between its last success and the next probe.
    upper_bound = min((p.at for p in before.probes if p.at > before.seconds and not p.served), default=before.seconds)
    if after.seconds > max(upper_bound * _SLOWER_FACTOR, upper_bound + _SLOWER_SECONDS):
        detail = f"Was {before.seconds:.1f} s, now {after.seconds:.1f} s; the policy allows {after.limit:g} s."
        yield Change(ChangeKind.SLOWER_REVOCATION, "revocation.window", detail)
