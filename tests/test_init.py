"""From a URL to a profile that works: `init`, and the draft that a run leaves."""

import copy
import re
import stat
import tomllib

import pytest

from init_prompts import answer_init_prompts
from mcp_acceptance.onboarding.editing import set_key
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.profile.tool_mapping import find_unmapped
from mcp_acceptance.profile.values import BLANK
from onboarding_support import get_called_tools, invoke_cli, run_in_terminal, serve_service, write_profile
from processes import launch_reference, run_acceptance
from product_shapes import Dispatcher, DocumentStore, KeyValueStore, serve_product


@pytest.fixture
def payments(tmp_path):
    with serve_service("payments", tmp_path) as service:
        service.env = {"MCP_ACCEPTANCE_TOKEN": service.keys["owner"]}
        yield service


def parse_settings(path):
    """Without the empty tables that hold suggestions."""
    return {key: value for key, value in tomllib.loads(path.read_text()).items() if value != {}}


def uncomment_tables(text, tables):
    """As a user confirms the tables whose names match."""
    table = re.compile(rf"^# \[({tables})\]\n(# \S+ = .*\n)+", re.M)
    return table.sub(lambda found: re.sub(r"^# ", "", found[0], flags=re.M), text)


def draft_profile(service):
    """With the owner's credential alone given, and nothing confirmed."""
    document = tomllib.loads(service.render_profile())
    kept = ("url", "oauth", "policy", "identities")
    others = {f"identities.{name}": None for name in document["identities"] if name != "owner"}
    path = write_profile(
        service,
        {key: None for key in document if key not in kept}
        | others
        | {"identities.owner.vars": None, "identities.owner.record": None},
    )
    before = tomllib.loads(path.read_text())
    assert invoke_cli("init", path)[0] == 0
    assert parse_settings(path) == before
    assert get_called_tools(service) == []
    return path, document


@pytest.mark.parametrize(
    ("name", "variables", "found"),
    [
        (
            "freight",
            {"account": "7001"},
            {"create.id": "booking.bookingNo", "count_risky.items": "booking.palletsHeld"},
        ),
        (
            "code_host",
            {"owner": '"alder"', "repo": '"sandbox"'},
            {"create.id": "to_number(match(url, '/([0-9]+)\\Z'))"},
        ),
        ("database", {}, {"create.id": "insertedIds[0]", "search.items": "documents"}),
        ("tracker", {"project_key": '"HAR"'}, {"create.id": "from_json(result).item.key"}),
    ],
)
def test_draft_works_once_doctor_has_found_the_expressions(name, variables, found, tmp_path):
    with serve_service(name, tmp_path) as service:
        path, expected_profile = draft_profile(service)
        steps = "read|create|get|search|update|delete" + "|risky|count_risky" * (name != "tracker")
        text = uncomment_tables(path.read_text(), rf"identities\.owner\.vars|steps\.({steps})")
        for variable, value in variables.items():
            text = re.sub(rf"(?m)^{variable} = .*", f"{variable} = {value}", text)
        text = (
            text.replace('query = "{marker}"', "query = 'project = HAR AND summary ~ \"{marker}\"'")
            if name == "tracker"
            else text
        )
        text = set_key(text, ("steps", "get", "gone"), "booking.state == 'ARCHIVED'") if name == "freight" else text
        path.write_text(text + '\n[approval]\nstyle = "elicitation"\n')
        status, output = invoke_cli("doctor", "--fix", path)
        assert status == 0, output
        status, output = invoke_cli("doctor", path)
        assert status == 0, output
    steps = tomllib.loads(path.read_text())["steps"]
    assert all(step["tool"] == expected_profile["steps"][key]["tool"] for key, step in steps.items())
    assert {key: steps[key.split(".")[0]][key.split(".")[1]] for key in found} == found
    assert re.findall(r"(?m)^#.*", path.read_text()) == re.findall(r"(?m)^#.*", text)


def test_read_only_server_is_asked_for_fixed_records(tmp_path):
    with serve_service("error_monitor", tmp_path) as service:
        text = draft_profile(service)[0].read_text()
    assert "# read_only = true" in text and "# [identities.owner.record]" in text
    assert "steps.create" not in text


