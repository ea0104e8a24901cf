"""Judgments of expiry and revocation, on observations that are built with no server."""

from types import SimpleNamespace

import pytest

from mcp_acceptance import AttemptResult, Exchange, Inconclusive, Outcome
from mcp_acceptance.experiments.token_invalidation.deadline import Deadline
from mcp_acceptance.experiments.token_invalidation.revocation import WriteInFlight
from mcp_acceptance.judgment.invalidation import judge_stream
from mcp_acceptance.model.attempts import Effect, NoEffect, Operation
from mcp_acceptance.model.errors import CheckFailed
from mcp_acceptance.model.exchange import Request
from mcp_acceptance.model.invalidation import StreamObservation
from mcp_acceptance.scheduling.catalogue import SCENARIOS, load_scenario

DEADLINE = Deadline("expiry", event_at=100, policy_key="policy.clock_skew", limit=300, margin=1)


def build_exchange(status, sent_at=0):
    message = {"result": {"content": []}} if status == 200 else None
    request, classification = (
        Request("POST", "https://target.example", "owner"),
        Outcome.THROTTLED if status == 429 else None,
    )
    return Exchange(request, sent_at, status=status, message=message, classification=classification)


def build_stream(closed_after, is_control_open):
    return StreamObservation(
        exchange=build_exchange(200), closed_after=closed_after, timeout=7, is_control_open=is_control_open
    )


def test_stream_passes_if_only_the_invalid_tokens_is_closed():
    assert not judge_stream(build_stream(0.5, is_control_open=True), "expiry").warnings
    assert judge_stream(build_stream(None, is_control_open=True), "expiry").warnings


@pytest.mark.parametrize(("closed_after", "is_control_open"), [(0.5, False), (-30, True)])
def test_stream_that_was_closed_for_another_reason_is_inconclusive(closed_after, is_control_open):
    with pytest.raises(Inconclusive):
        judge_stream(build_stream(closed_after, is_control_open), "expiry")


@pytest.mark.parametrize(
    ("status", "sent_at", "is_tolerated"), [(200, 400, True), (503, 400, True), (401, 400, False), (200, 401, False)]
)
def test_write_is_legal_only_inside_the_clock_skew_and_if_not_denied(status, sent_at, is_tolerated):
    exchange = build_exchange(status, sent_at)
    result = AttemptResult(
        operation=Operation("create", "write"),
        credential="the token",
        attempt=exchange,
        effect=Effect("the owner has the record", exchange),
    )
    assert DEADLINE.is_tolerated(result) is is_tolerated


def test_denial_inside_the_clock_skew_needs_no_repeat():
    result = AttemptResult(
        operation=Operation("update", "write"),
        credential="the token",
        attempt=build_exchange(401, 101),
        effect=NoEffect(),
    )
    assert not DEADLINE.is_tolerated(result)


@pytest.mark.parametrize(
    ("status", "record_count", "error"),
    [
        (200, 0, CheckFailed),
        (401, 1, CheckFailed),
        (503, 2, CheckFailed),
        (503, 0, Inconclusive),
        (429, 1, Inconclusive),
    ],
)
def test_write_in_flight_does_not_pass_on_a_false_or_lost_response(status, record_count, error):
    count = SimpleNamespace(total=record_count, exchange=build_exchange(200), control=build_exchange(200))
    judge = load_scenario(SCENARIOS / "test_03_revocation.py").test_write_in_flight_is_reconciled
    with pytest.raises(error):
        judge(WriteInFlight(build_exchange(status), count))
