"""Applies waivers, and derives the decision and its exceptions from the scenarios."""

from collections.abc import Container, Iterable, Mapping
from datetime import date

from mcp_acceptance.model.errors import EXIT_INCOMPLETE
from mcp_acceptance.model.results import CheckResult, Decision, DecisionException, ScenarioResult, Verdict, WaiverStatus
from mcp_acceptance.model.verdicts import UNKNOWN, get_scenario_decision

EXIT_STATUS = {Decision.ACCEPTED: 0, Decision.REJECTED: 1, Decision.INCOMPLETE: EXIT_INCOMPLETE}


def apply_waiver(check_id: str, reason: str, expires: date, checks: Iterable[CheckResult], today: date) -> WaiverStatus:
    """Set `waived` on the results that the waiver covers, and return its state."""
    matching = [check for check in checks if check.id == check_id]
    status = WaiverStatus(check=check_id, reason=reason, expires=expires, state="stale")
    covered = [
        check for check in matching if check.verdict is Verdict.FAIL or (check.verdict in UNKNOWN and not check.core)
    ]
    if expires < today:
        status.state = "expired"
    elif not matching:
        status.state = "unused"
    elif covered:
        status.state = "applied"
        for check in covered:
            check.waived = True
    elif any(check.verdict in UNKNOWN for check in matching):
        status.state = "refused"
    return status


def compute_decision(scenarios: Iterable[ScenarioResult], optional_scenarios: Container[int] = ()) -> Decision:
    """The worst decision of any scenario. A scenario in `optional_scenarios` may be unsupported."""
    decisions = {get_scenario_decision(scenario, optional_scenarios) for scenario in scenarios}
    return next((worst for worst in (Decision.REJECTED, Decision.INCOMPLETE) if worst in decisions), Decision.ACCEPTED)


def find_exceptions(
    scenarios: Iterable[ScenarioResult], waivers: Iterable[WaiverStatus], declarations: Mapping[int, str] = frozendict()
) -> list[DecisionException]:
    """The results that do not count towards the decision, with one entry for all revisions of a check."""
    reasons = {w.check: f"{w.reason} (until {w.expires})" for w in waivers if w.state == "applied"}
    entries: dict[tuple[str, int, str | None], DecisionException] = {}
    for scenario in scenarios:
        if detail := declarations.get(number := scenario.number):
            entries["declared", number, None] = DecisionException(kind="declared", scenario=number, detail=detail)
        for check in scenario.checks:
            entry = DecisionException(kind="untested", scenario=scenario.number, check=check.id, detail=check.observed)
            if check.waived:
                entry.kind, entry.detail = "waived", reasons[check.id]
            elif check.verdict is Verdict.UNSUPPORTED:
                entry.kind = "not_offered"
                if scenario.verdict is Verdict.UNSUPPORTED:
                    entry.check, entry.detail = None, f"The target does not offer: {scenario.name}."
            elif check.verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE) and not scenario.required:
                entry.kind = "not_required"
            elif check.verdict is not Verdict.UNTESTED:
                continue
            entries.setdefault((entry.kind, entry.scenario, entry.check), entry)
    return list(entries.values())
