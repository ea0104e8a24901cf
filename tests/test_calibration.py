"""The calibration must be able to fail, and the catalogue must match the checks."""

import json

from mcp_acceptance.scheduling.catalogue import get_builtin_checks
from processes import ROOT, run_cli


def test_missed_defect_and_false_alarm_fail_the_calibration(tmp_path):
    path_setup = f"import sys; sys.path.insert(0, {str(ROOT / 'tests' / 'servers')!r}); "
    tracker = ["{python}", "-c", path_setup + "import runpy; runpy.run_module('vendors.tracker', run_name='__main__')"]
    (tmp_path / "wrong.toml").write_text(
        f'[[builds]]\nname = "has-no-defect"\ncheck = "contract.bad-json"\ncommand = {json.dumps(tracker)}\n'
        '[[builds]]\nname = "is-not-correct"\npasses = [4]\nconcerns = [4]\n'
        f"command = {json.dumps([*tracker, '--defect', 'query-picks-project'])}\n"
    )

    process = run_cli("calibrate", "--quick", "--corpus=wrong.toml", "has-no-defect", "is-not-correct", cwd=tmp_path)

    assert process.returncode == 1
    assert "MISSED has-no-defect: contract.bad-json is pass" in process.stdout
    assert "FALSE ALARM is-not-correct: isolation.search is fail" in process.stdout
    assert "Defects caught: 0 of 1\nFalse alarms: 1 of 1" in process.stdout


def test_every_check_is_described_once():
    checks = get_builtin_checks()

    assert len({check.id for check in checks}) == len(checks)
    assert [check.id for check in checks if not (check.criterion and check.remedy and check.source)] == []
    assert {check.scenario for check in checks if check.core} == set(range(12))
    prefixes = {check: "test_host_" if check.subject == "host" else f"test_{check.scenario:02}_" for check in checks}
    assert [check.id for check in checks if not check.path.name.startswith(prefixes[check])] == []


def test_the_catalogue_in_the_docs_is_current(tmp_path):
    assert run_cli("checks", cwd=tmp_path).stdout == (ROOT / "docs" / "checks.md").read_text(encoding="utf-8")
