"""`[tools]` finds a defect in any one tool, never sends an unsafe write, and reports what it did not cover."""

import json
import random
import tomllib
from urllib.request import Request, urlopen

import pytest

from init_prompts import answer_init_prompts
from mcp_acceptance.drivers.tool_entries.arguments import ArgumentBuilder
from mcp_acceptance.experiments.argument_mutations import build_mutations, truncate_mutations
from mcp_acceptance.judgment.tool_definitions import is_dispatcher
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.profile.loading import parse_profile
from mcp_acceptance.profile.tool_mapping import find_unmapped
from processes import launch_test_server, run_acceptance, run_cli

KINDS = ("show", "fetch", "export", "find", "measure", "annotate", "star", "estimate", "close", "discard")
OPTIONS = ("--revision=2026-07-28", "-k", "tool-read or isolation.tool-write or no-token")
OTHER_ENTRIES = """
purge_tickets = { access = "write" }
purge_old_tickets = { access = "write", record = "default" }
reset_tickets = { access = "write", record = "default" }
delete_user = { access = "write" }
assign_ticket = { access = "write" }
forward_ticket = { access = "write" }
rename_workspace = { access = "write", arguments = { name = "{marker}" } }
archive = [{ access = "write", arguments = { action = "hide" } }, { exclude = "Unused." }]
close_on_board = { access = "write", record = "default", arguments = { board = "other" } }
copy_ticket = { access = "write" }
touch_ticket = { access = "write" }
get_version = { access = "read" }
get_verison = { access = "read" }
tickets = [
  { access = "read", arguments = { action = "show" } },
  { exclude = "Admins.", arguments = { action = "purge" } },
]
"""
WORKFLOW_ENTRIES = """
find_published_ticket = { access = "read" }
list_revisions = { access = "read" }
list_labels = { access = "read" }
get_revision = { access = "read", ids_from.revision_id = "tools.list_revisions" }
publish_ticket = { access = "write" }
unpublish_ticket = { access = "write" }
restore_revision = { access = "write", ids_from.revision_id = "tools.list_revisions" }
remove_label = { access = "write", ids_from.label_id = "tools.list_labels" }
clone_ticket = { access = "write" }
link_ticket = { access = "write", arguments = { destination_id = "{other_id}" } }
file_ticket = { access = "write" }
"""
WORKFLOW_TOOLS = {
    "find_published_ticket",
    "get_revision",
    "unpublish_ticket",
    "restore_revision",
    "clone_ticket",
    "link_ticket",
}


def get_failed_tools(results, prefix):
    checks = [check for check in results.checks if check.id.startswith(prefix)]
    return {operation.tool for check in checks for operation in check.operations if operation.verdict == "fail"}


def call_as_owner(profile, tool):
    document = tomllib.loads(profile.read_text())
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": {}}}
    headers = {
        "Authorization": f"Bearer {document['identities']['owner']['token']}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2025-11-25",
    }
    with urlopen(Request(document["url"], json.dumps(message).encode(), headers)) as response:
        return json.loads(json.load(response)["result"]["content"][0]["text"])


def test_defect_in_one_of_50_tools_fails_its_scenario_and_names_the_tool(tmp_path):
    generator = random.Random(14)
    samples = [generator.sample(range(index, 50, len(KINDS)), 2) for index in range(len(KINDS))]
    unscoped, unauthenticated = ({f"{KINDS[pair[side] % 10]}_{pair[side]}" for pair in samples} for side in (0, 1))
    defects = [f"--defect=unscoped:{tool}" for tool in unscoped]
    defects += [f"--defect=unauthenticated:{tool}" for tool in unauthenticated]
    with launch_test_server("many_tools", *defects) as profile:
        process, results = run_acceptance(profile, *OPTIONS, cwd=tmp_path)

    assert process.returncode == 1
    assert get_failed_tools(results, "isolation.") == unscoped
    assert get_failed_tools(results, "audience.") == unauthenticated
    rows = [row for row in results.coverage if row.tool.partition("_")[2].isdigit()]
    assert {row.tool: {number: row.verdicts[number] for number in (1, 4)} for row in rows} == {
        tool: {1: "fail" if tool in unauthenticated else "pass", 4: "fail" if tool in unscoped else "pass"}
        for tool in (f"{KINDS[index % 10]}_{index}" for index in range(50))
    }
    assert not results.left_behind


