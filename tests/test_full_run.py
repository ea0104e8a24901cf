"""End-to-end runs under pytest, including repeated runs on one server."""

import re
import tomllib
from xml.etree import ElementTree

from mcp_acceptance.model import store
from mcp_acceptance.model.encodings import get_encoded_forms
from processes import PYTEST, launch_reference, launch_test_server, run_acceptance, run_command
from recording_proxy import route_through_proxy

REVISIONS = ["2026-07-28", "2025-11-25"]


def get_verdicts(results):
    return {(check.id, check.revision): check.verdict for check in results.checks}


def test_the_reference_is_accepted_and_a_check_run_alone_has_the_same_verdict(tmp_path):
    with launch_reference() as profile:
        url = tomllib.loads(profile.read_text())["url"]
        process = run_command(
            [*PYTEST, "--target", url, f"--profile={profile}", "--report-dir=out", "--junitxml=junit.xml"], tmp_path
        )
        results = store.load_results(tmp_path / "out")
        assert (process.returncode, results.decision) == (0, "accepted"), process.stdout
        for check_id in ("audit.no-secrets", "approval.single-use", "audience.challenge"):
            verdicts = get_verdicts(run_acceptance(profile, "-k", check_id, cwd=tmp_path)[1])
            assert verdicts == {
                (check_id, revision): get_verdicts(results)[check_id, revision] for revision in REVISIONS
            }

    assert [(scenario.number, scenario.verdict) for scenario in results.scenarios] == [
        (number, "pass") for number in range(12)
    ]
    assert results.target.revisions == REVISIONS
    assert [exception.check for exception in results.exceptions] == ["schema.baseline"]
    assert results.left_behind == []
    (create_row,) = (row for row in results.coverage if "steps.create" in row.profile_keys)
    assert [create_row.verdicts[number] for number in (6, 7, 8, 10, 11)] == ["pass"] * 5
    entry_rows = [row for row in results.coverage if row.status == "tested" and "tools." in row.profile_keys[0]]
    assert {row.verdicts[11] for row in entry_rows} == {"pass"}
    case_names = [case.get("name") for case in ElementTree.parse(tmp_path / "junit.xml").iter("testcase")]
    eras = dict(zip(REVISIONS, ("stateless", "handshake"), strict=True))
    assert sorted(case_names) == sorted(f"{check.id}[{eras[check.revision]}]" for check in results.checks)


def test_no_secret_reaches_the_terminal_or_any_file(tmp_path):
    defects = ["--defect=refusal-echoes-token", "--defect=result-echoes-token", "--defect=token-logged"]
    verbose_options = [
        "-vv",
        "-rA",
        "--tb=long",
        "--showlocals",
        "--full-trace",
        "--log-level=DEBUG",
        "-ojunit_logging=all",
    ]
    with (
        launch_reference(*defects, "--defect=update-denied-but-writes") as profile,
        route_through_proxy(profile) as proxy,
    ):
        text = profile.read_text()
        options = [f"--profile={profile}", "--scenario=0,1,4,11", "--revision=2025-11-25"]
        options += ["--report-dir=out", "--junitxml=junit.xml"]
        process = run_command([*PYTEST, "--target", tomllib.loads(text)["url"], *options, *verbose_options], tmp_path)

    traffic = b"".join(proxy.traffic).decode(errors="replace")
    secret_groups = [
        re.findall(r'client_secret = "(.+)"', text),
        [token[-40:] for token in re.findall(r'"access_token": ?"([^"]+)"', traffic)],
        re.findall(r"(?i)mcp-session-id: (\S+)", traffic),
        re.findall(r'"passcode": "(sx\w{12})"', traffic),
    ]
    outputs = "".join(
        [process.stdout, process.stderr, *(path.read_text() for path in tmp_path.rglob("*") if path.is_file())]
    )
    assert process.returncode == 1
    assert "audit.no-echo" in process.stdout
    assert [check.id for check in store.load_results(tmp_path / "out").checks if "assert " in check.observed] == []
    assert all(secret_groups)
    assert [
        secret
        for group in secret_groups
        for secret in set(group)
        if any(form in outputs for form in get_encoded_forms(secret))
    ] == []


def test_a_bystanders_records_survive_a_server_that_ignores_its_schemas(tmp_path):
    with launch_test_server("freight", "--variant", "bystander-lax") as profile:
        _, results = run_acceptance(profile, cwd=tmp_path)
        before, after = (profile.with_name(name).read_text() for name in ("bystander.json", "bystander-now.json"))

    assert "fail" in {check.verdict for check in results.checks if check.id == "schema.bad-arguments"}
    assert results.scenarios[4].verdict == "pass"
    assert "Kiln-dried" in before
    assert after == before


def test_a_list_of_only_the_latest_records_is_inconclusive(tmp_path):
    with launch_reference("--variant=newest-first") as profile:
        profile.write_text(profile.read_text().replace('next = "next_cursor"', ""))
        _, results = run_acceptance(profile, "-k", "idempotency and not tenant and not tool-write", cwd=tmp_path)

    assert {check.verdict for check in results.checks} == {"inconclusive"}
    assert "needs `next`" in results.checks[0].observed


def test_an_export_of_one_tenant_is_untested_without_an_outsider(tmp_path):
    with launch_reference("--variant=audit-export") as profile:
        profile.write_text(re.sub(r"\[identities\.outsider\][^\[]*", "", profile.read_text()))
        _, results = run_acceptance(profile, "-k", "audit.refused-call", cwd=tmp_path)

    assert [(check.verdict, check.needs) for check in results.checks] == [("untested", ["identities.outsider"])] * 2
