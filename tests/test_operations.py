"""The workload, its cost, and sizing."""

import json

import pytest

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.profile.operations import Costs, Sizing
from mcp_acceptance.reports import comparison, markdown
from mcp_acceptance.reports.files import FORMATS
from mcp_acceptance.workload.estimates import compute_assumed_costs, compute_sizing
from processes import launch_reference, run_acceptance
from sample_results import make_results
from stub_server import TOOL, RawResponse, build_default_response, reserve_closed_port, serve_stub

STEPS = """
policy = { settle = 0 }
steps.read = { tool = "look" }
steps.create = { tool = "add", arguments = { subject = "{marker}" }, id = "id" }
steps.search = { tool = "find", arguments = { subject = "{marker}" }, items = "rows" }
costs = { per_call = 0.01, hourly_rate = 60, recovery_time = "30m" }
"""
KEYED = 'idempotency.argument = "key"\n'


class RecordService:
    """Stores each write. `replay_mode` selects the response to a repeated idempotency key."""

    def __init__(self, replay_mode="replay", rejects_writes=False):
        self.replay_mode, self.rejects_writes = replay_mode, rejects_writes
        self.writes, self.rows, self.keys = [], [], set()

    def __call__(self, message):
        name, arguments = (message.get("params", {}).get(member) for member in ("name", "arguments"))
        if name == "find":
            return {"structuredContent": {"rows": [row for row in self.rows if row == arguments["subject"]]}}
        if name != "add":
            return build_default_response(
                message, [TOOL | {"name": tool_name} for tool_name in ("look", "add", "find")]
            )
        self.writes.append(subject := arguments["subject"])
        is_replay = arguments.get("key", subject) in self.keys
        self.keys.add(arguments.get("key", subject))
        if self.rejects_writes or (is_replay and self.replay_mode == "reject"):
            return RawResponse(status=409)
        if not is_replay or self.replay_mode == "duplicate":
            self.rows.append(subject)
        return {"structuredContent": {"id": subject}}


def measure_operations(directory, url, text):
    (directory / "p.toml").write_text(f'url = "{url}"\n{text}')
    process, results = run_acceptance("p.toml", "--scenario=0", cwd=directory)
    assert process.returncode in (0, 1, 10), process.stdout
    return results.measurements.operations


def test_a_hundred_tasks_with_a_tenth_of_calls_retried_make_330_attempts(tmp_path):
    with launch_reference() as path:
        with path.open("a") as file:
            file.write(
                '[workload]\nlost_replies = "10%"\n[costs]\nper_call = 0.01\n[sizing]\nsystems = 8\nconsumers = 6'
            )
        process, results = run_acceptance(path, "--scenario=0", "--revision=2026-07-28", cwd=tmp_path)

    metrics = results.measurements.operations
    assert (metrics.workload.succeeded.count, metrics.workload.succeeded.of) == (100, 100)
    assert (metrics.workload.retried.count, metrics.workload.retried.of) == (30, 300)
    assert (metrics.workload.denied.count, metrics.workload.denied.of) == (0, 330)
    assert metrics.costs.per_successful_task == pytest.approx(0.033)
    assert results.left_behind == []
    assert "0.033 USD" in process.stdout and "3.4 times" in process.stdout
    for name in FORMATS.keys() - {"coverage"}:
        text = FORMATS[name].render(results)
        assert "0 of 330 attempts" in text and "48 point to point against 14" in text, name
    assert "crossover" in FORMATS["html"].render(results)
    assert "| Task success | 100% (100 of 100 tasks) | Not measured |" in markdown.render_overview(
        comparison.build_comparison([results, make_results({"*": "untested"})])
    )


def test_a_write_is_never_retried_outside_a_key_contract(tmp_path):
    with serve_stub(service := RecordService()) as server:
        metrics = measure_operations(tmp_path, server.url, STEPS + "workload = { tasks = 6, lost_replies = 1 }")

    assert len(service.writes) == len(set(service.writes))
    assert (metrics.workload.succeeded.count, metrics.workload.manual_recovery.count) == (0, 6)
    assert (metrics.costs.recovery_hours, metrics.costs.attempts) == (3, 18)
    assert metrics.costs.total == pytest.approx(180.18)
    assert metrics.costs.per_successful_task is None


@pytest.mark.parametrize(
    ("service", "succeeded", "manual", "denied"),
    [
        (RecordService("replay"), 6, 0, 0),
        (RecordService("reject"), 6, 0, 6),
        (RecordService("duplicate"), 0, 6, 0),
    ],
)
def test_the_count_decides_what_a_retried_write_did(tmp_path, service, succeeded, manual, denied):
    with serve_stub(service) as server:
        workload = measure_operations(
            tmp_path, server.url, STEPS + KEYED + "workload = { tasks = 6, lost_replies = 1 }"
        ).workload

    assert (workload.succeeded.count, workload.manual_recovery.count, workload.denied.count) == (
        succeeded,
        manual,
        denied,
    )
    assert workload.denied.of == 36


def test_a_rejected_write_fails_its_task_and_needs_no_recovery(tmp_path):
    with serve_stub(RecordService(rejects_writes=True)) as server:
        workload = measure_operations(tmp_path, server.url, STEPS + KEYED + "workload = { tasks = 5 }").workload

    assert (workload.succeeded.count, workload.manual_recovery.count, workload.denied.rate) == (0, 0, 0.5)


def test_an_outage_leaves_sizing_and_is_not_filled_in_with_assumptions(tmp_path):
    with reserve_closed_port() as url:
        metrics = measure_operations(tmp_path, url, STEPS + "workload = {}\nsizing = { systems = 8, consumers = 6 }")

    assert (metrics.workload, metrics.costs, metrics.sizing.mcp_endpoints) == (None, None, 14)
    assert metrics.workload_note


def test_costs_without_a_workload_use_the_profiles_assumptions():
    assume = {"tasks": 100, "retried": "10%", "failed": 0.2, "manual_recovery": "4 %"}

    costs = compute_assumed_costs(Costs(per_call=0.1, per_task=0.07, hourly_rate=40, assume=assume))

    assert (costs.measured, costs.attempts, costs.recovery_hours) == (False, 330, 1)
    assert costs.per_successful_task == pytest.approx((33 + 7 + 40) / 80)


def test_eight_systems_and_six_consumers_make_48_against_14():
    sizing = compute_sizing(Sizing(systems=8, consumers=6))

    assert (sizing.point_to_point, sizing.mcp_endpoints, round(sizing.ratio, 1)) == (48, 14, 3.4)


@pytest.mark.parametrize("systems", [1, 2, 3, 8, 1000])
def test_the_crossover_is_the_fewest_consumers_at_which_mcp_needs_fewer(systems):
    expected = next((consumers for consumers in range(1, 99) if systems + consumers < systems * consumers), None)

    assert compute_sizing(Sizing(systems=systems, consumers=1)).crossover == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [("workload.lost_replies", 10), ("workload.lost_replies", "nan"), ("workload.tasks", 0), ("costs.per_call", -1)],
)
def test_out_of_range_value_is_rejected_with_its_key(tmp_path, key, value):
    (tmp_path / "p.toml").write_text(f'url = "https://mcp.example/"\n{key} = {json.dumps(value)}')

    with pytest.raises(UsageError, match=f"line 2: {key}"):
        load_profile(tmp_path / "p.toml")
