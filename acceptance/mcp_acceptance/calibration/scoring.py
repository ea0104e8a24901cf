"""Says whether the suite was right on one build."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcp_acceptance.calibration.corpus import ALL_SCENARIOS, Build
from mcp_acceptance.model.results import CheckResult, Results, Verdict
from mcp_acceptance.protocol.session import STATELESS


@dataclass(frozen=True)
class Score:
    build: Build
    misses: list[str]
    false_alarms: list[str]
    """On a correct build, whatever kept it from passing. On a defective one, failures in unrelated scenarios."""


def score_build(build: Build, results: Results, *, has_faults: bool) -> Score:
    """With injected faults a check may be inconclusive, and nothing else may change."""
    if not build.check:
        false_alarms = _describe_checks(_find_false_alarms(build, results, has_faults=has_faults))
        # A gap in the coverage withholds `accepted` although every scenario passes.
        is_full_run = not (has_faults or results.selection) and {*build.passes} >= {*ALL_SCENARIOS}
        gaps = (row for row in results.coverage or () if is_full_run and row.status in ("unmapped", "untested"))
        false_alarms += [f"the tool {row.tool} is {row.status}: {row.reason}" for row in gaps]
        return Score(build, [], false_alarms)
    checks = [check for check in results.checks if check.id == build.check]
    in_era = [
        check for check in checks if build.era in (None, "stateless" if check.revision == STATELESS else "handshake")
    ]
    applicable = [check for check in in_era if check.verdict is not Verdict.NOT_APPLICABLE] or in_era
    allowed = {build.verdict, *([Verdict.INCONCLUSIVE, Verdict.UNTESTED] if has_faults else [])}
    misses = _describe_checks(check for check in applicable if check.verdict not in allowed)
    unrelated = (scenario for scenario in results.scenarios if scenario.number not in (build.scenario, *build.also))
    failures = (check for scenario in unrelated for check in scenario.checks if check.verdict is Verdict.FAIL)
    return Score(build, misses if applicable else [f"{build.check} did not run"], _describe_checks(failures))


def _find_false_alarms(build: Build, results: Results, *, has_faults: bool) -> Iterable[CheckResult]:
    for scenario in results.scenarios:
        wrong_verdicts = [Verdict.FAIL] if has_faults else [Verdict.FAIL, Verdict.INCONCLUSIVE]
        wrong = [check for check in scenario.checks if check.verdict in wrong_verdicts]
        if not (wrong or has_faults) and scenario.number in build.passes and scenario.verdict is not Verdict.PASS:
            wrong = [check for check in scenario.checks if check.core and check.verdict is not Verdict.PASS]
        yield from wrong


def _describe_checks(checks: Iterable[CheckResult]) -> list[str]:
    descriptions: dict[str, str] = {}
    for check in checks:
        descriptions.setdefault(check.id, f"{check.id} is {check.verdict} in {check.revision}: {check.observed}")
    return list(descriptions.values())
