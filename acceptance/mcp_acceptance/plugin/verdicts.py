"""Maps the way in which a check function ended to its verdict."""

import traceback
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

import mcp_acceptance
from mcp_acceptance.model.errors import CheckEnded, CheckFailed, Interrupted, NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.operation_verdicts import OperationVerdict
from mcp_acceptance.model.results import Verdict
from mcp_acceptance.model.text import capitalize
from mcp_acceptance.profile.gateway import get_gateway_requirements
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.scheduling.catalogue import SCENARIOS, Check


@dataclass(frozen=True)
class CheckOutcome:
    """A verdict with what it rests on, not yet redacted."""

    verdict: Verdict
    observed: str
    exchanges: tuple[Exchange, ...] = ()
    controls: tuple[Exchange, ...] = ()
    needs: tuple[str, ...] = ()
    blocks_scenario: bool = False
    operations: tuple[OperationVerdict, ...] = ()
    seconds: float = 0
    error_trace: str | None = None
    """Set if the suite or the check itself has a bug."""


STOPPED = CheckOutcome(Verdict.INCONCLUSIVE, "The run was stopped before this check ended.")


def convert_evidence(evidence: Evidence) -> CheckOutcome:
    warnings = " ".join(dict.fromkeys(map(capitalize, evidence.warnings)))
    verdict = Verdict.WARN if warnings else Verdict.PASS
    observed = warnings or capitalize(evidence.summary)
    return CheckOutcome(verdict, observed, evidence.exchanges, evidence.controls, operations=evidence.operations)


def convert_error(error: BaseException, check: Check, profile: Profile) -> CheckOutcome:
    operations = error.operations if isinstance(error, CheckEnded) else ()
    return replace(_classify_error(error, check, profile), operations=operations)


def _classify_error(error: BaseException, check: Check, profile: Profile) -> CheckOutcome:
    match error:
        case Untested() if check.scenario in profile.not_offered:
            return CheckOutcome(Verdict.UNSUPPORTED, "The profile lists this scenario in not_offered.")
        case Untested():
            reason = Untested(*get_gateway_requirements(profile, error.needs), reason=error.reason)
            return CheckOutcome(
                Verdict.UNTESTED, str(reason), needs=tuple(reason.needs), blocks_scenario=error.blocks_scenario
            )
        case NotApplicable():
            return CheckOutcome(Verdict.NOT_APPLICABLE, str(error))
        case NoVerdict():
            return CheckOutcome(Verdict.INCONCLUSIVE, str(error), error.exchanges)
        case Interrupted() | KeyboardInterrupt():
            return STOPPED
        case pytest.skip.Exception():
            return CheckOutcome(Verdict.UNTESTED, f"The check was skipped: {error.msg}", blocks_scenario=True)
        case CheckFailed():
            return CheckOutcome(Verdict.FAIL, str(error), error.exchanges)
        case AssertionError() | pytest.fail.Exception() if not _is_raised_by_harness(error):
            # pytest appends the compared values, which may be data that the run did not write.
            message = str(error).partition("\nassert ")[0]
            is_bare = not message or message.startswith("assert ")
            return CheckOutcome(
                Verdict.FAIL, f"`{_get_last_frame(error).line}` failed." if is_bare else capitalize(message)
            )
    culprit = "the suite" if check.path.is_relative_to(SCENARIOS) else f"the check {check.id}"
    observed = f"A bug in {culprit}, not in the target: {type(error).__name__}."
    return CheckOutcome(Verdict.INCONCLUSIVE, observed, error_trace="".join(traceback.format_exception(error)))


def _is_raised_by_harness(error: BaseException) -> bool:
    path = Path(_get_last_frame(error).filename)
    return path.is_relative_to(Path(mcp_acceptance.__file__).parent) and not path.is_relative_to(SCENARIOS)


def _get_last_frame(error: BaseException) -> traceback.FrameSummary:
    return traceback.extract_tb(error.__traceback__)[-1]
