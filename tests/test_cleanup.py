"""A run that is killed leaves a journal, from which `cleanup` or the next run restores the target."""

import json
import signal
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager

import pytest
import tomlkit

from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.concurrency import Once
from processes import COMMAND, build_environment, launch_reference, run_acceptance, run_cli


@pytest.fixture
def state(tmp_path):
    return {"XDG_STATE_HOME": str(tmp_path / "state")}


def list_record_ids(profile):
    with closing(sqlite3.connect(profile.with_name("disputes.sqlite"))) as database:
        return {row[0] for row in database.execute("SELECT id FROM disputes")}


def read_journals(tmp_path):
    return "".join(path.read_text() for path in (tmp_path / "state").rglob("*.jsonl"))


@contextmanager
def run_until(condition, profile, tmp_path, state, *arguments):
    """Yield a run's process as soon as its journal meets `condition`."""
    command = [*COMMAND, "run", profile, f"--report-dir={tmp_path / 'first'}", *arguments]
    with subprocess.Popen(command, cwd=tmp_path, env=build_environment(**state), stdout=subprocess.DEVNULL) as process:
        try:
            while not condition(read_journals(tmp_path)):
                assert process.poll() is None, "the run ended before its journal met the condition"
                time.sleep(0.005)
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("change_count", [1, 40])
def test_cleanup_deletes_what_a_killed_run_created(tmp_path, state, change_count):
    with launch_reference() as profile:
        before = list_record_ids(profile)
        with run_until(lambda text: text.count('"add"') >= change_count, profile, tmp_path, state, "--scenario=4,8"):
            pass
        journal = read_journals(tmp_path)
        cleanup = run_cli("cleanup", profile, cwd=tmp_path, env=state)
        assert (cleanup.returncode, list_record_ids(profile)) == (0, before), cleanup.stdout + cleanup.stderr
        secrets = [line.split('"')[1] for line in profile.read_text().splitlines() if line.startswith("client_secret")]
    assert "Nothing is left." in cleanup.stdout
    assert not read_journals(tmp_path)
    assert secrets and not any(secret in journal for secret in [*secrets, "127.0.0.1", "eyJ"])


def test_cleanup_skips_the_records_of_a_run_in_progress(tmp_path, state):
    with (
        launch_reference() as profile,
        run_until(lambda text: text.count('"add"') > 10, profile, tmp_path, state, "--scenario=8") as process,
    ):
        process.send_signal(signal.SIGSTOP)
        owned = list_record_ids(profile)
        cleanup = run_cli("cleanup", profile, cwd=tmp_path, env=state)
        assert owned <= list_record_ids(profile)
    assert (cleanup.returncode, cleanup.stdout) == (0, "No earlier run left anything on this target.\n")


def test_next_run_first_restores_a_changed_schema(tmp_path, state):
    with launch_reference() as profile:
        before = list_record_ids(profile)
        document = tomlkit.parse(profile.read_text())
        document["steps"]["restore_schema"] = {"command": ["sh", "-c", "kill -9 $PPID"]}
        profile.with_name("killed.toml").write_text(tomlkit.dumps(document))
        killed = run_cli("run", profile.with_name("killed.toml"), "-k", "schema.change", cwd=tmp_path, env=state)
        assert killed.returncode == -signal.SIGKILL
        process, results = run_acceptance(profile, "--scenario=6", cwd=tmp_path, env=state)
        assert (process.returncode, results.left_behind, list_record_ids(profile)) == (0, [], before), process.stdout


def test_changes_stay_in_the_journal_while_the_target_is_down(tmp_path, state):
    with launch_reference() as profile:
        with run_until(lambda text: '"add"' in text, profile, tmp_path, state, "--scenario=8"):
            pass
        (tmp_path / "profile.toml").write_text(profile.read_text())
    markers = {json.loads(line)["add"]["marker"] for line in read_journals(tmp_path).splitlines() if '"add"' in line}
    cleanup = run_cli("cleanup", "profile.toml", cwd=tmp_path, env=state)
    assert (cleanup.returncode, "did not open" in cleanup.stderr) == (10, True)
    assert all(marker in read_journals(tmp_path) for marker in markers)


def test_unwritable_state_directory_is_reported_before_any_write(tmp_path):
    (tmp_path / "file").touch()
    with launch_reference() as profile:
        before = list_record_ids(profile)
        process = run_cli("run", profile, "--scenario=8", cwd=tmp_path, env={"XDG_STATE_HOME": str(tmp_path / "file")})
        assert (process.returncode, list_record_ids(profile)) == (4, before)
    assert "Set XDG_STATE_HOME to a writable directory" in process.stderr


def test_value_that_an_outage_interrupted_is_computed_again_for_the_cleanup():
    clock = Clock()
    get_value = Once(lambda: clock.raise_if_halted() or "value")
    clock.declare_outage("The target stopped responding.")
    with pytest.raises(Inconclusive, match="stopped responding"):
        get_value()
    with clock.ignore_interrupts():
        assert get_value() == "value"
