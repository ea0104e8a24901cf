"""Files that release 0.1.0 wrote still open. The fixtures are its output, trimmed to three checks."""

import shutil
from functools import partial

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_acceptance.model import store
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.reports.files import FORMATS
from processes import ROOT, get_check_verdicts, run_acceptance, run_cli
from stub_server import TOOL, build_default_response, serve_stub

RELEASE = ROOT / "tests" / "fixtures" / "release-0.1.0"


def test_results_render_in_every_format(tmp_path):
    process = run_cli("report", RELEASE / "reference", cwd=tmp_path)
    results = store.load_results(RELEASE / "reference")

    assert "REJECTED" in process.stdout and "isolation.update" in process.stdout, process.stderr
    assert results.measurements.operations.workload.succeeded.count == 3
    reports = {name: report_format.render(results) for name, report_format in FORMATS.items()}
    assert "version 0.1.0" in reports.pop("coverage")
    assert [name for name, text in reports.items() if "isolation.update" not in text] == []


@pytest.mark.parametrize(
    ("tool", "verdict", "diff_status"),
    [(TOOL, "pass", 0), (TOOL | {"description": "Looks elsewhere."}, "fail", 1)],
    ids=["unchanged", "changed"],
)
def test_report_directory_is_a_baseline_for_run_and_diff(tmp_path, tool, verdict, diff_status):
    with serve_stub(partial(build_default_response, tools=[tool])) as server:
        _, results = run_acceptance(server.url, "--scenario=0,6", f"--baseline={RELEASE / 'stub'}", cwd=tmp_path)
    process = run_cli("diff", RELEASE / "stub", "report", cwd=tmp_path)

    assert get_check_verdicts(results, "schema.baseline") == {verdict}
    assert process.returncode == diff_status, process.stdout + process.stderr
    assert "schema.baseline" in process.stdout


def test_profile_loads(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "test-key.pem").write_bytes(key)
    shutil.copy(RELEASE / "reference" / "profile.toml", tmp_path)

    profile = load_profile(tmp_path / "profile.toml")

    assert (profile.steps.risky.tool, profile.policy.revocation_window) == ("refund", 5)
    assert [waiver.check for waiver in profile.waivers] == ["isolation.session"]
