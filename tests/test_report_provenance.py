"""The profile, the accounts and the evaluator that a report records."""

import getpass
import hashlib
import os
import tomllib

import pytest

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model import store
from mcp_acceptance.plugin.profile_redaction import redact_profile, render_profile
from mcp_acceptance.plugin.provenance import get_evaluator
from mcp_acceptance.profile.loading import parse_profile
from processes import run_cli
from stub_server import TOOL, serve_stub


def redact_text(text):
    return render_profile(redact_profile(text, str))


@pytest.mark.parametrize(
    "text",
    [
        "# hunter2\nname = 'a' # hunter2",
        "identities.owner = { token = 'hunter2', client_secret = 'hunter2', refresh_token = '${A}hunter2' }",
        "identities.tools = { token = 'hunter2' }",
        "second_credential.revocable.token = 'hunter2'",
        "steps.revoke.json.command = ['hunter2']",
        "identities.owner.sign.key = 'hunter2'",
        "identities.owner.headers.X-Team = 'hunter2'",
        "identities.owner.params.pin = 2222",
        "identities.owner.vars.apiKey = 'hunter2'",
        "identities.owner.command = ['/home/hunter2/bin/login', '-p', 'hunter2']",
        "tokens.expired.token = 'hunter2'",
        "upstream = { control_key = 'hunter2', credential = 'Bearer hunter2' }",
        "network.proxy = 'http://me:hunter2@proxy.example:3128'",
        "network.proxy = 'me:hunter2@proxy.example:3128'",
        "network.ca = 'C:\\Users\\hunter2\\ca.pem'",
        "audit.files = ['/home/hunter2/audit.log', '~hunter2/audit.log']",
        "policy = '/home/hunter2/policy.toml'",
        "url = 'https://a.example/mcp?k=hunter2&hunter2#hunter2'",
        "url = '${BASE}/mcp?k=hunter2'",
        "steps.revoke.http = 'POST https://a.example/hooks/hunter2hunter2hunter2/run'",
        "steps.revoke = { json = { a = ['hunter2'] }, form = { b = 'hunter2' }, manual = 'Enter hunter2.' }",
        "records.note.steps.get.arguments.auth = { user = 'a', value = 'hunter2' }",
        "tools.items = [{ arguments = { password = 'hunter2' } }]",
    ],
)
def test_no_literal_secret_or_absolute_path_is_recorded(text):
    redacted = redact_text(text)

    assert "hunter2" not in redacted and "2222" not in redacted
    assert tomllib.loads(redacted).keys() == tomllib.loads(text).keys()


def test_what_defines_the_calls_is_kept():
    text = """
        url = "https://mcp.acme.example/v1/mcp?team=${TEAM}"
        oauth.token_endpoint = "https://login.acme.example/oauth/token"
        identities.owner = { client_id = "agent", client_secret = "${SECRET}", headers = { X-Key = "Bearer ${KEY}" } }
        steps.get = { tool = "get_token", arguments = { key = "{id}", author = "me", limit = 5 } }
        tools.get_api_key = { exclude = "Returns a secret." }
        tools.command = [{ access = "read", arguments = { command = "list" } }]
        waivers = [{ check = "audit.no-echo", reason = "Due in March", expires = 2027-03-31 }]
    """

    assert tomllib.loads(redact_text(text)) == tomllib.loads(text)


def test_the_evaluator_is_the_override_then_the_ci_actor_then_the_user(monkeypatch):
    monkeypatch.setattr(os, "environ", {"USER": "dana"})
    assert get_evaluator() == getpass.getuser() == "dana"

    os.environ["GITHUB_ACTOR"] = "octocat"
    assert get_evaluator() == "octocat"

    os.environ["MCP_ACCEPTANCE_EVALUATOR"] = "Dana Ortiz"
    assert get_evaluator() == "Dana Ortiz"


def test_a_run_records_its_profile_and_accounts_without_secrets(tmp_path):
    environment = {"TENANT": "hunter2-tenant", "MCP_ACCEPTANCE_EVALUATOR": "Dana Ortiz"}
    profile = tmp_path / "acme.toml"
    with serve_stub() as server:
        profile.write_text(f"""
            url = "{server.url}"
            audit.other_logs = '{tmp_path / "server.log"}'
            identities.owner = {{ token = "hunter2-token", tenant = "${{TENANT}}", actor = "agent-1" }}
            identities.outsider.headers.X-Api-Key = "hunter2-key"
            steps.read.tool = "{TOOL["name"]}"
        """)
        run_cli("run", profile, "--scenario=0", "--report-dir=out", cwd=tmp_path, env=environment)

    results = store.load_results(tmp_path / "out")
    provenance = results.provenance
    assert provenance.evaluator == "Dana Ortiz"
    assert [(account.role, account.credential, account.tenant) for account in provenance.accounts] == [
        ("owner", "token", "${TENANT}"),
        ("outsider", "headers", None),
    ]
    assert tomllib.loads(provenance.profile)["steps"] == {"read": {"tool": TOOL["name"]}}
    assert provenance.profile_digest == hashlib.sha256(provenance.profile.encode()).hexdigest()
    assert all(check.severity for check in results.checks)
    for path in (tmp_path / "out").iterdir():
        assert "hunter2" not in path.read_text() and str(tmp_path) not in path.read_text(), path.name


@pytest.mark.parametrize(
    "text",
    [
        "host.command = ['driver', '--api-key=hunter2hunter2']",
        "url = 'http://localhost/'\nsteps.read.command = ['read', '--password', 'hunter2hunter2']",
        "url = 'http://localhost/'\nsteps.read = { tool = 'read', arguments.auth.apiKey = 'hunter2hunter2' }",
    ],
)
def test_literal_secret_in_a_command_or_request_is_masked_in_evidence(text):
    secrets = RunContext(parse_profile(text, None)).secrets

    assert "hunter2" not in secrets.redact_text("sent hunter2hunter2")
