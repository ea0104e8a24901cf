"""A run that is interrupted by an outage of the target or by SIGINT."""

import math
import re
import signal
import subprocess
import time

import pytest

from mcp_acceptance.model import store
from processes import COMMAND, PYTEST, build_environment, launch_reference, run_acceptance
from recording_proxy import route_through_proxy


@pytest.mark.parametrize(("fault", "request_count"), [("disconnect", 150), ("stall", 90), ("throttle", 220)])
def test_outage_during_a_run_neither_passes_nor_fails_a_scenario(tmp_path, fault, request_count):
    def inject_fault(proxy):
        proxy.fault = fault if len(proxy.paths) > request_count else None

    with launch_reference() as profile, route_through_proxy(profile, inject_fault) as proxy:
        timeout_line = 'request_timeout = "3s"\n' if fault == "stall" else ""
        profile.write_text(profile.read_text().replace("[policy]\n", f"[policy]\n{timeout_line}"))
        process, results = run_acceptance(profile, cwd=tmp_path)

    assert (process.returncode, results.decision) == (10, "incomplete")
    assert [(check.id, check.observed) for check in results.checks if check.verdict == "fail"] == []
    assert {scenario.verdict for scenario in results.scenarios[1:]} == {"inconclusive"}
    assert results.target.outage
    if fault == "throttle":
        assert len(proxy.paths) - request_count < 60, "the run and its cleanup must stop sending after Retry-After: 600"


def run_until_interrupted(command, profile, tmp_path, condition):
    def send_interrupt(proxy):
        if condition(proxy.paths) and not sent_signals:
            sent_signals.append(process.send_signal(signal.SIGINT))

    sent_signals = []
    with (
        route_through_proxy(profile, send_interrupt) as proxy,
        subprocess.Popen(
            [*command, f"--profile={profile}", "--report-dir=out"],
            cwd=tmp_path,
            env=build_environment(),
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process,
    ):
        output, _ = process.communicate(timeout=120)
    results = store.load_results(tmp_path / "out")
    assert (process.returncode, results.decision, results.interrupted) == (10, "incomplete", True), output
    assert "Traceback" not in output
    return proxy, output, results


def test_ctrl_c_restores_a_schema_change(tmp_path):
    with launch_reference("--defect=change-unannounced") as profile:
        text = profile.read_text()
        profile.write_text(text.replace('schema_window = "3s"', 'schema_window = "10m"'))
        command = [*PYTEST, "--target", re.search(r'url = "(.+)"', text)[1], "-k", "schema.change"]
        proxy, _, results = run_until_interrupted(command, profile, tmp_path, lambda paths: "release" in paths[-1])

    changes = [path for path in proxy.paths if "release" in path]
    assert changes == re.findall(r'"POST http://[^/]+(/operator/release/\w+)"', text)
    # A write that was in flight is listed as possibly written.
    assert [entry for entry in results.left_behind if not entry.endswith("if it was written")] == []


def test_ctrl_c_ends_long_waits_and_lists_what_is_left(tmp_path):
    with launch_reference("--waits=600") as profile:
        profile.write_text(re.sub(r"\[steps\.delete[^\[]*", "", profile.read_text()))
        command = [*COMMAND, "run", "--scenario=2,3,9"]
        _, output, results = run_until_interrupted(command, profile, tmp_path, lambda paths: len(paths) > 100)

    assert {scenario.verdict for scenario in results.scenarios} == {"inconclusive"}
    assert results.left_behind
    assert re.search(r"mcpa\w{10}", results.left_behind[0])[0] in output


def test_expiry_experiment_is_repeated_if_its_calls_were_delayed(tmp_path):
    def delay_requests(proxy):
        if proxy.paths[-1] == "/mcp" and 4 < time.monotonic() - start_time[0] < 11:
            time.sleep(max(0, start_time[0] + 11 - time.monotonic()))
        start_time[0] = min(start_time[0], time.monotonic())

    start_time = [math.inf]
    with launch_reference() as profile, route_through_proxy(profile, delay_requests) as proxy:
        _, results = run_acceptance(profile, "-k", "expiry.refused", "--revision=2026-07-28", cwd=tmp_path)

    assert [check.verdict for check in results.checks] == ["pass"]
    traffic = b"".join(proxy.traffic).decode()
    sent_markers = set(re.findall(r'"arguments": {"subject": "(mcpa\w+)"', traffic))
    created_markers = set(
        re.findall(r'"subject": ?"(mcpa\w+)", ?"description": ?"[^"]*", ?"cents": ?\d+, ?"opened_by"', traffic)
    )
    assert len(sent_markers - created_markers) >= 2, "each repetition sends a write that is denied"
    assert sent_markers - created_markers <= set(re.findall(r'"query": "(mcpa\w+)"', traffic)), (
        "each denied write must be counted"
    )
