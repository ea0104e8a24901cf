"""Judges recorded bursts, with no server."""

from dataclasses import replace

import pytest

from mcp_acceptance.model.bursts import Burst, BurstObservation
from mcp_acceptance.model.errors import CheckFailed, Inconclusive
from mcp_acceptance.model.exchange import Exchange, Outcome, Request
from mcp_acceptance.scheduling.catalogue import SCENARIOS, load_scenario

CALLS, PERIOD = 20, 10


def build_burst(served_count, started_at=0, seconds=0.5):
    request = Request("POST", "https://target.example/mcp", "owner")
    rejection = Exchange(request, started_at + seconds, status=429, classification=Outcome.THROTTLED, wait_hint=5)
    return Burst(CALLS, PERIOD, served_count, started_at, rejection)


def judge_bursts(*bursts, **changes):
    observation = BurstObservation((), bursts, True, *[Inconclusive("Not observed.")] * 5)
    return load_scenario(SCENARIOS / "test_10_backoff.py").test_limit_is_enforced(replace(observation, **changes))


def test_burst_across_a_window_boundary_passes_if_the_second_keeps_to_the_limit():
    assert "After 20 calls" in judge_bursts(build_burst(38), build_burst(20, started_at=30.5)).summary


def test_refill_of_a_token_bucket_passes():
    assert "After 38 calls" in judge_bursts(build_burst(38, seconds=9)).summary


def test_excess_at_two_phases_fails():
    with pytest.raises(CheckFailed, match="38 calls"):
        judge_bursts(build_burst(38), build_burst(38, started_at=30.6))


@pytest.mark.parametrize("later_bursts", [[], [build_burst(38, started_at=30.1)]])
def test_excess_at_one_phase_is_inconclusive(later_bursts):
    with pytest.raises(Inconclusive):
        judge_bursts(build_burst(38), *later_bursts)


def test_single_throttled_response_is_inconclusive():
    with pytest.raises(Inconclusive, match="second call"):
        judge_bursts(build_burst(7), has_confirmed_rejection=False)
