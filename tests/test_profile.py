"""Equivalent spellings of a profile load alike, and an error in one is reported before any request."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest

from mcp_acceptance.profile.loading import load_profile
from onboarding_support import SERVERS, invoke_cli, serve_service
from processes import ROOT, launch_reference, launch_test_server

PROFILE = """\
name = "Acme Helpdesk"
url = "https://mcp.acme.example/mcp"
not_offered = [3]

[policy]
revocation_window = "60s"

[approval]
style = "ticket"

[audit]
files = ["logs/new/audit.jsonl"]

[[waivers]]
check = "isolation.session"
reason = "Fixed in March"
expires = 2027-03-31
"""
SCHEMA = ROOT / "docs" / "profile.schema.json"


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    with serve_service("payments", tmp_path_factory.mktemp("target")) as service:
        yield service


def load_content(content, directory):
    (directory / "profile.toml").write_bytes(content)
    return load_profile(directory / "profile.toml").model_dump()


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("name =", "\ufeffname ="),
        ("\n", "\r\n"),
        *(
            ('"60s"', spelling)
            for spelling in ("60", "60.0", '"60"', '"60 s"', '"1min"', '"1 Minute"', '"PT1M"', '"60000ms"')
        ),
        ('"60s"', '"0m 60s"'),
        ('"logs/new/audit.jsonl"', r"'logs\new\audit.jsonl'"),
        ('"logs/new/audit.jsonl"', r'".\\logs\\new\\audit.jsonl"'),
        ('["logs/new/audit.jsonl"]', '"logs/new/audit.jsonl"'),
        ("[3]", "3"),
        ("[3]", '["3"]'),
        ('"ticket"', '" Ticket "'),
        ("isolation.session", "Isolation.Session"),
        ("Acme Helpdesk", "Acme\u00a0Helpdesk "),
        ('"Fixed in March"', '"""\nFixed\nin March\n"""'),
        ("2027-03-31", '"31 March 2027"'),
        ('"https://mcp.acme.example/mcp"', '" https://mcp.acme.example/mcp "'),
    ],
)
def test_equivalent_spelling_loads_the_same_profile(original, replacement, tmp_path):
    assert original in PROFILE
    assert load_content(PROFILE.replace(original, replacement).encode(), tmp_path) == load_content(
        PROFILE.encode(), tmp_path
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("polcy.settle = 1", "line 2: polcy is not a known key; did you mean policy?"),
        ("policy.Settle = 1", "policy.Settle is not a known key; did you mean settle?"),
        ('steps.get = { tol = "a" }', "steps.get.tol is not a known key; did you mean tool?"),
        ('policy.settle = "soon"', "line 2: policy.settle is not a duration"),
        ('policy.settle = "1,5s"', "policy.settle is not a duration"),
        ("policy.settle = -1", "policy.settle is not a duration"),
        ("policy.request_timeout = 0", "policy.request_timeout must be longer than zero"),
        ("policy.settle = 60s", 'at line 2, column 19); text and durations need quotes, as in "60s"'),
        ("read_only = True", "true and false are written in lower case"),
        ("name = \u201cAcme\u201d", "curly quotes"),
        ('name\u00a0= "Acme"', "no-break space"),
        (r'audit.files = ["C:\Users\jo\audit.log"]', "write a Windows path or a pattern in 'single quotes'"),
        (r'audit.files = ["logs\new.log"]', "line 2: audit.files holds a backslash escape"),
        ("not_offered = [12]", "not_offered should be less than or equal to 11"),
        ("policy = 1", "policy should be a table"),
        ("rate_limit.calls = 5", "rate_limit.per is missing"),
        ('rate_limit = { calls = 5, per = 1, refusal = "(" }', "rate_limit.refusal is not a regular expression"),
        ('approval.style = "form"', "approval.style should be 'ticket', 'elicitation' or 'host'"),
        ('identities.owner.token = "${NO_SUCH_VARIABLE}"', "token reads the environment variable NO_SUCH_VARIABLE"),
        ('identities.outsidr.token = "t"', "identities.outsidr is not a role, and no `as` names it; did you mean"),
        ('identities.owner.client_id = "c"', "identities.owner needs oauth.issuer"),
        ('identities.owner = { token = "t", login = true }', "identities.owner gives both token and login"),
        ('oauth.issuer = "id.example"', "oauth.issuer is not an http:// or https:// URL"),
        ('network.ca = "absent.pem"', "network.ca names a file that does not exist"),
        ('steps.read = { tool = "a", command = ["b"] }', "steps.read needs exactly one of"),
        ('steps.read = { tool = "a", ok = "a[" }', "steps.read.ok is not a JMESPath expression"),
        ('steps.read = { tool = "a", as = "approver" }', "steps.read.as names approver, which is not under"),
        ('steps.create = { tool = "a", arguments.b = "x" }', "steps.create must send {marker}"),
        ('steps.get = { tool = "a", arguments.b = "{markr}" }', "steps.get uses {markr}, which is not a placeholder"),
        ('steps.delete = { tool = "a" }', "steps.delete must name its record by {id} or {marker}"),
        ('read_only = true\nsteps.risky.tool = "a"', "line 3: steps.risky writes, but the profile says read_only"),
        ('idempotency = { argument = "a", header = "b" }', "idempotency gives both argument and header"),
        ('waivers = [{ check = "a", reason = "b", expires = "03/04/2027" }]', "expires is not an unambiguous date"),
        ('waivers = [{ check = "isolation.sesion", reason = "b", expires = 2099-01-01 }]', "isolation.session?"),
    ],
)
def test_error_is_reported_before_any_request(line, expected, target, tmp_path):
    path = tmp_path / "profile.toml"
    path.write_text(f'url = "{target.url}"\n{line}\n', encoding="utf-8")
    status, output = invoke_cli("run", path, "--report-dir", tmp_path / "report")
    assert (status, target.requests) == (4, [])
    assert expected in output


@pytest.mark.parametrize(("encoding", "line"), [("cp1252", 2), ("utf-16", 1)])
@pytest.mark.parametrize("subcommand", ["run", "doctor", "init", "inspect"])
def test_file_that_is_not_utf8(subcommand, encoding, line, target, tmp_path):
    (tmp_path / "profile.toml").write_text(f'url = "{target.url}"\nname = "Müller"\n', encoding=encoding)
    status, output = invoke_cli(subcommand, tmp_path / "profile.toml")
    assert (status, target.requests) == (4, [])
    assert f"line {line}: the file is not UTF-8" in output


def test_paths_and_commands_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "profile.toml").write_text(
        'url = "https://mcp.acme.example/mcp"\naudit.files = ["~/audit.log", "~no-such-user.log"]\n'
        'identities.owner.command = ["~/get-token", "a~/b"]\n'
    )

    profile = load_profile(Path("~/profile.toml"))

    assert profile.audit.files == [str(tmp_path / "audit.log"), str(tmp_path / "~no-such-user.log")]
    assert profile.owner.command == [str(tmp_path / "get-token"), "a~/b"]


def test_published_schema_is_current():
    assert invoke_cli("init", "--schema") == (0, SCHEMA.read_text()), f"Run: mcp-acceptance init --schema > {SCHEMA}"


def test_real_profiles_fit_the_schema_and_a_misspelled_key_does_not(tmp_path):
    schema = json.loads(SCHEMA.read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    texts = [PROFILE, *(path.read_text() for path in ROOT.glob("examples/*/profile.toml"))]
    for name in SERVERS:
        with serve_service(name, tmp_path) as service:
            texts.append(service.render_profile())
    for launcher in (launch_reference(), launch_test_server("gateway")):
        with launcher as profile:
            texts.append(profile.read_text())
    for text in texts:
        validator.validate(tomllib.loads(text))
    assert not validator.is_valid({"steps": {"read": {"tol": "a"}}})
    assert not validator.is_valid({"approval": {"style": "form"}})


def test_manual_names_every_key_and_its_examples_fit():
    schema = json.loads(SCHEMA.read_text())
    manual = "".join(
        (ROOT / "docs" / page).read_text() for page in ("profile.md", "coverage.md", "gateways.md", "operations.md")
    )
    named = {word for quoted in re.findall(r"`([^`\n]+)`", manual) for word in re.findall(r"\w+", quoted)}
    assert {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())} <= named
    examples = re.findall(r"```toml\n(.*?)```", manual, re.S)
    assert examples
    for example in examples:
        jsonschema.validate(tomllib.loads(example), schema)