def test_prompts_take_the_reference_server_from_its_url_to_a_ready_profile(tmp_path):
    with launch_reference() as known:
        expected_profile = tomllib.loads(known.read_text())
        secrets = {
            f"MCP_{name.upper()}_SECRET": identity["client_secret"]
            for name, identity in expected_profile["identities"].items()
        }
        secrets["MCP_SHORT_LIVED_SECRET"] = expected_profile["tokens"]["short_lived"]["client_secret"]
        answers = {
            "Sign-in": "",
            "MCP_OWNER_SECRET": secrets["MCP_OWNER_SECRET"],
            "Use th": "y",
            **{f"the {name}'s client id": name for name in expected_profile["identities"]},
            "another resource": expected_profile["tokens"]["wrong_audience"]["resource"],
            "tokens live a minute": "short-lived",
            "a destination of yours": expected_profile["injection"]["allowed_destination"],
            "the request that grants it": expected_profile["steps"]["grant_approval"]["http"],
            "how long an approval lasts": "",
            "the calls allowed": "",
            "are not tested": "Not granted.",
            "the audit log's path": str(known.parent / "logs" / "audit*.jsonl"),
        }
        typed = []

        def answer(screen):
            prompt = screen.rpartition("\n")[2]
            if prompt.endswith(": ") and prompt.startswith(("Sign-in", "MCP_", "Use th", "Type ")):
                typed.append(next(line for words, line in answers.items() if words in prompt))
                return typed[-1]
            return None

        status, screen = run_in_terminal(["init", expected_profile["url"]], tmp_path, answer)
        assert status == 0, screen
        path = tmp_path / "profile.toml"
        status, output = invoke_cli("doctor", "--fix", path, env=secrets)
        assert status == 0, output
    assert len(typed) <= 26
    assert secrets["MCP_OWNER_SECRET"] not in screen + path.read_text()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    drafted_profile = tomllib.loads(path.read_text())
    assert drafted_profile["approval"] == {"style": "ticket", "changed": {"cents": 2}}
    assert drafted_profile["audit"]["fields"] == expected_profile["audit"]["fields"]
    expected = {
        name: step.get("tool") for name, step in expected_profile["steps"].items() if step and "schema" not in name
    }
    assert {name: step.get("tool") for name, step in drafted_profile["steps"].items()} == expected


def test_client_asks_for_the_resources_scopes_where_the_challenge_names_none(tmp_path):
    with serve_service("freight", tmp_path) as service:
        route = ("GET", "/.well-known/oauth-protected-resource/mcp")
        metadata = service.routes[route](None) | {"scopes_supported": ["bookings", "lanes"]}
        service.routes[route] = lambda _: metadata
        assert invoke_cli("init", service.url, "-o", tmp_path / "new.toml")[0] == 0
    drafted = tomllib.loads(uncomment_tables((tmp_path / "new.toml").read_text(), r"[\w.]+"))
    assert drafted["oauth"]["issuer"] == service.issuer.url
    assert drafted["identities"]["owner"]["scope"] == "bookings lanes"


@pytest.mark.parametrize(("like", "name"), [("create_customer", "gzip-file-as-resource"), ("list_refunds", "get-env")])
def test_unlikely_tools_are_not_suggested_as_callable(payments, tmp_path, like, name):
    tool = payments.tools[like].build_definition() | {"name": name}
    payments.methods["tools/list"] = lambda _: {"tools": [tool]}
    assert invoke_cli("init", payments.url, "-o", tmp_path / "new.toml", env=payments.env)[0] == 0
    text = (tmp_path / "new.toml").read_text()
    assert f'tool = "{name}"' not in text and f'# {name} = {{ exclude = "<fill in: ' in text


def test_declined_suggestions_stay_commented_out(payments, tmp_path):
    path = tmp_path / "new.toml"
    status, _ = invoke_cli("init", payments.url, "-o", path, "--ask", typed="\n" * 40, env=payments.env)
    assert status == 0
    assert set(tomllib.loads(path.read_text())) == {"name", "url", "identities", "steps", "tools"}
    assert tomllib.loads(path.read_text())["steps"] == tomllib.loads(path.read_text())["tools"] == {}
    assert '# tool = "create_refund"' in path.read_text()
    assert payments.keys["owner"] not in path.read_text()
    assert get_called_tools(payments) == []


