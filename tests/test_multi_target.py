"""`mcp-acceptance run` with many targets."""

import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest

from mcp_acceptance.cli.multi_target import get_directory_names
from mcp_acceptance.model import store
from processes import COMMAND, build_environment, get_check_verdicts, run_cli
from stub_server import TOOL, build_default_response, reserve_closed_port, serve_stub


def write_profile(directory, name, url):
    (directory / f"{name}.toml").write_text(f'name = "Same name"\nurl = "{url}"\n[policy]\nrequest_timeout = "2m"\n')
    return f"{name}.toml"


def test_error_of_one_target_does_not_affect_the_others(tmp_path):
    (tmp_path / "typo.toml").write_text('nam = "x"')
    with (
        serve_stub() as valid,
        serve_stub(partial(build_default_response, opening={"protocolVersion": "2025-11-25"})) as broken,
    ):
        with reserve_closed_port() as unreachable:
            urls = {"valid": valid.url, "broken": broken.url, "unreachable": unreachable}
            targets = [write_profile(tmp_path, name, url) for name, url in urls.items()]
            process = run_cli("run", *targets, "typo.toml", "--scenario=0", "--report-dir=out", cwd=tmp_path)
        second_process = run_cli("run", *targets[:2], "-k", "contract.opens", "--report-dir=again", cwd=tmp_path)

    assert (process.returncode, second_process.returncode) == (4, 1)
    assert get_check_verdicts(store.load_results(tmp_path / "out/valid"), "contract.opens") == {"pass"}
    assert get_check_verdicts(store.load_results(tmp_path / "again/broken"), "contract.opens") == {"fail"}
    assert store.load_results(tmp_path / "out/unreachable").target.outage
    assert "did you mean name?" in process.stdout
    assert "1 rejected" in process.stdout and "[4/4]" in process.stdout
    assert broken.url in (tmp_path / "out/comparison.html").read_text()
    assert "Vendor comparison: 3 candidates" in run_cli("report", "out", cwd=tmp_path).stdout


def test_each_target_gets_its_own_baseline_and_a_new_one_needs_none(tmp_path):
    tools = [TOOL]
    with serve_stub() as stable, serve_stub(partial(build_default_response, tools=tools)) as drifting:
        targets = [write_profile(tmp_path, "stable", stable.url), write_profile(tmp_path, "drifting", drifting.url)]
        run_cli("run", *targets, "--scenario=6", "--report-dir=old", cwd=tmp_path)
        tools[0] = TOOL | {"description": "Looks elsewhere."}
        targets.append(write_profile(tmp_path, "added", stable.url))
        process = run_cli("run", *reversed(targets), "--scenario=6", "--report-dir=new", "--baseline=old", cwd=tmp_path)

    verdicts = {
        name: get_check_verdicts(store.load_results(path), "schema.baseline")
        for name, path in store.find_runs(tmp_path / "new").items()
    }
    assert verdicts == {"stable": {"pass"}, "drifting": {"fail"}, "added": {"untested"}}
    assert "No baseline was found for added" in process.stdout
    diff_process = run_cli("diff", "old", "new", cwd=tmp_path)
    assert diff_process.returncode == 1
    assert "Regressed: drifting." in diff_process.stdout and "New target: added" in diff_process.stdout


def test_directory_names_are_distinct_and_do_not_depend_on_the_order():
    targets = [
        "a/x.toml",
        "b/X.toml",
        "acme/profile.toml",
        "http://h.example/mcp",
        "http://h.example/mcp?key=k3y",
        "http://[",
    ]

    names = get_directory_names(targets)

    assert len(set(names)) == len(targets)
    assert get_directory_names(targets[::-1]) == names[::-1]
    assert names[2] == "acme" and "k3y" not in names[4]
    assert get_directory_names(["reference"] * 2) == ["reference", "reference~2"]


def test_one_token_is_never_sent_to_two_origins(tmp_path):
    with serve_stub() as first, serve_stub() as second:
        process = run_cli(
            "run", first.url, second.url, cwd=tmp_path, env={"MCP_ACCEPTANCE_TOKEN": "only-for-one-of-them"}
        )

    assert process.returncode == 4
    assert "MCP_ACCEPTANCE_TOKEN would go to each" in process.stderr
    assert first.requests == second.requests == []


def test_missing_baseline_is_a_usage_error(tmp_path):
    process = run_cli("run", "a.toml", "b.toml", "--baseline=nowhere", cwd=tmp_path)

    assert process.returncode == 4
    assert "nowhere is not" in process.stderr


@contextmanager
def start_blocked_run(directory):
    """Yield a run of two targets, both blocked on tools/list, and the event that releases them."""
    release, arrival_events = threading.Event(), [threading.Event(), threading.Event()]

    def block_listing(event, message):
        if message["method"] == "tools/list":
            event.set()
            release.wait(120)
        return build_default_response(message)

    with (
        serve_stub(partial(block_listing, arrival_events[0])) as first,
        serve_stub(partial(block_listing, arrival_events[1])) as second,
    ):
        targets = [write_profile(directory, "first", first.url), write_profile(directory, "second", second.url)]
        command = [*COMMAND, "run", *targets, "--scenario=0", "--report-dir=out"]
        options = {
            "cwd": directory,
            "env": build_environment(),
            "stdout": subprocess.PIPE,
            "text": True,
            "start_new_session": True,
        }
        with subprocess.Popen(command, **options) as process:
            try:
                assert all(event.wait(60) for event in arrival_events)
                yield process, release
            finally:
                release.set()


def test_ctrl_c_reaches_every_target_and_each_writes_its_results(tmp_path):
    with start_blocked_run(tmp_path) as (process, _):
        os.killpg(process.pid, signal.SIGINT)

        assert process.wait(60) == 10
    assert [store.load_results(path).interrupted for path in store.find_runs(tmp_path / "out").values()] == [True, True]


def test_the_targets_stop_when_their_parent_is_killed(tmp_path):
    with start_blocked_run(tmp_path) as (process, _):
        process.kill()
        deadline = time.monotonic() + 60
        while len(store.find_runs(tmp_path / "out")) < 2 and time.monotonic() < deadline:
            time.sleep(0.1)

    assert [store.load_results(path).interrupted for path in store.find_runs(tmp_path / "out").values()] == [True, True]


def list_child_pids(pid):
    return [int(child_pid) for child_pid in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.mark.skipif(sys.platform != "linux", reason="It finds the children in /proc.")
def test_a_crash_is_reported_and_the_other_target_completes(tmp_path):
    with start_blocked_run(tmp_path) as (process, release):
        # The targets' processes are children of the fork server.
        target_pids = [pid for child_pid in list_child_pids(process.pid) for pid in list_child_pids(child_pid)]
        os.kill(target_pids[0], signal.SIGKILL)
        release.set()

        assert "killed by signal 9" in process.communicate(timeout=60)[0]
    assert process.returncode == 3
    (report_directory,) = store.find_runs(tmp_path / "out").values()
    assert get_check_verdicts(store.load_results(report_directory), "contract.listings") == {"pass"}
