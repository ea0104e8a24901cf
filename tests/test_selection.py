"""How the options and the buyer's policy affect the decision and the exit status."""

import pytest

from processes import PYTEST, launch_reference, launch_test_server, run_acceptance, run_cli, run_command
from stub_server import serve_stub

LEAKING_SERVER = ("vendors.tracker", "--defect", "query-picks-project")
WAIVER = '\n[[waivers]]\ncheck = "{}"\nreason = "Fixed in the next release"\nexpires = {}\n'


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-n", "2"], "-n cannot be used with --target"),
        (["--scenario=12"], "numbers from 0 to 11"),
        (["--revision=2024-01-01"], "--revision takes one of"),
        (["-k", "no-such-check"], "holds no check"),
        (["--profile=absent.toml"], "absent.toml"),
        (["--baseline=absent"], "absent"),
        (["--defect=token-logged"], "--target reference"),
    ],
)
def test_usage_error_exits_4_before_any_request(tmp_path, options, message):
    with serve_stub() as server:
        process = run_command([*PYTEST, "--target", server.url, *options], tmp_path)

    assert (process.returncode, server.requests) == (4, [])
    assert message in process.stdout + process.stderr
    assert "Traceback" not in process.stdout + process.stderr


def test_an_unknown_defect_is_named(tmp_path):
    process = run_cli("run", "reference", "--defect=token-loged", cwd=tmp_path)

    assert process.returncode == 4
    assert "token-loged" in process.stderr


def test_a_selection_that_passes_exits_0_and_is_not_accepted(tmp_path):
    with launch_test_server(*LEAKING_SERVER) as profile:
        process, results = run_acceptance(profile, "--scenario=0", cwd=tmp_path)

    assert (process.returncode, results.decision, results.selection) == (0, "incomplete", "--scenario=0")


def test_exitfirst_does_not_wait_for_a_token_to_expire(tmp_path):
    with launch_reference("--waits=600", "--defect=audience-denied-but-writes") as profile:
        process, results = run_acceptance(profile, "-x", "--scenario=1,2", "--revision=2026-07-28", cwd=tmp_path)

    assert (process.returncode, results.decision) == (1, "rejected")


def test_a_waiver_applies_until_it_expires(tmp_path):
    with launch_test_server(*LEAKING_SERVER) as profile:
        text = profile.read_text()
        for expires, status, state in (("2999-01-01", 0, "applied"), ("2020-01-01", 1, "expired")):
            profile.write_text(text + WAIVER.format("isolation.search", expires))
            process, results = run_acceptance(profile, "-k", "isolation.search", cwd=tmp_path)

            assert (process.returncode, results.waivers[0].state) == (status, state)
            assert results.scenarios[0].verdict == "fail"
            assert ("waived" in {exception.kind for exception in results.exceptions}) == (state == "applied")


def test_a_waiver_cannot_cover_a_core_check_that_was_not_judged(tmp_path):
    with serve_stub() as server:
        (tmp_path / "p.toml").write_text(f'url = "{server.url}"' + WAIVER.format("expiry.refused", "2999-01-01"))
        process, results = run_acceptance("p.toml", "--scenario=2", cwd=tmp_path)

    assert (process.returncode, results.waivers[0].state) == (10, "refused")


@pytest.mark.parametrize(
    ("lines", "decision"),
    [
        ("", "incomplete"),
        ("not_offered = [2]", "rejected"),
        ("not_offered = [2]\npolicy.required = []\ntools.'*'.exclude = 'Unused.'", "accepted"),
        ("not_offered = [8]", "incomplete"),
        ("not_offered = [8]\npolicy.required = [8]", "rejected"),
    ],
)
def test_scenario_that_is_not_offered_rejects_only_if_required(tmp_path, lines, decision):
    with serve_stub() as server:
        (tmp_path / "p.toml").write_text(f'url = "{server.url}"\n{lines}')
        process, results = run_acceptance("p.toml", cwd=tmp_path)

    assert (results.decision, process.returncode) == (
        decision,
        {"accepted": 0, "rejected": 1, "incomplete": 10}[decision],
    )
    assert all(check.needs for check in results.checks if check.verdict == "untested")
    assert results.exceptions