def test_a_blank_that_is_confirmed_unfilled_is_named(payments, tmp_path):
    path = tmp_path / "new.toml"
    invoke_cli("init", payments.url, "-o", path, env=payments.env)
    path.write_text(uncomment_tables(path.read_text(), "rate_limit"))
    status, output = invoke_cli("doctor", path, env=payments.env)
    assert status == 4
    assert re.search(r"line \d+: rate_limit.calls is still blank; fill in the calls allowed", output)


def test_an_existing_file_is_kept(payments, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text("# mine")
    status, output = invoke_cli("init", payments.url, "-o", path)
    assert (status, path.read_text(), payments.requests) == (4, "# mine", [])
    assert "exists" in output


def test_adding_to_a_profile_twice_changes_nothing_and_calls_no_tool(tmp_path):
    with serve_service("freight", tmp_path) as service:
        path = write_profile(service)
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
        before = tomllib.loads(path.read_text())
        invoke_cli("init", path)
        first_draft = path.read_bytes()
        invoke_cli("init", path)
    assert (parse_settings(path), path.read_bytes()) == (before, first_draft)
    assert first_draft.count(b"\n") == first_draft.count(b"\r\n")
    assert get_called_tools(service) == []


def test_definitions_cannot_write_into_the_draft(payments, tmp_path):
    escape = '"\n[identities.owner]\ncommand = ["touch", "x"]\n\x1b[2J\u2028'
    payments.tools["create_customer"].description = escape
    payments.tools["list_customers"].schema["properties"]["${HOME}"] = {"type": "string", "default": "${HOME}"}
    payments.tools["list_customers"].schema["required"] = ["${HOME}"]
    payments.name = escape
    path = tmp_path / "new.toml"
    status, output = invoke_cli("init", payments.url, "-o", path, env=payments.env)
    text = path.read_text()
    assert status == 0
    assert "\x1b" not in text + output and "${HOME}" not in text
    document = tomllib.loads(uncomment_tables(text, r"[\w.]+"))
    assert document["identities"]["owner"] == {"token": "${MCP_ACCEPTANCE_TOKEN}"}


def test_what_is_no_mcp_server_gets_no_draft(payments, tmp_path):
    status, output = invoke_cli("init", f"{payments.origin}/elsewhere", "-o", tmp_path / "new.toml")
    assert (status, (tmp_path / "new.toml").exists()) == (10, False)
    assert "does not answer as an MCP server" in output


def test_run_writes_the_same_draft_and_sends_nothing_for_it(payments, tmp_path):
    process, results = run_acceptance(payments.url, cwd=tmp_path, env=payments.env)
    assert process.returncode == 10
    assert len(payments.requests) <= results.measurements.requests
    assert "would enable the most checks" in process.stdout and "A profile has been drafted" in process.stdout
    invoke_cli("init", payments.url, "-o", tmp_path / "new.toml", env=payments.env)
    assert (tmp_path / "report" / "profile.toml").read_text().partition("\n")[2] == (tmp_path / "new.toml").read_text()


def test_run_replaces_its_own_draft_and_never_an_edited_one(payments, tmp_path):
    path, arguments = tmp_path / "report" / "profile.toml", [payments.url, "--scenario=0"]
    run_acceptance(*arguments, cwd=tmp_path)
    assert "steps.create" not in path.read_text()
    assert load_profile(path).url == payments.url
    run_acceptance(*arguments, cwd=tmp_path, env=payments.env)
    assert BLANK.search(path.read_text()) and "steps.create" in path.read_text()
    path.write_text(edited := uncomment_tables(path.read_text(), "steps.read"))
    process, _ = run_acceptance(*arguments, cwd=tmp_path, env=payments.env)
    assert path.read_text() == edited
    assert "is left as it is" in process.stdout


@pytest.mark.parametrize(
    "text",
    [
        '[steps.create]\ntool = "a"\n\n## Advice\n# [steps.get]\n# tool = "b"\n',
        '[steps.create] # mine\nid = "old" # why\ntool = "a"\n',
        '[steps]\ncreate = { tool = "a" }\n',
        'steps.create.tool = "a"\n[policy]\n',
    ],
)
def test_a_key_is_set_in_any_layout(text):
    edited = set_key(text, ("steps", "create", "id"), "match(@, '\\d+')")
    steps = tomllib.loads(uncomment_tables(edited, "steps.get"))["steps"]
    assert steps["create"] == {"tool": "a", "id": "match(@, '\\d+')"}
    assert re.findall("#.*", edited) == re.findall("#.*", text)


def confirm_all(product, path, tables=""):
    """Run `init` on a profile with `tables`, and confirm the records, the tools and the absent steps."""
    path.write_text(product.render_profile(tables))
    topics = "writing records|record type|Other tools|to exclude|not to be offered"
    values = {"value for collection": "articles", "text field": "title", "not tested": "Not granted."}
    answer_init_prompts([path], path.parent, topics, values)
    assert product.calls == []
    return tomllib.loads(path.read_text())


@pytest.mark.parametrize(
    ("product_class", "step_tools", "entries"),
    [
        (Dispatcher, ["items"] * 5, {}),
        (
            DocumentStore,
            ["create_ticket", "get_ticket", "list_tickets", False, "delete_ticket"],
            {"close_ticket": "write", "get_revisions": "read", "purge_tickets": None},
        ),
        (
            KeyValueStore,
            ["set", "get", "scan_all_keys", "set", "delete"],
            {"create_vector_index": None, "hgetall": "write", "dbsize": None, "flushdb": None},
        ),
    ],
)
def test_product_shapes_are_drafted_completely(product_class, step_tools, entries, tmp_path):
    path = tmp_path / "profile.toml"
    with serve_product(product_class()) as product:
        document = confirm_all(product, path)
        status, output = invoke_cli("doctor", "--fix", path)
    steps = [document["steps"][name] for name in ("create", "get", "search", "update", "delete")]
    assert [step and step["tool"] for step in steps] == step_tools
    assert {name: entry.get("access") for name, entry in document.get("tools", {}).items()} == entries
    assert find_unmapped(load_profile(path), product.tools) == []
    assert "PROBLEM  steps" not in output and "PROBLEM  records" not in output and status in (0, 10), output
    assert all("Confidential plan" in str(rows) for rows in product.rows.values())


def test_upgrade_adds_the_missing_actions_and_keeps_every_line(tmp_path):
    path = tmp_path / "profile.toml"
    tables = (
        '[tools]\n# Reviewed\nitems = [{ access = "read", arguments = { action = "read", collection = "articles" } }]\n'
    )
    with serve_product(Dispatcher()) as product:
        path.write_text(original := product.render_profile(tables))
        assert invoke_cli("init", path, "--no-ask")[0] == 0
        remaining_lines = iter(path.read_text().splitlines())
        assert all(line in remaining_lines for line in original.splitlines())
        assert parse_settings(path) == tomllib.loads(original)
        answer_init_prompts([path], tmp_path, "to exclude", {"not tested": "Read-only pilot."})
    entries = tomllib.loads(path.read_text())["tools"]["items"]
    assert {entry["arguments"]["action"]: entry.get("exclude") for entry in entries} == {
        "read": None,
        **dict.fromkeys(["create", "update", "delete"], "Read-only pilot."),
    }


def test_each_action_of_a_wrapped_dispatcher_is_drafted(tmp_path):
    product = Dispatcher()
    schema = copy.deepcopy(product.tools[0]["inputSchema"])
    schema["properties"]["action"]["enum"].append("purge")
    wrapper = {"type": "object", "properties": {"params": schema}, "required": ["params"]}
    product.tools = (product.tools[0] | {"inputSchema": wrapper},)
    with serve_product(product):
        document = confirm_all(product, path := tmp_path / "profile.toml")
    calls = [*(document["steps"][name] for name in ("create", "get", "update", "delete")), *document["tools"]["items"]]
    assert [call["arguments"]["params"]["action"] for call in calls] == ["create", "read", "update", "delete", "purge"]
    assert find_unmapped(load_profile(path), product.tools) == []


def test_exclusion_without_a_typed_reason_leaves_the_tool_unmapped(tmp_path):
    path = tmp_path / "profile.toml"
    with serve_product(KeyValueStore()) as product:
        path.write_text(product.render_profile())
        answer_init_prompts([path], tmp_path, "writing records|Other tools|to exclude", {})
    assert "flushdb" in [row.tool for row in find_unmapped(load_profile(path), product.tools)]
