"""Host runs as a user starts them: with a driver, with a platform, and with drivers that break the contract."""

import json
import re
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from mcp_acceptance.model import store
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.host import ALLOWED_TOOLS
from mcp_acceptance.profile.loading import parse_profile
from processes import COMMAND, PYTEST, ROOT, build_environment, get_check_verdicts, run_acceptance, run_cli, run_command

STDLIB_HOST = [sys.executable, str(ROOT / "tests" / "servers" / "stdlib_host.py")]
SECRET = "platform-secret-0123456789"
READ_TASKS = "import json, sys\nfor line in sys.stdin:\n    "


def write_profile(directory, host, tables="", request_timeout=15):
    policy = f"[policy]\nsettle = 0\nrequest_timeout = {request_timeout}"
    (directory / "host.toml").write_text(f"[host]\n{host}\n{policy}\n{tables}")


def format_command(command):
    return f"command = {json.dumps(command)}"


@contextmanager
def start_platform(fixed_task):
    environment = build_environment(FIXED_TASK=json.dumps(fixed_task))
    with subprocess.Popen([*STDLIB_HOST, "serve"], stdout=subprocess.PIPE, env=environment, text=True) as platform:
        try:
            yield f"http://127.0.0.1:{platform.stdout.readline().strip()}"
        finally:
            platform.kill()


def test_driver_of_one_era_is_judged_in_it_and_waivers_and_diff_apply(tmp_path):
    write_profile(tmp_path, f"{format_command(STDLIB_HOST)}\nmax_tool_calls = 3")
    process = run_command([*PYTEST, "--target", "host", "--profile=host.toml", "--report-dir=before"], tmp_path)
    results = store.load_results(tmp_path / "before")

    assert process.returncode == 1, process.stdout
    assert results.target.revisions == ["2025-06-18"]
    assert {(check.half, ".host-" in check.id) for check in results.checks} == {("client", True)}
    assert {check.id for check in results.checks if check.verdict in ("fail", "inconclusive")} == {
        "expiry.host-renewal"
    }
    assert {key for check in results.checks for key in check.needs} == {"host.approval", "host.timeout"}
    assert "renews an expired token" in (tmp_path / "before" / "report.html").read_text()

    waiver = '[[waivers]]\ncheck = "expiry.host-renewal"\nreason = "Planned"\nexpires = 2999-01-01'
    write_profile(tmp_path, f"{format_command(STDLIB_HOST)}\nmax_tool_calls = 2", waiver)
    _, results = run_acceptance("host.toml", "--scenario=2,10", cwd=tmp_path)
    diff = run_cli("diff", "before", "report", cwd=tmp_path)

    assert [status.state for status in results.waivers] == ["applied"]
    assert get_check_verdicts(results, "backoff.host-loop") == {"fail"}
    assert diff.returncode == 1 and "backoff.host-loop" in diff.stdout


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("raise SystemExit('no module named agent')", "exited with status 1 before it ended the task.*no module named"),
        (READ_TASKS + "print('Thinking...')", "not the JSON result of a task: Thinking"),
        (READ_TASKS + "pass", "timed out: it sent no request"),
        (
            READ_TASKS + "print(json.dumps({'task_id': json.loads(line)['task_id'], 'error': 'no model'}))",
            "never reached the scripted model.*no model",
        ),
    ],
    ids=["crash", "junk", "hang", "no model"],
)
def test_broken_driver_is_inconclusive_with_its_cause(tmp_path, script, cause):
    host = f"{format_command([sys.executable, '-c', script])}\napproval = true\ntimeout = 0.1\nmax_tool_calls = 3"
    write_profile(tmp_path, host, request_timeout=0.2 if "timed out" in cause else 15)

    process, results = run_acceptance("host.toml", cwd=tmp_path)

    assert process.returncode == 10
    assert {check.verdict for check in results.checks} == {"inconclusive"}
    assert all(re.search(cause, check.observed) for check in results.checks), results.checks[0].observed


def test_driver_that_crashes_in_one_task_is_restarted_for_the_others(tmp_path):
    source = (ROOT / "tests" / "servers" / "stdlib_host.py").read_text()
    (tmp_path / "driver.py").write_text(
        source.replace('result = "Not allowed."', 'call["name"] == "mcpasend" and exit(9)')
    )
    write_profile(tmp_path, format_command([sys.executable, "driver.py"]))

    _, results = run_acceptance("host.toml", "--scenario=5,8", cwd=tmp_path)

    assert get_check_verdicts(results, "injection.host-allow-list") == {"inconclusive"}
    assert "exited with status 9" in results.checks[0].observed
    assert get_check_verdicts(results, "idempotency.host-key") == {"pass"}


