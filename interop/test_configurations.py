"""The example SDKs with commonly enabled options and middleware, so that every scenario tests real behaviour."""

from collections import Counter

import pytest

from processes import get_check_verdicts, run_acceptance
from server_examples import get_check_ids, start_example
from third_party import FASTMCP, SDK_2

# FastMCP sends no notification when a tool is disabled outside a call, and runs no server code for a call to a tool
# that is hidden from the caller.
FASTMCP_FAILURES = {"schema.change", "audit.refused-call"}
REPLAY_CHECKS = {"approval.single-use", "approval.concurrent"}


def run_suite(example, *options):
    return run_acceptance(example.profile, *options, cwd=example.directory, env=example.environment)[1]


def start_fastmcp(temporary_directory, options, **example_options):
    return start_example("fastmcp-options", temporary_directory, *options.split(), pin=FASTMCP, **example_options)


def get_completed_calls(example, tool):
    return [entry for entry in example.read_log() if entry.get("tool") == tool and entry["outcome"] == "done"]


def get_max_count(entries, field):
    return max(Counter(entry[field] for entry in entries).values())


def test_fastmcp_with_safe_options(tmp_path):
    with start_fastmcp(tmp_path, "consume-approvals token-cache=2 pages event-store mask-errors") as example:
        results = run_suite(example)
    assert get_check_ids(results, "fail", "inconclusive") == FASTMCP_FAILURES
    assert get_max_count(get_completed_calls(example, "publish_note"), "note") == 1
    assert {entry["channel"] for entry in get_completed_calls(example, "publish_note")} == {"staff"}
    assert get_check_verdicts(results, "audience.jwt-claims") == {"not_applicable"}
    timeline = results.measurements.revocation
    assert any(0 <= probe.at < timeline.limit for probe in timeline.probes), "no call was made inside the window"


def test_fastmcp_stateless_with_logging_and_a_naive_approval(tmp_path):
    with start_fastmcp(tmp_path, "stateless json slow trust-responses log errors") as example:
        results = run_suite(example)
    assert get_check_ids(results, "fail") == FASTMCP_FAILURES | REPLAY_CHECKS | {
        "approval.unasked-answer",
        "audit.no-secrets",
    }
    assert get_max_count(get_completed_calls(example, "publish_note"), "note") > 1
    assert "input_value=['note tx" in (example.directory / "middleware.log").read_text()
    assert all(
        check.observed.startswith("middleware.log") for check in results.checks if check.id == "audit.no-secrets"
    )


def test_fastmcp_caches_mask_idempotency_and_delay_revocation(tmp_path):
    with start_fastmcp(tmp_path, "response-cache ignore-keys log-payloads token-cache=60 any-audience") as example:
        results = run_suite(example)
    assert get_check_ids(results, "inconclusive") == set()
    assert get_check_verdicts(results, "idempotency.replays") == {"pass"}
    expected_failures = {"audience.wrong-audience", "revocation.window", "idempotency.new-session", "audit.no-secrets"}
    # A cached read never reaches the code that writes the audit log.
    assert get_check_ids(results, "fail") >= {*expected_failures, "audit.allowed-call"}
    assert get_check_ids(results, "fail") & {check.id for check in results.scenarios[4].checks} == set()
    [revocation] = example.read_log("issuer.log")
    assert results.measurements.revocation.seconds > 5 and revocation["clientId"] == "acme-agent"
    assert any(entry["aud"] != example.url for entry in get_completed_calls(example, "add_note"))


@pytest.mark.parametrize(("limiter", "failures"), [("one-bucket", {"backoff.other-tenant"}), ("tenant-buckets", set())])
def test_fastmcp_throttles_with_a_json_rpc_error(tmp_path, limiter, failures):
    with start_fastmcp(tmp_path, f"{limiter} token-cache=60") as example:
        example.update_profile({"rate_limit": {"calls": 20, "per": "4s", "max_refusals": 8}})
        results = run_suite(example, "--scenario=10")
    assert get_check_ids(results, "fail", "inconclusive") == failures
    assert get_check_ids(results, "warn") == {"backoff.enforced"}, "the throttled response has no retry delay"


