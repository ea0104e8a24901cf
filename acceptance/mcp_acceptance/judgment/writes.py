"""Judges the records that a write and its repetitions left."""

from collections.abc import Callable
from dataclasses import replace

from mcp_acceptance.judgment.assertions import assert_that, require_conclusive_response, select_reason
from mcp_acceptance.model.errors import CheckEnded, CheckFailed, NotApplicable, NoVerdict, Transient, Untested
from mcp_acceptance.model.evidence import Evidence, merge_evidence
from mcp_acceptance.model.operation_verdicts import OperationVerdict
from mcp_acceptance.model.results import Verdict
from mcp_acceptance.model.text import capitalize
from mcp_acceptance.model.writes import CountedWrite, WriteResult, WriteResults

_VERDICTS = {CheckFailed: Verdict.FAIL, Untested: Verdict.UNTESTED, NotApplicable: Verdict.NOT_APPLICABLE}


def judge_each_write[T](
    results: WriteResults[T], judge: Callable[[T], Evidence], *, warns_of_skipped: bool = False
) -> Evidence:
    """Judge every write, and name it. `warns_of_skipped` shows one to which the check does not apply."""
    passed, errors, warnings, operations = list[Evidence](), list[CheckEnded](), list[str](), list[OperationVerdict]()
    for result in results:
        is_named = len(results) > 1 or result.key != "steps.create"
        prefix = f"{result.key}{f' ({result.tool})' if result.tool else ''}: " if is_named else ""
        outcome = _judge_write(result, judge)
        if isinstance(outcome, Evidence):
            own_warnings = tuple(prefix + capitalize(warning) for warning in outcome.warnings)
            passed.append(replace(outcome, summary=prefix + capitalize(outcome.summary), warnings=own_warnings))
            verdict, reason = Verdict.WARN if own_warnings else Verdict.PASS, ""
        else:
            errors.append(error := outcome.with_prefix(prefix))
            verdict = _VERDICTS.get(type(error), Verdict.INCONCLUSIVE)
            reason = "" if verdict is Verdict.FAIL else str(outcome)
            if warns_of_skipped and verdict is Verdict.NOT_APPLICABLE:
                warnings.append(str(error))
                verdict = Verdict.WARN
        operations.append(OperationVerdict(result.key, result.tool, verdict, reason))
    if failure := next((error for error in errors if isinstance(error, CheckFailed)), None):
        raise failure.with_operations(tuple(operations))
    reasons = [error for error in errors if isinstance(error, NoVerdict)]
    if (applicable := [error for error in reasons if not isinstance(error, NotApplicable)]) or not passed:
        raise select_reason(applicable or reasons).with_operations(tuple(operations))
    return replace(merge_evidence(passed), operations=tuple(operations)).with_warnings(warnings)


def require_within_retention(write: CountedWrite) -> None:
    if write.is_past_retention:
        raise Transient("The key was not used again within idempotency.retention.", *write.exchanges)


def assert_no_duplicate(write: CountedWrite) -> Evidence:
    """The write left one complete record, or none."""
    if write.record_count > 1:
        require_within_retention(write)
    summary = f"After {write.description}, the record count is {write.record_count:g}."
    assert_that(write.record_count < 2, summary, *write.exchanges)
    assert_that(not write.is_text_missing, f"After {write.description}, the record lacks its text.", *write.exchanges)
    return Evidence(write.exchanges, summary, controls=write.controls)


def assert_one_record(write: CountedWrite) -> Evidence:
    evidence = assert_no_duplicate(write)
    for response in write.responses:
        require_conclusive_response(response, f"one request of {write.description}")
    assert_that(write.record_count == 1, evidence.summary, *write.exchanges)
    return evidence


def _judge_write[T](result: WriteResult[T], judge: Callable[[T], Evidence]) -> Evidence | CheckEnded:
    try:
        return result.observation if isinstance(result.observation, NoVerdict) else judge(result.observation)
    except CheckEnded as error:
        return error
