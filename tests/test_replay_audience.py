"""Judges recorded responses to invalid credentials, with no server."""

from dataclasses import replace

import httpx
import pytest

from mcp_acceptance import AttemptResult, Exchange, Inconclusive, Outcome
from mcp_acceptance.experiments.invalid_credentials import InvalidCredentialResponses
from mcp_acceptance.experiments.invalid_tokens import JUNK
from mcp_acceptance.model.attempts import NO_SESSION, MessageForm, Operation
from mcp_acceptance.model.errors import CheckFailed
from mcp_acceptance.model.exchange import Request
from mcp_acceptance.scheduling.catalogue import SCENARIOS, load_scenario

URL = "https://mcp.example/mcp"
SERVED = Exchange(Request("POST", URL, "owner"), 0, status=200, message={"result": {}})
UNAVAILABLE = Exchange(Request("POST", URL, "owner"), 0, status=503, failure_count=4)


def build_result(status, failure_count=0, control=SERVED, **fields):
    headers = httpx.Headers({"WWW-Authenticate": "Bearer"} if status == 401 else {})
    attempt = Exchange(Request("POST", URL, JUNK, rpc_id=1), 0, 0, status, headers, failure_count=failure_count)
    attempt = replace(attempt, classification=Outcome.THROTTLED if status == 429 else None)
    controls = {"control_before": SERVED, "control_after": control}
    return AttemptResult(operation=Operation("read", "read"), credential=JUNK, attempt=attempt, **controls, **fields)


def judge_challenge(*results):
    check = load_scenario(SCENARIOS / "test_01_audience.py").test_denials_are_signalled
    return check(InvalidCredentialResponses(results, uses_oauth=True, has_oauth_table=True))


@pytest.mark.parametrize("result", [build_result(503, 1), build_result(429), build_result(503, 4, UNAVAILABLE)])
def test_network_fault_is_not_the_servers_response(result):
    with pytest.raises(Inconclusive):
        judge_challenge(build_result(401), result)


@pytest.mark.parametrize("result", [build_result(503, 4), build_result(500, 2), build_result(400)])
def test_wrong_status_fails_despite_a_network_fault_elsewhere(result):
    with pytest.raises(CheckFailed, match="not 401"):
        judge_challenge(build_result(429), result)


def test_tool_error_to_an_accepted_credential_is_not_a_signal():
    tool_error = build_result(200)
    tool_error = replace(tool_error, attempt=replace(tool_error.attempt, message={"result": {"isError": True}}))
    with pytest.raises(CheckFailed, match="not 401"):
        judge_challenge(build_result(401), tool_error)
    assert not judge_challenge(build_result(401), tool_error, build_result(200, was_served=True)).warnings


def test_batch_and_request_without_session_may_get_400():
    malformed = build_result(400, form=MessageForm.BATCH), build_result(400, variation=NO_SESSION)
    assert judge_challenge(result := build_result(401), *malformed).exchanges == (result.attempt,)
