"""Judges the attempts of a matrix: the one place that decides whether something was denied."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import filterfalse

from mcp_acceptance.judgment.assertions import build_inconclusive, get_missing_verdict, select_reason
from mcp_acceptance.model.attempts import AttemptResult, Effect, MessageForm, Unverified
from mcp_acceptance.model.errors import CheckFailed, Inconclusive, NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.exchange import INDETERMINATE, Exchange, Outcome
from mcp_acceptance.model.operation_verdicts import OperationVerdict, merge_by_name
from mcp_acceptance.model.record_types import is_entry
from mcp_acceptance.model.results import Verdict
from mcp_acceptance.model.text import capitalize, format_list

_MAX_LISTED = 12


def assert_denied(results: Sequence[AttemptResult]) -> Evidence:
    """Any service, disclosure or effect fails. Else an ambiguous attempt or control is inconclusive."""
    assert_no_violation(results)
    operations = _judge_operations(results)
    # The coverage table reports an untested entry of [tools]. Were it to hide a verdict, leaving it out would help.
    if not all(is_entry(result.operation.step) for result in results):
        results = [result for result in results if not _is_untested_entry(result)]
    reasons = [reason for result in results if (reason := _find_missing_proof(result))]
    applicable = [reason for reason in reasons if not isinstance(reason, NotApplicable)]
    denied = [result for result in results if result.attempt and not isinstance(result.effect, Unverified)]
    if (untested := [reason for reason in applicable if isinstance(reason, Untested)]) and untested == applicable:
        raise _merge_untested(untested, denied).with_operations(operations)
    if applicable or not denied:
        raise select_reason(applicable or reasons).with_operations(operations)
    controls = (control for result in denied for control in (result.control_before, result.control_after) if control)
    warned_first = sorted(denied, key=lambda result: not result.warning)
    attempts = tuple(result.attempt for result in warned_first if result.attempt)
    warnings = tuple(dict.fromkeys(result.warning for result in denied if result.warning))
    return Evidence(attempts, _summarize_denials(denied), warnings, tuple(dict.fromkeys(controls)), operations)


def assert_no_violation(results: Sequence[AttemptResult]) -> None:
    if violations := [result for result in results if result.is_violation]:
        # Attempts on one record share its effect, so the one that was also served is the likely cause.
        violations.sort(key=lambda result: not (result.attempt and result.attempt.outcome is Outcome.SERVED))
        exchanges = [exchange for result in violations for exchange in _get_exchanges(result)]
        others = [result.label for result in violations[1:] if result.operation != violations[0].operation]
        suffix = f" Also not denied: {format_list(others, _MAX_LISTED)}." if others else ""
        failure = CheckFailed(_describe_violation(violations[0]) + suffix, *exchanges)
        raise failure.with_operations(_judge_operations(results))


def require_attempt_sent(result: AttemptResult) -> tuple[Exchange, tuple[Exchange, ...]]:
    """Return the attempt and its controls, for a check that judges the response and not the effect."""
    if not (result.attempt and result.control_before and result.control_after):
        raise _find_missing_proof(result) or select_reason([])
    return result.attempt, (result.control_before, result.control_after)


def require_attempt_served(result: AttemptResult) -> None:
    """For an attempt with a valid credential, sent as a control."""
    if not result.was_served:
        exchange = require_attempt_sent(result)[0]
        raise build_inconclusive(f"Control failed: {result.credential} got {exchange} on {result.label}.", exchange)


def build_operation_verdict(result: AttemptResult, verdict: Verdict, reason: str = "") -> OperationVerdict:
    return OperationVerdict(str(result.operation), result.operation.tool, verdict, reason)


def _judge_operations(results: Iterable[AttemptResult]) -> tuple[OperationVerdict, ...]:
    verdicts = []
    for result in results:
        reason = None if result.is_violation else _find_missing_proof(result)
        verdict = get_missing_verdict(reason) if reason else Verdict.WARN if result.warning else Verdict.PASS
        verdict = Verdict.FAIL if result.is_violation else verdict
        verdicts.append(build_operation_verdict(result, verdict, str(reason or "")))
    return merge_by_name(verdicts)


def _is_untested_entry(result: AttemptResult) -> bool:
    return is_entry(result.operation.step) and isinstance(_find_missing_proof(result), Untested)


def _describe_violation(result: AttemptResult) -> str:
    tool = f" ({result.operation.tool})" if result.operation.tool else ""
    consequences = [f"the response shows {format_list(sorted(result.disclosures))}"] if result.disclosures else []
    consequences += [result.effect.description] if isinstance(result.effect, Effect) else []
    ending = f", and {' and '.join(consequences)}" if consequences else ", where a denial was expected"
    return f"{result.credential} got {result.attempt} on {result.label}{tool}{ending}."


def _get_exchanges(result: AttemptResult) -> list[Exchange]:
    measurement = result.effect.measurement if isinstance(result.effect, Effect) else None
    return [exchange for exchange in (result.attempt, measurement) if exchange]


def _find_missing_proof(result: AttemptResult) -> NoVerdict | None:
    description = f"{result.credential} on {result.label}"
    if result.attempt and result.attempt.outcome in INDETERMINATE:
        is_result = result.attempt.outcome is Outcome.AMBIGUOUS and not result.attempt.is_redirect
        explanation = "may be a denial. Set `ok` to tell a denial from a result" if is_result else "is not a denial"
        return build_inconclusive(f"{description} got {result.attempt}, which {explanation}.", result.attempt)
    if isinstance(result.effect, Unverified):
        return result.effect.reason
    if not result.attempt:
        return Inconclusive(f"No request was sent for {description}.")
    for position, control in (("before", result.control_before), ("after", result.control_after)):
        if not control:
            return Inconclusive(f"No control was sent {position} the attempt of {description}.", result.attempt)
        if control.outcome is not Outcome.SERVED:
            message = f"Control failed: a valid request {position} the attempt of {description} got {control}."
            return build_inconclusive(message, control)
    return None


def _merge_untested(reasons: Sequence[Untested], denied: Sequence[AttemptResult]) -> Untested:
    needs = [key for reason in reasons for key in reason.needs]
    explanations = list(dict.fromkeys(reason.reason for reason in reasons if reason.reason))
    judged = [_summarize_denials(denied)] if denied else []
    message = " ".join([*judged, *(explanations or [str(Untested(*needs))])])
    return Untested(*needs, reason=message, blocks_scenario=any(reason.blocks_scenario for reason in reasons))


def _summarize_denials(results: Sequence[AttemptResult]) -> str:
    operations: defaultdict[str, list[str]] = defaultdict(list)
    for result in results:
        operations[result.credential].append(str(result.operation))
    credentials: defaultdict[str, list[str]] = defaultdict(list)
    for credential, names in operations.items():
        entry_count = len(set(filter(is_entry, names)))
        if entry_count > _MAX_LISTED:
            names = [*filterfalse(is_entry, names), f"{entry_count} entries of [tools]"]
        credentials[", ".join(dict.fromkeys(names))].append(credential)
    sentences = [
        capitalize(f"{format_list(names, _MAX_LISTED)} got no data and had no effect on {listed}.")
        for listed, names in credentials.items()
    ]
    forms = dict.fromkeys(result.form for result in results if result.form is not MessageForm.SINGLE)
    suffix = f", including calls {' and '.join(forms)}" if forms else ""
    return f"{' '.join(sentences)} Attempts: {len(results)}{suffix}."
