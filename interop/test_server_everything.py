"""The MCP project's demonstration server, judged from its URL with no profile."""

import re

import httpx
import pytest

from processes import get_check_verdicts, run_acceptance
from server_examples import get_check_ids
from third_party import start_server_everything


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("everything")
    with start_server_everything(directory, log_requests=True) as url:
        process, results = run_acceptance(url, cwd=directory)
        requests = (directory / "requests.log").read_text()
        yield url, process, results, requests


def test_contract_and_definitions_pass(completed_run):
    results = completed_run[2]
    for check in ("contract.opens", "contract.listings", "schema.valid", "injection.hidden-characters"):
        assert get_check_verdicts(results, check) == {"pass"}
    assert {check.revision for check in results.checks} == {"2025-11-25"}


def test_origin_failure_is_reproducible(completed_run):
    url, process, results, _ = completed_run
    assert get_check_ids(results, "fail", "inconclusive") == {"contract.origin"}
    assert (results.decision, process.returncode) == ("rejected", 1)
    params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "page", "version": "1"}}
    headers = {"Origin": "https://page.invalid", "Accept": "application/json, text/event-stream"}
    message = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params}
    assert httpx.post(url, json=message, headers=headers, trust_env=False).status_code == 200


def test_no_tool_is_called(completed_run):
    calls = [line for line in completed_run[3].splitlines() if "tools/call" in line]
    assert "tools/list" in completed_run[3]
    assert [line for line in calls if not re.search(r'"name": ?"absent_', line)] == []


def test_untested_checks_name_missing_profile_keys(completed_run):
    results = completed_run[2]
    assert {scenario.verdict for scenario in results.scenarios[1:]} == {"untested"}
    assert [check.id for check in results.checks if check.verdict == "untested" and not check.needs] == []
    needs = {check.id: check.needs for check in results.checks}
    assert needs["expiry.refused"] == ["steps.read", "tokens.short_lived"]
    assert needs["revocation.window"] == ["steps.read", "tokens.revocable", "steps.revoke"]
