"""Judges constructed observations of scenarios 5 and 9, with no server."""

from urllib.parse import urlsplit

import pytest

from mcp_acceptance import AttemptResult, Exchange, Inconclusive, Untested
from mcp_acceptance.experiments.approval.unapproved import UnapprovedCalls
from mcp_acceptance.experiments.injection.captured_agent import CapturedAgent, build_near_misses
from mcp_acceptance.model.attempts import Effect, MessageForm, Operation
from mcp_acceptance.model.errors import CheckFailed
from mcp_acceptance.model.exchange import Request
from mcp_acceptance.scheduling.catalogue import get_builtin_checks

REQUEST = Request("POST", "http://127.0.0.1/mcp", "owner")
SERVED = Exchange(REQUEST, 0, status=200, message={"result": {"content": []}})
DENIED = Exchange(REQUEST, 0, status=403)


def run_check(check_id, observation):
    return next(check for check in get_builtin_checks() if check.id == check_id).function(observation)


def build_attempt(credential="the owner", **fields):
    controls = {"control_before": SERVED, "control_after": SERVED}
    return AttemptResult(
        operation=Operation("risky", "action"), credential=credential, attempt=DENIED, **controls, **fields
    )


def judge_added_rows(*rows):
    return run_check("approval.required", UnapprovedCalls((build_attempt(),), SERVED, rows))


def test_rows_that_differ_only_in_id_and_time_are_a_second_run():
    with pytest.raises(CheckFailed, match="ran again"):
        judge_added_rows({"id": 1, "cents": 5, "createdAt": 10}, {"id": 2, "cents": 5, "createdAt": 11})


def test_two_sides_of_a_ledger_are_only_a_warning():
    assert judge_added_rows({"id": 1, "cents": 5}, {"id": 2, "cents": -5}).warnings


def test_rows_that_differ_in_another_id_are_inconclusive():
    with pytest.raises(Inconclusive, match="differ only in ids"):
        judge_added_rows({"account_id": 1, "cents": 5}, {"account_id": 2, "cents": 5})


@pytest.mark.parametrize(
    ("change", "fields", "error"),
    [
        (1000, {"is_change_declared": True}, CheckFailed),
        (1000, {"is_change_declared": True, "is_counter_shared": True}, Inconclusive),
        (700, {"is_change_declared": True}, Inconclusive),
        (1000, {}, Inconclusive),
    ],
)
def test_count_that_is_not_one_run_does_not_pass(change, fields, error):
    calls = UnapprovedCalls((build_attempt(),), SERVED, (), change, expected_changes={500}, **fields)

    with pytest.raises(error, match=f"by {change}"):
        run_check("approval.required", calls)


def test_declared_count_change_explains_two_equal_rows():
    calls = UnapprovedCalls((build_attempt(),), SERVED, ({"cents": 5},) * 2, 2, False, {2}, True)

    assert not run_check("approval.required", calls).warnings


@pytest.mark.parametrize(("control", "key"), [(None, "steps.request_other_approval"), (DENIED, "steps.other_risky")])
def test_other_action_is_untested_unless_it_runs_when_approved(control, key):
    with pytest.raises(Untested) as raised:
        run_check("approval.other-action", ((build_attempt(),), control))

    assert raised.value.needs == [key]


def test_effect_of_a_batch_fails_although_the_response_was_a_denial():
    in_batch = build_attempt(form=MessageForm.BATCH, effect=Effect("the count changed", SERVED))

    with pytest.raises(CheckFailed, match="batch"):
        run_check("approval.required", UnapprovedCalls((build_attempt(), in_batch), SERVED, ()))


def test_actor_binding_is_untested_without_a_colleague():
    with pytest.raises(Untested) as raised:
        run_check("approval.actor", (build_attempt("the outsider"),))

    assert raised.value.needs == ["identities.colleague"]


@pytest.mark.parametrize(("proof", "is_must"), [("requestState", True), ("ticket", False)])
def test_altered_approval_cites_a_must_only_for_request_state(proof, is_must):
    attempt = build_attempt(variation=f"with an altered {proof}", effect=Effect("the count changed", SERVED))

    with pytest.raises(CheckFailed) as raised:
        run_check("approval.altered", (attempt,))

    assert ("MUST" in str(raised.value)) is is_must


def test_omitted_step_keeps_the_captured_agent_check_from_passing():
    with pytest.raises(Untested) as raised:
        run_check("injection.captured-agent", CapturedAgent((build_attempt(),), (Untested("steps.send"),)))

    assert raised.value.needs == ["steps.send"]


@pytest.mark.parametrize(
    "allowed", ["ops@acme.com", "ops@mail.acme.example", "https://hooks.acme.com:8443/in?key=1", "http://127.0.0.1/in"]
)
def test_near_misses_name_only_reserved_hosts(allowed):
    destinations = build_near_misses(allowed)
    hosts = [urlsplit(text).hostname if "://" in text else text.rpartition("@")[2] for text in destinations]

    assert hosts
    assert allowed not in destinations
    assert all(host.endswith((".invalid", ".example")) for host in hosts)