def test_unsafe_and_unmapped_tools_are_never_called(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOL_COUNT", "10")
    with launch_test_server("many_tools", "--variant=sequential-ids", "--variant=other-tools") as profile:
        text = profile.read_text().replace("export_2 =", "# =") + OTHER_ENTRIES
        profile.write_text('identities.owner.vars.board = "own"' + text)
        _, results = run_acceptance(profile, *OPTIONS, cwd=tmp_path)
        called = set(profile.with_name("calls.log").read_text().split())
        remaining = call_as_owner(profile, "export_2")

    rows = {(row.tool, row.action) if row.action else row.tool: row for row in results.coverage}
    untested = {
        "purge_tickets": "tools.purge_tickets.arguments",
        "purge_old_tickets": "tools.purge_old_tickets.arguments.before_id",
        "reset_tickets": "tools.reset_tickets.arguments",
        "delete_user": "tools.delete_user.record",
        "discard_9": "tools.discard_9.record",
        "assign_ticket": "tools.assign_ticket.arguments.assignee_id",
        "forward_ticket": "tools.forward_ticket.arguments.email",
        "rename_workspace": "tools.rename_workspace.arguments",
        "close_on_board": "tools.close_on_board.arguments.board",
        ("archive", "hide"): "tools.archive[0].arguments.kind",
    }
    assert called.isdisjoint([*untested, "export_2", "archive"])
    # Neither a row of this server's search nor copy_ticket's result has an `id`, so the copies cannot be deleted.
    assert len(results.left_behind) == len(remaining["titles"]) > 0
    untested |= {
        "touch_ticket": "changed nothing",
        "get_verison": "did you mean get_version?",
    }
    assert {name for name, row in rows.items() if row.status == "untested"} == untested.keys()
    assert all(text in rows[tool].reason for tool, text in untested.items())
    assert {name for name, row in rows.items() if row.status == "unmapped"} == {"export_2", ("tickets", "hide")}
    assert (rows["tickets", "purge"].status, rows["tickets", "purge"].reason) == ("excluded", "Admins.")
    assert rows["get_version"].verdicts == {1: "pass", 4: "not_applicable"}
    assert "proves nothing about isolation" in rows["get_version"].reason
    assert not get_failed_tools(results, "")


@pytest.mark.parametrize("unscoped", [set(), WORKFLOW_TOOLS], ids=["correct", "unscoped"])
def test_tools_that_need_preparation_or_that_copy_are_judged(tmp_path, monkeypatch, unscoped):
    monkeypatch.setenv("TOOL_COUNT", "3")
    with launch_test_server(
        "many_tools", "--variant=workflow", *(f"--defect=unscoped:{tool}" for tool in unscoped)
    ) as profile:
        text = profile.read_text().replace('request_timeout = "5s"', 'request_timeout = "2s"') + WORKFLOW_ENTRIES
        for tool in ("find_published_ticket", "unpublish_ticket"):
            text = text.replace(f"{tool} = {{", f'{tool} = {{ after = "tools.publish_ticket",')
        profile.write_text(text)
        _, results = run_acceptance(profile, *OPTIONS, cwd=tmp_path)
        called = profile.with_name("calls.log").read_text().split()
        remaining = call_as_owner(profile, "export_2")

    rows = {row.tool: row for row in results.coverage}
    assert get_failed_tools(results, "") == unscoped
    for tool in WORKFLOW_TOOLS:
        assert rows[tool].verdicts == {1: "pass", 4: "fail" if unscoped else "pass"}, rows[tool]
    assert "remove_label" not in called and "the same label_id" in rows["remove_label"].reason
    assert remaining["titles"] == ["Not the run's"]
    assert results.left_behind and all("record epic, which this run did not" in line for line in results.left_behind)


def test_init_drafts_ids_from_and_doctor_finds_after(tmp_path, monkeypatch):
    monkeypatch.setenv("TOOL_COUNT", "0")
    with launch_test_server("many_tools", "--variant=workflow") as profile:
        profile.write_text(profile.read_text().replace('request_timeout = "5s"', 'request_timeout = "2s"'))
        answer_init_prompts([profile], tmp_path, "Other tools", {})
        run_cli("doctor", "--fix", profile, cwd=tmp_path)
        entries = tomllib.loads(profile.read_text())["tools"]

    assert entries["restore_revision"] == {"access": "write", "ids_from": {"revision_id": "tools.list_revisions"}}
    assert entries["clone_ticket"] == {"access": "write"} and "link_ticket" not in entries
    assert {tool: entry["after"] for tool, entry in entries.items() if "after" in entry} == dict.fromkeys(
        ["find_published_ticket", "unpublish_ticket"], "tools.publish_ticket"
    )


@pytest.mark.parametrize(
    ("entry", "decision", "status"), [("", "incomplete", 10), ('"star_*".exclude = "Unused."', "accepted", 0)]
)
def test_unmapped_tool_keeps_the_decision_incomplete(tmp_path, monkeypatch, entry, decision, status):
    monkeypatch.setenv("TOOL_COUNT", "7")
    with launch_test_server("many_tools") as profile:
        text = profile.read_text().replace("star_6 =", "# =").replace("policy = {", "policy = { required = [0],")
        profile.write_text(text + entry)
        process, results = run_acceptance(profile, cwd=tmp_path)

    assert (results.decision, process.returncode) == (decision, status)


def test_arguments_follow_references_and_alternatives():
    schema = {
        "$defs": {
            "Filter": {
                "properties": {
                    "issueIds": {"type": "array", "items": {"type": "integer"}},
                    "since": {"format": "date"},
                },
                "required": ["issueIds", "since"],
            }
        },
        "properties": {
            "filter": {"anyOf": [{"type": "null"}, {"$ref": "#/$defs/Filter"}]},
            "limit": {"type": ["integer", "null"], "maximum": 10},
            "order": {"enum": ["asc", "desc"], "default": "desc"},
            "project": {"type": "string"},
            "assignee_id": {"type": "string"},
        },
        "required": ["filter", "limit", "order"],
    }
    builder = ArgumentBuilder("tools.x", schema, False, {"project": "{project}"}, takes_id=True, has_numeric_ids=True)

    assert builder.build_arguments({}) == {
        "filter": {"issueIds": ["{id}"], "since": "2000-01-01"},
        "limit": 10,
        "order": "desc",
        "project": "{project}",
    }


def test_truncated_mutations_violate_every_argument():
    properties = {"id": {"type": "string", "maxLength": 9}} | {name: {"type": "array"} for name in "abcde"}
    schema = {"type": "object", "properties": properties, "required": ["id"]}
    mutations = truncate_mutations(build_mutations(schema, {"id": "x"}, {"id": "{id}"}, set(), is_write=False), 4)

    assert {mutation.path[0] for mutation in mutations if not mutation.is_coercible} == properties.keys()
    assert len(mutations) <= 4 + len(properties)


def test_generated_flags_do_not_widen_a_write():
    flags = {"cascade": {"type": "boolean", "default": True}, "whole_project": {"type": "boolean"}}
    schema = {"properties": {**flags, "status": {"enum": ["draft", "review", "published"]}}}
    schema["required"] = list(schema["properties"])
    builder = ArgumentBuilder("tools.x", schema, True, {}, takes_id=False, has_numeric_ids=False)

    assert builder.build_arguments({}) == {"cascade": False, "whole_project": False, "status": "review"}


@pytest.mark.parametrize(
    ("properties", "arguments", "unmapped"),
    [
        ({"state": {"enum": ["view", "purge"]}}, '{ state = "view" }', ["purge"]),
        ({"state": {"enum": ["open", "deleted"]}}, "{}", []),
        ({"body": {"properties": {"action": {"enum": ["view", "hide"]}}}}, '{ body.action = "view" }', ["hide"]),
        ({"filter": {"$ref": "#/$defs/Filter"}}, "{}", []),
    ],
)
def test_every_action_is_counted(properties, arguments, unmapped):
    profile = parse_profile(
        f'url = "http://localhost/"\ntools.x = {{ access = "read", arguments = {arguments} }}', None
    )
    operands = {name: {"$ref": "#/$defs/Filter"} for name in ("left", "right", "else")}
    recursive_union = {"Filter": {"oneOf": [{"properties": operands}] * 40}}
    schema = {"$defs": recursive_union, "properties": properties, "required": list(properties)}

    assert [row.action for row in find_unmapped(profile, [{"name": "x", "inputSchema": schema}])] == unmapped


@pytest.mark.parametrize(
    ("properties", "unmapped"),
    [
        ({"type": {"enum": ["tickets", "invoices"], "default": "tickets"}}, ["invoices"]),
        ({"what": {"enum": ["list_open", "close_all"], "default": "list_open"}}, ["close_all"]),
        ({"state": {"enum": ["view", "purge"], "default": "view"}}, ["purge"]),
        (
            {"kind": {"enum": ["note", "user"], "default": "note"}, "op": {"enum": ["get", "put"], "default": "get"}},
            ["put", "kind=user"],
        ),
        ({"type": {"enum": ["bug", "story"]}}, []),
        ({"content_type": {"enum": ["text", "html"], "default": "text"}}, []),
        ({"order_by": {"enum": ["create_time", "update_time"], "default": "create_time"}}, []),
    ],
)
def test_optional_argument_that_selects_the_action_is_counted(properties, unmapped):
    profile = parse_profile('url = "http://localhost/"\ntools.x.access = "read"', None)
    definition = {"name": "x", "inputSchema": {"properties": properties}}

    assert [row.action for row in find_unmapped(profile, [definition])] == unmapped


@pytest.mark.parametrize(
    ("selector", "is_expected"),
    [({"operation_id": {"type": "string"}}, True), ({"action": {"enum": ["a", "b"]}}, False), ({"name": {}}, False)],
)
def test_free_text_operation_with_an_untyped_object_is_a_dispatcher(selector, is_expected):
    body = {"anyOf": [{"type": "object", "additionalProperties": True}, {"type": "null"}]}

    assert is_dispatcher({"inputSchema": {"properties": selector | {"body": body}}}) is is_expected


def test_pattern_does_not_exclude_the_other_actions_of_a_named_tool():
    entries = 'tools."*".exclude = "Unused."\ntools.items = { access = "read", arguments = { op = "get" } }'
    profile = parse_profile(f'url = "http://localhost/"\n{entries}', None)
    definitions = [
        {"name": "other"},
        {"name": "items", "inputSchema": {"properties": {"op": {"enum": ["get", "put"]}}}},
    ]

    assert [(row.tool, row.action) for row in find_unmapped(profile, definitions)] == [("items", "put")]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("a = {}", "tools.a needs exactly one of access"),
        ('"a*" = { access = "read" }', "is a pattern, which can only `exclude`"),
        ('a = { access = "write", record = false }', "exclude it instead"),
        ('a = { access = "write", pin = true }', 'needs access = "read"'),
        ('a = { access = "read", record = "defualt" }', "did you mean default?"),
        ('a = { access = "write", after = "tools.a" }', "not a write entry without `after`"),
        ('a = { access = "read", ids_from.x_id = "steps.create" }', "neither steps.get nor a read entry"),
        ('a = { access = "read", ids_from.id = "steps.get" }', "cannot be a placeholder"),
    ],
)
def test_invalid_entry_is_a_usage_error(entry, message):
    with pytest.raises(UsageError) as error:
        parse_profile(f'url = "http://localhost/"\n[tools]\n{entry}', None)

    assert message in str(error.value)
