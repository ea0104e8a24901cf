"""Each worked example's verdicts, compared with the server's audit log."""

import re
from collections import Counter

import pytest

from browser_login import log_in
from processes import get_check_verdicts, run_acceptance
from server_examples import get_check_ids, start_example
from third_party import FASTMCP, SDK_2

PASSING_VERDICTS = dict.fromkeys(range(8), "pass")
BASE_VERDICTS = PASSING_VERDICTS | {8: "unsupported", 9: "unsupported", 10: "unsupported", 11: "untested"}
REPLAY_CHECKS = {"approval.single-use", "approval.concurrent"}


def run_and_verify(example, scenarios, failures):
    process, results = run_acceptance(example.profile, cwd=example.directory, env=example.environment)
    assert get_check_ids(results, "fail", "inconclusive") == failures, process.stdout
    assert {scenario.number: scenario.verdict for scenario in results.scenarios} == scenarios, process.stdout
    assert example.environment["EXAMPLE_SECRET"] not in process.stdout + results.model_dump_json()

    served = [entry for entry in example.read_log() if entry["outcome"] == "done"]
    created = [entry for entry in served if entry.get("title") and entry["tool"] in ("add_note", "create_task")]
    tenants = {entry["note"]: entry["tenant"] for entry in created}
    assert [entry for entry in served if entry["time"] > entry["exp"] + 2] == [], "served past its expiry"
    assert [entry for entry in served if tenants.get(entry.get("note"), entry["tenant"]) != entry["tenant"]] == []
    assert any(entry["aud"] != example.url for entry in served) == ("audience.wrong-audience" in failures)
    assert any(entry["outcome"] == "denied" and entry["tenant"] == "globex" for entry in example.read_log())
    deleted = {entry["note"] for entry in served if entry["tool"] == "delete_note"}
    left_behind = " ".join(results.left_behind)
    assert [
        entry
        for entry in created
        if entry["note"] not in deleted and not (entry["note"] in left_behind or entry["title"] in left_behind)
    ] == []
    return results, served


def test_fastmcp_behind_a_browser_login(tmp_path):
    with start_example("fastmcp", tmp_path, pin=FASTMCP) as example:
        assert len(re.findall("^Signed in", log_in(example), re.M)) == 5
        scenarios = BASE_VERDICTS | {2: "fail", 8: "pass", 11: "fail"}
        results, served = run_and_verify(example, scenarios, {"expiry.audited", "audit.refused-call"})
        assert re.findall(r"^Signed in (\w+)", log_in(example), re.M) == ["revocable"]

    # FastMCP returns 401 before any code of the example runs, so the audit log has no entry for it.
    assert "401 Unauthorized" in (example.directory / "server.log").read_text()
    assert all(entry["tenant"] for entry in example.read_log())
    [revocation] = example.read_log("issuer.log")
    overrun = (
        max(entry["time"] for entry in served if entry["client_id"] == revocation["clientId"]) - revocation["time"]
    )
    assert results.measurements.revocation.seconds == pytest.approx(max(overrun, 0), abs=1)
    writes = Counter(entry["title"] for entry in served if entry["tool"] == "add_note" and entry["tenant"] == "acme")
    assert sum(entry["outcome"] == "replayed" for entry in example.read_log()) >= 20
    # Only the control for a new key, once in each revision, writes a note twice.
    assert sum(count - 1 for count in writes.values()) <= 2


def test_typescript_sdk(tmp_path):
    with start_example("typescript-sdk", tmp_path, token_format="jwt") as example:
        results, _ = run_and_verify(example, BASE_VERDICTS | {3: "fail", 10: "pass"}, {"revocation.window"})
    assert get_check_verdicts(results, "audience.jwt-tampering") == {"pass"}
    assert get_check_verdicts(results, "isolation.search") == {"pass"}, "steps.count is used in place of steps.search"
    assert example.read_log("issuer.log") == [], "the issuer revoked nothing"
    assert {entry["tenant"] for entry in example.read_log() if entry["outcome"] == "throttled"} == {"acme"}


@pytest.mark.parametrize(("version", "leaks"), [("1.27.1", True), ("1.27.2", False)])
def test_session_is_not_bound_to_its_caller_before_1_27_2(tmp_path, version, leaks):
    with start_example("python-sdk-1", tmp_path, pin=f"mcp=={version}") as example:
        _, served = run_and_verify(
            example, BASE_VERDICTS | {4: "fail" if leaks else "pass"}, {"isolation.session"} if leaks else set()
        )
    assert any(entry["sent_by"] != entry["tenant"] for entry in served) == leaks


@pytest.mark.parametrize("validates", [False, True])
def test_mcp_2_checks_audience_only_with_validate_resource(tmp_path, validates):
    with start_example("python-sdk-2", tmp_path, *(["--validate-resource"] if validates else []), pin=SDK_2) as example:
        scenarios = BASE_VERDICTS | {1: "pass" if validates else "fail", 9: "fail"}
        _, served = run_and_verify(
            example, scenarios, REPLAY_CHECKS | (set() if validates else {"audience.wrong-audience"})
        )
    published = [entry for entry in served if entry["tool"] == "publish_note"]
    assert max(Counter(entry["note"] for entry in published).values()) > 1
    assert {entry["channel"] for entry in published} <= {"staff", "everyone"}
