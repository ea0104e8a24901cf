"""Groups a run's check results for the reports."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from mcp_acceptance.model.results import CheckResult, Results, ScenarioResult, Severity, Verdict
from mcp_acceptance.reports.text import deduplicate, format_tool_name


@dataclass
class Finding:
    """One check with one verdict, in every revision where it had that verdict."""

    scenario: ScenarioResult
    checks: list[CheckResult] = field(default_factory=list)

    @property
    def first(self) -> CheckResult:
        return self.checks[0]

    @property
    def revisions(self) -> list[str]:
        return [check.revision for check in self.checks if check.revision]

    @property
    def observations(self) -> list[str]:
        """What was observed: once if the revisions agree, else once for each."""
        if len({check.observed for check in self.checks}) == 1:
            return [self.first.observed]
        return [f"{check.revision}: {check.observed}" for check in self.checks]

    @property
    def severity(self) -> Severity | None:
        """A check's severity is that of its failure, so a warning is low. No other verdict has a severity."""
        severities = {Verdict.FAIL: self.first.severity, Verdict.WARN: self.first.severity and Severity.LOW}
        return severities.get(self.first.verdict)

    @property
    def tool_names(self) -> list[str]:
        """The tools that had this finding's verdict."""
        return deduplicate(name for check in self.checks for name in get_tool_names(check))

    @property
    def anchor(self) -> str:
        return f"{self.first.id}-{self.first.verdict}"


def get_tool_names(check: CheckResult) -> list[str]:
    """The tools whose verdict is that of `check`."""
    operations = (operation for operation in check.operations if operation.verdict is check.verdict)
    return deduplicate(format_tool_name(result.tool, result.action) for result in operations if result.tool)


def sort_by_severity(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: [*Severity, None].index(finding.severity))


def get_scenario_findings(scenario: ScenarioResult) -> list[Finding]:
    merged: dict[tuple[str, Verdict], Finding] = {}
    for check in scenario.checks:
        merged.setdefault((check.id, check.verdict), Finding(scenario)).checks.append(check)
    return list(merged.values())


def get_findings(results: Results, *verdicts: Verdict) -> list[Finding]:
    """The findings with these verdicts, in the order of the verdicts, then of severity, then of the scenarios."""
    findings = sort_by_severity(found for scenario in results.scenarios for found in get_scenario_findings(scenario))
    return [finding for verdict in verdicts for finding in findings if finding.first.verdict is verdict]


def group_by_reason(results: Results, verdict: Verdict) -> dict[str, list[str]]:
    """The ids of the checks with `verdict`, by observation, largest group first. Omits those that lack keys."""
    checks = (check for check in results.checks if check.verdict is verdict and not has_missing_keys(check))
    return _group_ids((check.observed, check.id) for check in checks)


def group_by_missing_keys(results: Results) -> dict[str, list[str]]:
    """The ids of the untested checks that lack profile keys, by those keys."""
    return _group_ids((", ".join(sorted(check.needs)), check.id) for check in results.checks if has_missing_keys(check))


def has_missing_keys(check: CheckResult) -> bool:
    return check.verdict is Verdict.UNTESTED and bool(check.needs)


def _group_ids(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for heading, check_id in dict.fromkeys(pairs):
        groups[heading].append(check_id)
    return dict(sorted(groups.items(), key=lambda group: -len(group[1])))


def get_profile_path(results: Results) -> str | None:
    options = dict(argument.partition("=")[::2] for argument in results.arguments)
    return options.get("--profile") or results.profile


def format_rerun_command(results: Results, check: CheckResult) -> str:
    revision = [f"--revision={check.revision}"] if check.revision else []
    return shlex.join(["pytest", *results.arguments, "-k", check.id, *revision])
