"""How the `[upstream]` table affects a run. Calibration measures the gateway checks themselves."""

import tomllib

import pytest
import tomlkit

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.profile.loading import parse_profile
from processes import get_check_verdicts, launch_test_server, run_acceptance

TABLE = 'url = "http://127.0.0.1:1/mcp"\n[upstream]\ncontrol_key = "sixteen-characters"\n'
BACKEND = 'url = "http://127.0.0.1:2/mcp"\n'


@pytest.fixture(scope="module")
def minimal_profile():
    """A URL, one identity and the table's three basic keys."""
    with launch_test_server("gateway") as path:
        full_profile = tomllib.loads(path.read_text())
        yield {
            "url": full_profile["url"],
            "revisions": ["2026-07-28"],
            "policy": full_profile["policy"],
            "oauth": full_profile["oauth"],
            "identities": {"owner": full_profile["identities"]["owner"]},
            "upstream": {key: full_profile["upstream"][key] for key in ("url", "control_key", "tool_prefix")},
        }


def run_scenarios(profile, scenarios, directory):
    (directory / "profile.toml").write_text(tomlkit.dumps(profile))
    return run_acceptance("profile.toml", f"--scenario={scenarios}", cwd=directory)


def test_the_table_supplies_the_steps_and_the_report_names_the_halves(minimal_profile, tmp_path):
    process, results = run_scenarios(minimal_profile, "5,6,7,9,10", tmp_path)
    assert {check.verdict for check in results.checks} == {"pass", "untested", "not_applicable"}
    both_halves = ["server", "client"]
    assert {scenario.number: scenario.halves for scenario in results.scenarios} == {
        5: both_halves,
        6: both_halves,
        7: both_halves,
        9: [],
        10: ["client"],
    }
    reports = [(tmp_path / "report" / name).read_text() for name in ("report.html", "report.md", "report.csv")]
    for text in (process.stdout, *reports):
        assert "both halves" in text and "client half" in text
        assert minimal_profile["upstream"]["control_key"] not in text

    # `needs` names no step that conflicts with the table.
    needs = {check.id: check.needs for check in results.checks}
    assert needs["approval.gateway-hold"] == ["approval.style"]
    assert "injection.forbidden_destination" in needs["injection.captured-agent"]
    assert {key for keys in needs.values() for key in keys if key.startswith("steps.")} <= {"steps.other_risky"}


def test_invalid_credentials_are_judged_without_the_injection_table(minimal_profile, tmp_path):
    _, results = run_scenarios(minimal_profile, "1", tmp_path)
    for check_id in ("audience.no-token", "audience.junk-token"):
        assert get_check_verdicts(results, check_id) == {"pass"}


def test_without_the_table_no_gateway_check_appears(minimal_profile, tmp_path):
    _, results = run_scenarios(
        {key: value for key, value in minimal_profile.items() if key != "upstream"}, "6,7", tmp_path
    )
    assert [check.id for check in results.checks if "gateway" in check.id] == []
    assert [scenario.halves for scenario in results.scenarios] == [["server"], []]


@pytest.mark.parametrize(
    ("overrides", "hint"),
    [({"control_key": "not-the-backends-key"}, "upstream.control_key"), ({"tool_prefix": "x-"}, "tool_prefix")],
)
def test_misconfigured_table_gives_no_verdict(minimal_profile, tmp_path, overrides, hint):
    _, results = run_scenarios(minimal_profile | {"upstream": minimal_profile["upstream"] | overrides}, "1,8", tmp_path)
    checks = [check for check in results.checks if "gateway" in check.id]
    assert {check.verdict for check in checks} == {"inconclusive"}
    assert all(hint in check.observed for check in checks)
    assert not get_check_verdicts(results, "audience.no-token") & {"pass", "fail"}


def test_a_backend_that_the_platform_does_not_use_gives_no_verdict(minimal_profile, tmp_path):
    with launch_test_server("gateway") as path:
        unused_backend = tomllib.loads(path.read_text())["upstream"]
        table = minimal_profile["upstream"] | {
            "url": unused_backend["url"],
            "control_key": unused_backend["control_key"],
        }
        _, results = run_scenarios(minimal_profile | {"upstream": table}, "8", tmp_path)
    [check] = [check for check in results.checks if "gateway" in check.id]
    assert check.verdict == "inconclusive" and "arrives at the backend" in check.observed


@pytest.mark.parametrize(
    ("extra_lines", "message"),
    [
        ('url = "http://backend.invalid/mcp"', "upstream.url would send the control key over plain HTTP"),
        ('url = "http://127.0.0.1:1/backend"', "upstream.url is on the target's origin"),
        (BACKEND + 'credential = "sixteen-characters"', "upstream.credential is the control key"),
        (BACKEND + 'tool_prefixes = { outsider = "b-" }', "tool_prefixes.outsider is not an identity"),
        (BACKEND + '[steps.read]\ntool = "mine"', "steps.read cannot be combined with"),
    ],
)
def test_conflicting_key_is_named(extra_lines, message):
    with pytest.raises(UsageError, match=message):
        parse_profile(TABLE + extra_lines, None)


def test_control_url_keeps_the_endpoints_path_prefix():
    table = parse_profile(TABLE + 'url = "https://lab.example/eval/mcp/"', None).upstream
    assert table.get_control_url("arrivals") == "https://lab.example/eval/control/arrivals"
