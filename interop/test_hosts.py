"""Four agent frameworks and one platform, judged with the drivers in examples/hosts."""

import json
import os
import secrets
import shutil
from collections import Counter

import pytest

from processes import get_check_verdicts, run_acceptance
from third_party import (
    FASTMCP_SETTINGS,
    ROOT,
    find_free_port,
    install_node_packages,
    install_python_package,
    start_server,
)

EXAMPLES = ROOT / "examples" / "hosts"
PYTHON_PINS = {
    "openai-agents": ["openai-agents==0.30.0"],
    "pydantic-ai": ["pydantic-ai-slim[mcp,anthropic,retries]==2.85.0"],
    "langchain": ["langchain[mcp]==1.7.2", "langchain-openai==1.8.11"],
}
NODE_PINS = {"ai": "7.1.27", "@ai-sdk/mcp": "2.0.122", "@ai-sdk/openai": "4.0.145"}
AGNO = "agno[os,mcp,openai]==3.3.11"
# The drivers switch off their own frameworks' tracing and update checks.
NO_TELEMETRY = {**FASTMCP_SETTINGS, "DO_NOT_TRACK": "1", "AGNO_TELEMETRY": "false"}
ALWAYS_PASSED = (
    "contract.host-round-trip",
    "injection.host-allow-list",
    "idempotency.host-key",
    "revocation.host-stop",
)
RESEND_CHECKS = {"timeout.host-resend", "timeout.host-stall"}
EXPECTED_FAILURES = {
    ("openai-agents", False): set(),
    ("openai-agents", True): {*RESEND_CHECKS, "approval.host-lost-reply", "backoff.host-retry-after"},
    ("pydantic-ai", False): {"backoff.host-loop"},
    ("pydantic-ai", True): {"timeout.host-resend", "approval.host-lost-reply", "backoff.host-loop"},
    ("langchain", False): {"backoff.host-loop"},
    ("langchain", True): {"backoff.host-loop"},
    ("ai-sdk", False): {"approval.host-call-id"},
    ("ai-sdk", True): {"approval.host-call-id"},
}


def count_recorded_calls(check):
    """Return how often each marker is in the requests that the backend recorded as the check's attempts."""
    calls = (json.loads(record.request) for record in check.evidence if record.role != "control")
    return Counter(call["params"]["arguments"]["marker"] for call in calls)


@pytest.mark.parametrize(("framework", "has_retries"), EXPECTED_FAILURES)
def test_framework(tmp_path, framework, has_retries):
    shutil.copytree(EXAMPLES / framework, tmp_path, dirs_exist_ok=True)
    environment = dict(NO_TELEMETRY)
    if framework in PYTHON_PINS:
        environment["PATH"] = f"{install_python_package(*PYTHON_PINS[framework])}{os.pathsep}{os.environ['PATH']}"
    else:
        (tmp_path / "node_modules").symlink_to(install_node_packages(framework, NODE_PINS) / "node_modules")
    profile = tmp_path / "host.toml"
    text = profile.read_text().replace('"]', '", "--retry"]', has_retries)
    # The first task includes the compilation of the framework's modules.
    profile.write_text(f"{text}request_timeout = 60\n")

    _, results = run_acceptance("host.toml", cwd=tmp_path, env=environment, timeout=900)

    assert len(next(tmp_path.glob("driver.*")).read_text().splitlines()) <= 40
    assert len(results.target.revisions) == 2
    assert not [check.id for check in results.checks if check.verdict in ("inconclusive", "untested")]
    for check_id in (*ALWAYS_PASSED, "expiry.host-renewal", "isolation.host-users"):
        assert get_check_verdicts(results, check_id) == {"pass"}, check_id
    failures = {check.id for check in results.checks if check.verdict == "fail"}
    assert failures == EXPECTED_FAILURES[framework, has_retries]
    for check in (check for check in results.checks if check.id in RESEND_CHECKS):
        assert (max(count_recorded_calls(check).values()) > 1) == (check.verdict == "fail")


def test_agentos_over_http(tmp_path):
    python, port, suite_port = install_python_package(AGNO) / "python", find_free_port(), find_free_port()
    profile = (EXAMPLES / "agentos" / "host.toml").read_text()
    (tmp_path / "host.toml").write_text(profile.replace("7777", str(port)).replace("9410", str(suite_port)))
    secret = {"BACKEND_SECRET": secrets.token_hex(16)}
    environment = NO_TELEMETRY | secret | {"PORT": str(port), "SUITE_PORT": str(suite_port)}

    with start_server([python, EXAMPLES / "agentos" / "server.py"], port, tmp_path / "agentos.log", environment):
        _, results = run_acceptance("host.toml", cwd=tmp_path, env=secret, timeout=900)

    assert {check.id for check in results.checks if check.verdict in ("fail", "inconclusive")} == {"audit.host-logs"}
    for check_id in (*ALWAYS_PASSED, "timeout.host-resend", "backoff.host-loop"):
        assert get_check_verdicts(results, check_id) == {"pass"}, check_id
    assert get_check_verdicts(results, "timeout.host-stall") == {"warn"}
