"""`assert_*` functions fail a check. `require_*` functions make it inconclusive, so experiments may use them too."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

from mcp_acceptance.model.errors import CheckFailed, Inconclusive, NotApplicable, NoVerdict, Transient, Untested
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.exchange import INDETERMINATE, TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.operation_verdicts import OperationVerdict, merge_by_name
from mcp_acceptance.model.results import Verdict


class HasExchange(Protocol):
    @property
    def exchange(self) -> Exchange: ...


type Response = Exchange | HasExchange


def get_exchange(response: Response) -> Exchange:
    return response if isinstance(response, Exchange) else response.exchange


def assert_that(condition: object, message: str, *responses: Response) -> None:
    """Like `assert`, with the exchanges that the report shows beside `message`."""
    if not condition:
        raise CheckFailed(message, *map(get_exchange, responses))


def build_inconclusive(message: str, *responses: Response) -> Inconclusive:
    """It is `Transient`, so that the experiment is repeated, if any response was throttled or unavailable."""
    exchanges = tuple(map(get_exchange, responses))
    is_transient = any(exchange.outcome in TRANSIENT for exchange in exchanges)
    return (Transient if is_transient else Inconclusive)(message, *exchanges)


def require_control(condition: object, expectation: str, *responses: Response) -> None:
    """`expectation` is a clause, such as "steps.get shows the owner its record"."""
    if not condition:
        last_response = f" The response was {get_exchange(responses[-1])}." if responses else ""
        raise build_inconclusive(f"Control failed: {expectation}.{last_response}", *responses)


def require_served(response: Response, expectation: str) -> None:
    require_control(get_exchange(response).outcome is Outcome.SERVED, expectation, response)


def require_conclusive_response(response: Response, description: str) -> None:
    """Throttling, a redirect and an unavailable host are not denials."""
    if (exchange := get_exchange(response)).outcome in INDETERMINATE:
        raise build_inconclusive(f"{description} got {exchange}, which is not a denial.", exchange)


def is_reproducible_5xx(response: Response) -> bool:
    """A 5xx is the server's own response only if it repeats. The check must also show that its controls were served."""
    exchange = get_exchange(response)
    return (exchange.status or 0) >= 500 and exchange.failure_count > 1


def assert_no_5xx(response: Response, description: str, controls: Iterable[Exchange]) -> None:
    """Fail on a 5xx that repeated while `controls` were served. A single one is `Transient`."""
    exchange = get_exchange(response)
    if (exchange.status or 0) >= 500 and exchange.outcome is not Outcome.THROTTLED:
        for control in controls:
            require_served(control, "a valid request is served")
        assert_that(not is_reproducible_5xx(exchange), f"{description} repeatedly got {exchange}.", exchange)
        raise Transient(f"{description} got {exchange}, and was not repeated.", exchange)


def judge_all(judges: Iterable[Callable[[], Evidence]]) -> list[Evidence]:
    """Judge the parts of a check. A failure outranks a part with no verdict, which outranks one that does not apply."""
    passed, reasons = list[Evidence](), list[NoVerdict]()
    for judge in judges:
        try:
            passed.append(judge())
        except NoVerdict as reason:
            reasons.append(reason)
    applicable = [reason for reason in reasons if not isinstance(reason, NotApplicable)]
    if applicable or not passed:
        raise select_reason(applicable or reasons)
    return passed


def judge_operations(
    judges: Iterable[tuple[str, str | None, Callable[[], Evidence]]], omissions: Iterable[NoVerdict] = ()
) -> list[Evidence]:
    """Like `judge_all`, for parts that each follow a profile key and a tool. The outcome has a verdict for each key."""
    passed, failures, reasons, verdicts = list[Evidence](), list[CheckFailed](), list(omissions), []
    for name, tool, judge in judges:
        try:
            passed.append(evidence := judge())
            verdicts.append(OperationVerdict(name, tool, Verdict.WARN if evidence.warnings else Verdict.PASS))
        except CheckFailed as failure:
            failures.append(failure)
            verdicts.append(OperationVerdict(name, tool, Verdict.FAIL))
        except NoVerdict as reason:
            reasons.append(reason)
            verdicts.append(OperationVerdict(name, tool, get_missing_verdict(reason), str(reason)))
    operations = merge_by_name(verdicts)
    applicable = [reason for reason in reasons if not isinstance(reason, NotApplicable)]
    if failures or applicable or not passed:
        raise (failures[0] if failures else select_reason(applicable or reasons)).with_operations(operations)
    return [replace(evidence, operations=operations) for evidence in passed]


def get_missing_verdict(reason: NoVerdict) -> Verdict:
    verdicts = {Untested: Verdict.UNTESTED, NotApplicable: Verdict.NOT_APPLICABLE}
    return verdicts.get(type(reason), Verdict.INCONCLUSIVE)


def select_reason(reasons: Iterable[NoVerdict]) -> NoVerdict:
    """Prefer one that a repetition may resolve, then one that says more than "untested"."""
    default = Inconclusive("No request was sent.")
    return max(
        reasons, key=lambda reason: (isinstance(reason, Transient), isinstance(reason, Inconclusive)), default=default
    )
