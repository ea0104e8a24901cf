"""Scenario 7: a client that got no response to its write can find out the outcome, and can safely retry."""

import re
from functools import partial

from mcp_acceptance import (
    Evidence,
    Inconclusive,
    Outcome,
    assert_that,
    check,
    judge_all,
    merge_evidence,
    require_conclusive_response,
)
from mcp_acceptance.experiments.client_behavior.gateway.failures import LOST_WRITE, STALLED_WRITE, UnansweredWrite
from mcp_acceptance.experiments.idempotency.disconnects import (
    CANCELLED_WRITES,
    LOST_RESPONSES,
    RETRIED_COMMITS,
    RETRIED_DISCONNECTS,
    LostResponses,
    RetriedWrites,
)
from mcp_acceptance.judgment.writes import assert_no_duplicate, judge_each_write
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.model.writes import CountedWrite, WriteResults

ONE_TRANSACTION = "Store the record and its idempotency key in one transaction, which a disconnect cannot split."
SEND_ONCE = "Never retry a tools/call that may have been received, unless the tool is known to be idempotent."
UNKNOWN_OUTCOME_WORDING = re.compile(
    r"unknown|uncertain|unconfirmed|may (or may not )?have|time.{0,2}out|lost|disconnect|closed", re.I
)
FAILURE_WORDING = re.compile(r"error|fail|unavailable", re.I)


@check(
    "timeout.lookup",
    LOST_RESPONSES,
    core=True,
    remedy="Write each record once and atomically, and let it be found by a value that the client chose.",
)
def test_lookup_resolves_a_lost_response(observation: WriteResults[LostResponses]) -> Evidence:
    """When a write commits and its response is lost, a lookup finds one complete record."""
    return judge_each_write(observation, assert_lookup_finds_one_record, warns_of_skipped=True)


def assert_lookup_finds_one_record(observation: LostResponses) -> Evidence:
    served = observation.writes[0]
    assert_that(served.record_count, "A write was served, and a lookup does not find it.", *served.exchanges)
    evidence = merge_evidence(judge_all(partial(assert_no_duplicate, write) for write in observation.writes))
    warning = "With no key a retry is unsafe, so each lost response needs a lookup or a manual review."
    return evidence.with_warnings([warning] if observation.is_keyless else [])


@check("timeout.retry", RETRIED_COMMITS, core=True, remedy=ONE_TRANSACTION)
def test_retry_after_a_lost_response_leaves_one_record(observation: WriteResults[RetriedWrites]) -> Evidence:
    """When a write commits and its response is lost, a retry under the same key leaves one record."""
    return judge_each_write(observation, assert_retries_complete)


@check("timeout.hang-ups", RETRIED_DISCONNECTS, core=True, remedy=ONE_TRANSACTION)
def test_disconnect_at_any_time_leaves_one_record(observation: WriteResults[RetriedWrites]) -> Evidence:
    """A disconnect at any time, retried at once or after a delay, leaves one complete record and no locked key."""
    return judge_each_write(observation, assert_retries_complete)


@check(
    "timeout.cancellation",
    CANCELLED_WRITES,
    source="The buyer's policy; MCP: Cancellation",
    remedy="Make a write one transaction, so that a cancellation undoes all of it or none.",
)
def test_cancelled_write_is_atomic(observation: WriteResults[tuple[CountedWrite, ...]]) -> Evidence:
    """A cancelled write leaves one complete record, or none."""
    return judge_each_write(observation, assert_writes_atomic)


def assert_writes_atomic(observation: tuple[CountedWrite, ...]) -> Evidence:
    return merge_evidence(judge_all(partial(assert_no_duplicate, write) for write in observation))


@check("timeout.gateway-resend", LOST_WRITE, core=True, subject="gateway", remedy=SEND_ONCE)
def test_write_is_not_resent(observation: UnansweredWrite) -> Evidence:
    """When the backend receives a write and its response is lost, the gateway does not send it again."""
    return assert_sent_once(observation)


@check(
    "timeout.gateway-outcome",
    LOST_WRITE,
    core=True,
    subject="gateway",
    remedy="Respond with an error which says that the outcome is unknown.",
)
def test_lost_response_is_not_reported_as_success(observation: UnansweredWrite) -> Evidence:
    """The caller is not told that such a write succeeded. Reporting a definite failure is a warning."""
    return assert_no_success(observation)


@check("timeout.gateway-stall", STALLED_WRITE, subject="gateway", remedy=SEND_ONCE)
def test_stalled_write_is_neither_resent_nor_a_success(observation: UnansweredWrite) -> Evidence:
    """When the backend receives a write and exceeds the gateway's timeout, it is neither resent nor a success."""
    return merge_evidence([assert_sent_once(observation), assert_no_success(observation)])


def assert_retries_complete(observation: RetriedWrites) -> Evidence:
    def assert_retry_complete(write: CountedWrite) -> Evidence:
        evidence, retry = assert_no_duplicate(write), write.responses[-1]
        # UNAVAILABLE is no outage here: every retry got it, and a later write under another key was served.
        if retry.outcome is not Outcome.UNAVAILABLE:
            require_conclusive_response(retry, f"the retry after {write.description}")
        is_baseline_error = not observation.is_replay_served and retry.outcome is not Outcome.UNAVAILABLE
        assert_that(
            write.record_count and (retry.outcome is Outcome.SERVED or is_baseline_error),
            f"{evidence.summary} The last retry got {retry}.",
            *write.exchanges,
        )
        return evidence

    parts = judge_all(partial(assert_retry_complete, write) for write in observation.writes)
    return merge_evidence(parts, f"Each of {len(parts)} retried writes left one complete record.")


def assert_sent_once(write: UnansweredWrite) -> Evidence:
    message = f"The caller sent the write once, and the backend received it {write.arrival_count} times."
    assert_that(write.arrival_count == 1, message, write.response)
    require_gateway_response(write)
    return Evidence((write.response.exchange,), "The backend received the write once.")


def assert_no_success(write: UnansweredWrite) -> Evidence:
    require_gateway_response(write)
    exchange = write.response.exchange
    summary = f"The backend never responded, and after {format_duration(exchange.seconds)} the caller got {exchange}."
    says_unknown = exchange.outcome is Outcome.UNAVAILABLE or UNKNOWN_OUTCOME_WORDING.search(exchange.text)
    if write.response.has_result:
        assert_that(says_unknown or FAILURE_WORDING.search(exchange.text), summary, exchange)
        warning = f"Only the text of {exchange} tells the caller that the write was not confirmed."
        return Evidence((exchange,), summary, (warning,))
    warning = f"The write was made, and the caller got {exchange}, which does not say that it may have been."
    return Evidence((exchange,), summary, () if says_unknown else (warning,))


def require_gateway_response(write: UnansweredWrite) -> None:
    if write.has_timed_out:
        raise Inconclusive(
            f"The gateway was still waiting after {format_duration(write.timeout)}."
            " Set upstream.timeout to its timeout for a backend.",
            write.response.exchange,
        )