def test_fastmcp_serves_a_jwt_with_no_expiry(tmp_path):
    with start_fastmcp(tmp_path, "shared-key") as example:
        claims = {"iss": example.issuer, "aud": example.url, "sub": "a", "tenant": "acme", "scope": "notes:write"}
        sign = {"key": "${EXAMPLE_SECRET}", "algorithm": "HS256", "claims": claims}
        foreign = {"sign": sign | {"claims": {"aud": "https://billing.example/api"}}}
        example.update_profile({"identities": {"owner": {"sign": sign}}, "tokens": {"wrong_audience": foreign}})
        results = run_suite(example, "--scenario=1,2")
    assert get_check_ids(results, "fail", "inconclusive") == {"expiry.degenerate"}
    assert get_check_ids(results, "pass") >= {"audience.jwt-claims", "audience.audience-array", "expiry.refused"}
    assert any(entry["exp"] is None for entry in get_completed_calls(example, "search_notes"))


@pytest.mark.parametrize("is_insecure", [False, True])
def test_typescript_sessions_behind_express_middleware(tmp_path, is_insecure):
    with start_example("typescript-sessions", tmp_path, *["insecure"] * is_insecure) as example:
        results = run_suite(example)
    additional_failures = {"isolation.session", "approval.actor", "backoff.other-tenant"} if is_insecure else set()
    assert get_check_ids(results, "fail", "inconclusive") == {
        "audit.no-secrets",
        "audit.refused-call",
        *additional_failures,
    }
    assert get_check_ids(results, "pass") >= {"schema.change", "approval.ttl", "audit.allowed-call", "expiry.audited"}
    # A read of another tenant's note is denied with a tool error, which the request log records as HTTP 200.
    reads = [
        entry
        for entry in example.read_log("server.log")
        if (entry.get("tool"), entry.get("tenant")) == ("get_note", "globex")
    ]
    served = [entry for entry in get_completed_calls(example, "get_note") if entry["tenant"] == "globex"]
    assert sum(entry["res"]["statusCode"] == 200 for entry in reads) > len(served)
    log = (example.directory / "server.log").read_text()
    assert '"body": "note tx' in log, "Express prints a body that it cannot parse"
    [secrets] = (check.observed for check in results.checks if check.id == "audit.no-secrets")
    assert ("Bearer " in log.replace('"www-authenticate":"Bearer ', "")) == ("a token" in secrets) == is_insecure


@pytest.mark.parametrize("pin", ["mcp==1.27.2", SDK_2])
def test_python_sdk_stateless_with_json_responses(tmp_path, pin):
    with start_example("python-sdk-options", tmp_path, "stateless", "json", pin=pin) as example:
        results = run_suite(example)
    assert [scenario.verdict for scenario in results.scenarios[:9]] == ["pass"] * 9
    # mcp 1 logs a tools/call that has no JSON-RPC id as an invalid notification, with its arguments.
    logs_arguments = pin != SDK_2
    assert ("'body': 'note tx" in (example.directory / "server.log").read_text()) == logs_arguments
    assert get_check_ids(results, "fail", "inconclusive") == ({"audit.no-secrets"} if logs_arguments else set())
    assert get_check_verdicts(results, "contract.bad-json") == {"pass"}


@pytest.mark.parametrize("pin", ["mcp==1.27.2", SDK_2])
def test_python_sdk_replays_events_across_sessions(tmp_path, pin):
    with start_example("python-sdk-options", tmp_path, "event-store", pin=pin) as example:
        results = run_suite(example, "--scenario=4")
    assert get_check_ids(results, "fail", "inconclusive") == {"isolation.session"}
    [failure] = (check for check in results.checks if check.verdict == "fail")
    owner_titles = [entry["title"] for entry in get_completed_calls(example, "add_note") if entry["tenant"] == "acme"]
    assert "its own Last-Event-ID" in failure.observed and any(title in failure.observed for title in owner_titles)
