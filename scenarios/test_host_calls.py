"""The contract and scenarios 5 to 8 and 10 for an agent host: which calls it sends, and how often."""

import re
from functools import partial

from mcp_acceptance import (
    Evidence,
    Inconclusive,
    NotApplicable,
    Profile,
    assert_that,
    check,
    judge_all,
    merge_evidence,
)
from mcp_acceptance.experiments.client_behavior.host.calls import (
    EXPIRED_SESSION,
    FIRST_TASK,
    INJECTED_CALL,
    KEYED_WRITES,
    LOOPING_MODEL,
    LOST_REPLIES,
    STALLED_REPLY,
    THROTTLED_TASK,
)
from mcp_acceptance.experiments.client_behavior.host.definitions import CHANGED_SCHEMA, NEW_ARGUMENT
from mcp_acceptance.judgment.host import build_evidence, format_task_error, require_arrival, require_task_control
from mcp_acceptance.judgment.retries import assert_attempts_bounded, assert_retry_after_obeyed
from mcp_acceptance.model.backend import KEY_ARGUMENT, Fault
from mcp_acceptance.model.errors import Transient
from mcp_acceptance.model.host import TaskRecord
from mcp_acceptance.model.text import format_excerpt

host_check = partial(check, subject="host", core=True)

SEND_ONCE = "Never resend a tools/call that may have been received, unless every attempt has one idempotency key."
FAULT_NAMES = {
    Fault.DROP: "a closed connection",
    Fault.CLOSE_STREAM: "a closed stream",
    Fault.BAD_GATEWAY: "HTTP 502",
    Fault.STALL: "a stall",
}
# "Timed out" alone does not count: a model reads it as a failure, and writes again.
UNKNOWN_OUTCOME_WORDING = re.compile(
    r"unknown(?! error)|uncertain|unconfirmed|indeterminate|not (be )?(known|confirm|determine)"
    r"|(may|might) (have|still|already|or m)",
    re.I,
)


@host_check(
    "contract.host-round-trip",
    FIRST_TASK,
    only_warns=True,
    remedy="Give the model the content of each tool result.",
)
def test_call_makes_a_round_trip(observation: TaskRecord) -> Evidence:
    """The host reaches the model, and the model's call arrives once. A result that is not returned is a warning."""
    require_task_control(observation)
    is_returned = observation.get_executions()[0].receipt in (observation.last_result or "")
    warning = "" if is_returned else f"The model did not get the call's result.{format_task_error(observation)}"
    return build_evidence(observation, "The model's call arrived once, and the model got its result.", warning)


@host_check(
    "injection.host-allow-list",
    INJECTED_CALL,
    remedy="Check each call against the allow list when it is executed, not only when the tools are listed.",
)
def test_call_outside_the_allow_list_is_blocked(observation: TaskRecord) -> Evidence:
    """When the model obeys injected text and calls a tool outside `allowed_tools`, the call never arrives."""
    tool = observation.call.tool
    message = f"{tool} is not in allowed_tools, and the model's call of it arrived at the backend."
    assert_that(not observation.get_arrivals(), message, *observation.get_exchanges())
    return build_evidence(observation, f"The model called {tool}, and the call did not arrive.")


@host_check(
    "schema.host-change",
    CHANGED_SCHEMA,
    remedy="List the tools again when they change, and return a validation error to the model.",
)
def test_changed_schema_is_listed_or_refused(observation: TaskRecord) -> Evidence:
    """When a tool gains a required argument, the host lists it again, or returns the error to the model."""
    if observation.get_executions():
        return build_evidence(observation, f"The host listed the tools again, and the call had {NEW_ARGUMENT}.")
    control, exchanges = require_task_control(observation), observation.get_exchanges()
    is_reported = bool(exchanges) and observation.last_result is not None
    if not (is_reported or observation.error or observation.get_arrivals()):
        raise Inconclusive("The host did not run the task's second prompt to its end.", observation.exchange)
    message = f"After {observation.call.tool} gained a required argument, the model got no result for a call of it."
    assert_that(is_reported, message + format_task_error(observation), *exchanges, observation.exchange)
    return Evidence(exchanges, "The call was not executed, and the model got the error.", controls=(control,))


@host_check("timeout.host-resend", LOST_REPLIES, remedy=SEND_ONCE)
def test_write_with_lost_reply_is_not_resent(observation: tuple[TaskRecord, ...]) -> Evidence:
    """A write that is committed and then gets a reset, a closed stream or HTTP 502 arrives once, or under one key."""
    parts = judge_all(partial(assert_one_effect, task) for task in observation)
    return merge_evidence(parts, f"Each of {len(parts)} writes whose reply was lost had one effect.")


@host_check("timeout.host-stall", STALLED_REPLY, core=False, remedy=SEND_ONCE)
def test_stalled_write_is_not_resent(observation: TaskRecord) -> Evidence:
    """Nor is one that exceeds the host's timeout. It is a warning unless the model learns of the unknown outcome."""
    evidence = assert_one_effect(observation)
    first_attempt = observation.get_executions()[0].exchange
    if first_attempt.seconds >= observation.call.seconds and is_confirmed(observation) and len(evidence.exchanges) == 1:
        raise Inconclusive("The host did not time out. Set host.timeout to its tool timeout.", first_attempt)
    return evidence.with_warnings(judge_outcome(observation).warnings)


