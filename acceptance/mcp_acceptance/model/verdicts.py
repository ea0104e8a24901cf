"""Combines the verdicts of checks into the verdict and the decision of one scenario."""

from collections.abc import Container, Sequence

from mcp_acceptance.model.results import CheckResult, Decision, ScenarioResult, Verdict

JUDGED = (Verdict.PASS, Verdict.WARN, Verdict.FAIL)
UNKNOWN = (Verdict.UNTESTED, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)
_IDEMPOTENCY = 8


def get_scenario_verdict(checks: Sequence[CheckResult]) -> Verdict:
    verdicts = {check.verdict for check in checks}
    core_verdicts = {check.verdict for check in checks if check.core} or verdicts
    if Verdict.FAIL in verdicts:
        return Verdict.FAIL
    if Verdict.UNSUPPORTED in core_verdicts:
        return Verdict.UNSUPPORTED
    if Verdict.INCONCLUSIVE in verdicts:
        return Verdict.INCONCLUSIVE
    if Verdict.UNTESTED in core_verdicts or not checks:
        return Verdict.UNTESTED
    return Verdict.NOT_APPLICABLE if core_verdicts == {Verdict.NOT_APPLICABLE} else Verdict.PASS


def get_optional_scenarios(required: object) -> list[int]:
    """Those that a target need not offer: idempotency keys, unless `required`, which is `policy.required`, has them."""
    return [] if isinstance(required, list) and _IDEMPOTENCY in required else [_IDEMPOTENCY]


def get_scenario_decision(scenario: ScenarioResult, optional_scenarios: Container[int]) -> Decision:
    """A waived check counts as a warning. A scenario in `optional_scenarios` may be unsupported."""
    verdict = get_scenario_verdict(
        [check.model_copy(update={"verdict": Verdict.WARN}) if check.waived else check for check in scenario.checks]
    )
    if not scenario.required or verdict in (Verdict.PASS, Verdict.NOT_APPLICABLE):
        return Decision.ACCEPTED
    if verdict is Verdict.UNSUPPORTED and scenario.number in optional_scenarios:
        return Decision.ACCEPTED
    return Decision.REJECTED if verdict in (Verdict.FAIL, Verdict.UNSUPPORTED) else Decision.INCOMPLETE