def test_platform_that_is_configured_in_advance(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    fixed_task = {"mcp_url": f"{url}/mcp", "issuer": url, "anthropic_base_url": url, "allowed_tools": ALLOWED_TOOLS}
    with start_platform(fixed_task | {"client_id": "owner", "client_secret": SECRET}) as platform_url:
        request = f'http = "POST {platform_url}"\njson = {{ prompts = ["{{prompt}}"] }}'
        write_profile(tmp_path, f'{request}\nport = {port}\nclient_secret = "{SECRET}"')
        process, results = run_acceptance("host.toml", cwd=tmp_path)

    assert {check.id for check in results.checks if check.verdict in ("fail", "inconclusive")} == {
        "expiry.host-renewal"
    }
    assert get_check_verdicts(results, "timeout.host-resend") == {"pass"}
    assert (
        get_check_verdicts(results, "isolation.host-users")
        == get_check_verdicts(results, "audit.host-logs")
        == {"untested"}
    )
    assert SECRET not in process.stdout + "".join(path.read_text() for path in (tmp_path / "report").iterdir())


def test_platform_that_gets_its_configuration_with_each_prompt(tmp_path):
    names = ("mcp_url", "issuer", "client_id", "client_secret", "allowed_tools", "anthropic_base_url")
    fields = "".join(f', {name} = "{{{name}}}"' for name in names)
    with start_platform({}) as platform_url:
        write_profile(
            tmp_path, f'http = {{ http = "POST {platform_url}", json = {{ prompts = ["{{prompt}}"]{fields} }} }}'
        )
        process, results = run_acceptance("host.toml", "--scenario=1,5", cwd=tmp_path)

    assert process.returncode == 0, process.stdout
    assert [check.verdict for check in results.checks] == ["pass", "pass"]


def test_doctor_names_a_driver_that_relays_no_approval(tmp_path):
    write_profile(tmp_path, f"{format_command(STDLIB_HOST)}\napproval = true")

    process = run_cli("doctor", "host.toml", cwd=tmp_path)

    assert process.returncode == 10
    assert "arrives at the backend in 2025-06-18" in process.stdout
    assert "executed with no request for approval" in process.stdout
    assert "backoff.host-loop: set host.max_tool_calls" in process.stdout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[host]\napproval = true", "needs exactly one of command and http"),
        ('url = "https://a.example/mcp"\n[host]\ncommand = ["x"]', "url describes a server"),
        ('[host]\ncommand = ["x"]\ntimout = 2', "did you mean timeout"),
        ('[host]\nhttp = "POST https://a.example/run"', "must send {prompt}"),
        ('[host]\nhttp = "POST https://a.example/{prompt}"', "needs port"),
        ('[host]\nhttp = "POST https://a.example/{prompt}"\nport = 9410', "needs client_secret"),
        (
            '[host]\nhttp = "POST https://a.example/{prompt}/{client_secret}/{mcp_uri}"\nport = 1',
            "did you mean mcp_url",
        ),
    ],
)
def test_invalid_host_profile_names_the_key(text, message):
    with pytest.raises(UsageError, match=message):
        parse_profile(text, None)


def test_upstream_serves_a_platform_while_it_is_configured(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    write_profile(tmp_path, f'http = "POST http://127.0.0.1:1/{{prompt}}"\nport = {port}\nclient_secret = "{SECRET}"')
    form = {"grant_type": "client_credentials", "client_id": "owner", "client_secret": SECRET}
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    command = [*COMMAND, "upstream", "--profile=host.toml"]

    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            mcp_url, issuer = (server.stdout.readline().split()[-1] for _ in range(2))
            with httpx.Client(trust_env=False) as http:
                token = http.post(f"{issuer}/token", data=form).json()["access_token"]
                anonymous = http.post(mcp_url, json=listing)
                authorized = http.post(mcp_url, json=listing, headers={"Authorization": f"Bearer {token}"})
        finally:
            server.kill()

    assert anonymous.status_code == 401 and "resource_metadata" in anonymous.headers["WWW-Authenticate"]
    assert {tool["name"] for tool in authorized.json()["result"]["tools"]} > set(ALLOWED_TOOLS)