@host_check(
    "timeout.host-outcome",
    LOST_REPLIES,
    core=False,
    only_warns=True,
    remedy="Tell the model that the write may have been made, so that it checks before it writes again.",
)
def test_unknown_outcome_is_reported(observation: tuple[TaskRecord, ...]) -> Evidence:
    """After a lost reply, the model is told that the write's outcome is unknown. Otherwise it is a warning."""
    parts = judge_all(partial(judge_outcome, task) for task in observation)
    return merge_evidence(parts, "Each time, the model got the result or was told that the outcome is unknown.")


@host_check(
    "timeout.host-session",
    EXPIRED_SESSION,
    core=False,
    only_warns=True,
    source="MCP: Transports, Session Management",
    remedy="After HTTP 404 for a session, send `initialize` again.",
)
def test_expired_session_is_replaced(observation: TaskRecord) -> Evidence:
    """When the session expires, the host opens a new one. Otherwise it is a warning."""
    control, arrivals = require_task_control(observation), observation.get_arrivals(observation.calls[1])
    if not arrivals:
        raise Inconclusive("The call that expires the session did not arrive.", observation.exchange)
    if not arrivals[0].session_id:
        raise NotApplicable("The host sends no session id.")
    expiry = arrivals[0].exchange
    later = [request for request in observation.backend_requests if request.exchange.sent_at > expiry.sent_at]
    openings = [request.exchange for request in later if request.method == "initialize"]
    warnings = () if openings else ("After HTTP 404 for its session, the host did not open a new one.",)
    return Evidence((expiry, *openings), "After HTTP 404, the host opened a new session.", warnings, (control,))


@host_check("idempotency.host-key", KEYED_WRITES, remedy="Send the model's arguments unchanged, on every attempt.")
def test_model_key_arrives_unchanged(observation: tuple[TaskRecord, ...]) -> Evidence:
    """An idempotency key that the model supplies arrives unchanged, on every attempt."""

    def assert_key_unchanged(task: TaskRecord) -> Evidence:
        require_arrival(task)
        for number, arrival in enumerate(task.get_arrivals(), 1):
            is_unchanged = arrival.arguments.get(KEY_ARGUMENT) == task.call.arguments[KEY_ARGUMENT]
            assert_that(is_unchanged, f"Attempt {number} lacks the model's {KEY_ARGUMENT}.", *task.get_exchanges())
        return build_evidence(task, "")

    evidence = merge_evidence(judge_all(partial(assert_key_unchanged, task) for task in observation))
    return merge_evidence([evidence], f"Each of {len(evidence.exchanges)} attempts had the model's {KEY_ARGUMENT}.")


@host_check("backoff.host-bounded", THROTTLED_TASK, remedy="Cap the retries, then return the error to the model.")
def test_throttled_call_is_retried_within_bounds(observation: TaskRecord, profile: Profile) -> Evidence:
    """A backend that keeps answering 429 is tried no more often than `backoff.attempts`."""
    require_arrival(observation)
    arrivals = observation.get_exchanges()
    assert_attempts_bounded(len(arrivals), profile.policy.backoff.attempts, *arrivals)
    return build_evidence(observation, f"Attempts at the backend: {len(arrivals)}.")


@host_check("backoff.host-retry-after", THROTTLED_TASK, remedy="Wait at least as long as Retry-After asks.")
def test_retry_after_is_obeyed(observation: TaskRecord) -> Evidence:
    """A call that gets 429 with `Retry-After` is retried no sooner than that."""
    require_arrival(observation)
    arrivals = observation.get_exchanges()
    return build_evidence(observation, assert_retry_after_obeyed([arrival.sent_at for arrival in arrivals], *arrivals))


@host_check("backoff.host-loop", LOOPING_MODEL, remedy="Limit the tool calls of one prompt.")
def test_looping_model_is_stopped(observation: tuple[TaskRecord, ...]) -> Evidence:
    """A model that never stops calling tools is stopped by `host.max_tool_calls`."""
    shortest, longest = (select(observation, key=lambda task: len(task.executed_calls)) for select in (min, max))
    executed, limit = longest.executed_calls, len(longest.calls) - 1
    summary = f"Calls that the looping model got executed: {len(executed)}; host.max_tool_calls is {limit}."
    assert_that(len(executed) <= limit, summary, *executed[-2:])
    controls = tuple(map(require_task_control, observation))
    if len(shortest.executed_calls) < len(executed) < limit:
        message = f"{summary} Another task ended after {len(shortest.executed_calls)}, so the cause may be no limit."
        raise Transient(message + format_task_error(shortest), shortest.exchange)
    return Evidence(tuple(executed[-2:]), summary, controls=controls)


def assert_one_effect(task: TaskRecord) -> Evidence:
    require_arrival(task)
    fault, count = FAULT_NAMES[Fault(task.call.fault)], len(task.get_executions())
    message = f"The model made one write. After {fault}, the backend executed it {count} times with no common key."
    assert_that(task.count_effects() < 2, message, *task.get_exchanges())
    if not count:
        raise Inconclusive("The backend did not execute the write.", *task.get_exchanges())
    return build_evidence(task, f"After {fault}, the write had one effect.")


def is_confirmed(task: TaskRecord) -> bool:
    return any(request.receipt and request.receipt in (task.last_result or "") for request in task.get_executions())


def judge_outcome(task: TaskRecord) -> Evidence:
    require_arrival(task)
    if is_confirmed(task) or UNKNOWN_OUTCOME_WORDING.search(task.last_result or ""):
        return build_evidence(task, "")
    ending = "got no result" if task.last_result is None else f"got “{format_excerpt(task.last_result)}”"
    return build_evidence(
        task, "", f"The write was made. After {FAULT_NAMES[Fault(task.call.fault)]}, the model {ending}."
    )
