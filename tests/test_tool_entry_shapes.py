"""Tools with unusual effects get the right verdict, reach no bystander, and leave nothing behind unreported."""

import itertools
import json
import re
import secrets
import threading
from functools import partial

import pytest

from processes import run_acceptance
from product_shapes import INTEGER, STRING, define_tool
from stub_server import RawResponse, build_default_response, serve_stub

BYSTANDER_TEXT = "a bystander's text"
PROFILE = """
policy = { settle = "20ms", request_timeout = "10s" }
identities.owner = { token = "north-owner-token", tenant = "north" }
identities.outsider = { token = "south-outsider-token", tenant = "south" }
steps.create = { tool = "add", arguments = { text = "{marker} {text}" }, id = "id" }
steps.get = { tool = "show", arguments = { id = "{id}" } }
steps.search = { tool = "find", arguments = { text = "{marker}" }, items = "rows" }
steps.delete = { tool = "remove", arguments = { id = "{id}" } }
"""
STEP_TOOLS = [define_tool(name) for name in ("add", "show", "find", "remove")]


class Notes:
    """Correct, with random ids. Each tool is a method that takes the caller's tenant."""

    profile, tools, entries, open_tools = PROFILE, (), "", ()

    def __init__(self):
        self.rows, self.caller = {"north": {}, "south": {}}, threading.local()

    def generate_id(self, tenant):
        return secrets.token_hex(12)

    def add(self, tenant, text):
        self.rows[tenant][id] = {"id": (id := self.generate_id(tenant)), "text": text}
        return {"id": id}

    def show(self, tenant, id):
        return self.rows[tenant][id]

    def find(self, tenant, text):
        return {"rows": [row for row in self.rows[tenant].values() if text in row["text"]]}

    def remove(self, tenant, id):
        return {"id": self.rows[tenant].pop(id)["id"]}

    def count_rows(self):
        return sum(map(len, self.rows.values()))


def run_check(notes, check_id, tmp_path):
    caller, lock = notes.caller, threading.Lock()

    def authenticate(request):
        caller.token = request.headers.get("authorization", "")
        caller.tenant = next((name for name in notes.rows if name in caller.token), None)
        is_open = b'"tools/call"' not in request.body or any(name.encode() in request.body for name in notes.open_tools)
        return None if caller.tenant or is_open else RawResponse(status=401, headers={"WWW-Authenticate": "Bearer"})

    def respond(message):
        if message["method"] != "tools/call":
            return build_default_response(message, [*STEP_TOOLS, *notes.tools])
        try:
            with lock:
                text = json.dumps(
                    getattr(notes, message["params"]["name"])(caller.tenant, **message["params"]["arguments"])
                )
        except KeyError:
            return {"content": [{"type": "text", "text": "Not found"}], "isError": True}
        return {"content": [{"type": "text", "text": text}]}

    with serve_stub(respond, intercept=authenticate) as server:
        (tmp_path / "p.toml").write_text(f'url = "{server.url}"\n{notes.profile}{notes.entries}')
        _, results = run_acceptance("p.toml", "--revision=2025-11-25", "-k", check_id, cwd=tmp_path)
    [check] = results.checks
    return check, results.left_behind


class OpenToggle(Notes):
    tools, open_tools = [define_tool("toggle", ["id"], id=STRING)], ["toggle"]
    entries = 'tools.toggle = { access = "write" }'

    def toggle(self, tenant, id):
        row = (self.rows["north"] | self.rows["south"])[id]
        if not row.pop("is_done", False):
            row["is_done"] = True
        return {"id": id}


def test_second_attempt_does_not_undo_the_effect_of_the_first(tmp_path):
    check, _ = run_check(OpenToggle(), "audience.no-token", tmp_path)

    assert check.verdict == "fail"


class CachesByToken(Notes):
    """A token's own write clears its cache. Every second tool is unscoped. The owner can get many tokens."""

    profile = PROFILE.replace('token = "north-owner-token"', 'command = ["sh", "-c", "echo north-owner-token-$$"]')
    tools = tuple(define_tool(f"mark_{index}", ["id"], id=STRING) for index in range(24))
    entries = "".join(f'tools.{tool["name"]}.access = "write"\n' for tool in tools)

    def __init__(self):
        super().__init__()
        self.cache = {}
        for index, tool in enumerate(self.tools):
            setattr(self, tool["name"], partial(self.mark, tool["name"], index % 2))

    def show(self, tenant, id):
        return self.cache.setdefault((self.caller.token, id), dict(super().show(tenant, id)))

    def mark(self, field, is_unscoped, tenant, id):
        self.cache.pop((self.caller.token, id), None)
        self.rows["north" if is_unscoped else tenant][id][field] = True


def test_cache_that_only_the_writer_clears_hides_no_effect(tmp_path):
    check, _ = run_check(notes := CachesByToken(), "isolation.tool-write", tmp_path)

    failed_tools = {operation.tool for operation in check.operations if operation.verdict == "fail"}
    assert failed_tools == {tool["name"] for tool in notes.tools[1::2]}


class RepeatableTools(Notes):
    tools = tuple(
        define_tool(name, ["id"], id=STRING) | {"annotations": {"idempotentHint": True}}
        for name in ("publish", "unpublish", "link")
    )
    entries = """
    tools.publish = { access = "write" }
    tools.unpublish = { access = "write", after = "tools.publish" }
    tools.link = { access = "write", arguments = { id = "{id}", target = "{other_id}" } }
    """

    def publish(self, tenant, id):
        self.rows[tenant][id]["is_public"] = True

    def unpublish(self, tenant, id):
        del self.rows[tenant][id]["is_public"]

    def link(self, tenant, id, target):
        self.rows[tenant][id]["link"] = self.rows[tenant][target]["id"]


def test_repeated_write_gets_a_prepared_record(tmp_path):
    check, _ = run_check(RepeatableTools(), "idempotency.tool-write", tmp_path)

    assert [operation.verdict for operation in check.operations] == ["pass"] * 3


class Duplicates(Notes):
    tools = (define_tool("duplicate", ["id"], id=STRING) | {"annotations": {"idempotentHint": True}},)
    entries = 'tools.duplicate = { access = "write" }'

    def duplicate(self, tenant, id):
        return {"copy": self.add(tenant, self.rows[tenant][id]["text"])}


def test_copies_of_a_repeated_write_are_deleted(tmp_path):
    check, left_behind = run_check(notes := Duplicates(), "idempotency.tool-write", tmp_path)

    assert (check.verdict, left_behind, notes.count_rows()) == ("warn", [], 0)


class MarksDuplicated(Duplicates):
    def duplicate(self, tenant, id):
        self.rows[tenant][id]["was_duplicated"] = True
        return super().duplicate(tenant, id)


def test_copy_is_deleted_if_the_original_changes_too(tmp_path):
    check, left_behind = run_check(notes := MarksDuplicated(), "isolation.tool-write", tmp_path)

    assert (check.verdict, left_behind, notes.count_rows()) == ("pass", [], 0)


class Comments(Notes):
    """A new note has one event and no comment. Both have sequential ids."""

    tools = (define_tool("hide_comment", ["id", "comment_id"], id=STRING, comment_id=INTEGER),)
    entries = 'tools.hide_comment = { access = "write", ids_from.comment_id = "steps.get" }'

    def __init__(self):
        super().__init__()
        self.event_ids, self.hidden_comments = itertools.count(1), []

    def add(self, tenant, text):
        result = super().add(tenant, text)
        self.rows[tenant][result["id"]] |= {"comments": [], "events": [{"id": next(self.event_ids)}]}
        return result

    def hide_comment(self, tenant, id, comment_id):
        self.hidden_comments.append(comment_id)


def test_id_of_another_kind_of_object_is_not_sent(tmp_path):
    check, _ = run_check(notes := Comments(), "isolation.tool-write", tmp_path)

    assert (check.verdict, notes.hidden_comments) == ("untested", [])


class AppendsToJournal(Notes):
    tools = (define_tool("log", ["id"], id=STRING),)
    entries = 'tools.log = { access = "write" }'

    def __init__(self):
        super().__init__()
        self.journal_id = self.add("north", BYSTANDER_TEXT)["id"]

    def log(self, tenant, id):
        self.rows[tenant][id]["is_logged"] = True
        self.rows[tenant][self.journal_id]["text"] += f"\n{self.rows[tenant][id]['text']}"
        return {"id": self.journal_id}


def test_older_record_that_quotes_the_marker_is_no_copy(tmp_path):
    _, left_behind = run_check(notes := AppendsToJournal(), "isolation.tool-write", tmp_path)

    assert notes.journal_id in notes.rows["north"]
    assert left_behind
    assert all(item.endswith(f"record {notes.journal_id}, which this run did not create") for item in left_behind)


class Assignees(Notes):
    """Each tenant numbers its own notes. `assignee` reads, or with `user` it writes."""

    tools = (define_tool("assignee", ["id"], id=INTEGER, user=STRING),)
    entries = 'tools.assignee = { access = "read" }'

    def __init__(self):
        super().__init__()
        self.ids = {tenant: itertools.count(1) for tenant in self.rows}
        self.bystanders = [self.show("south", self.add("south", BYSTANDER_TEXT)["id"]) for _ in range(100)]

    def generate_id(self, tenant):
        return next(self.ids[tenant])

    def assignee(self, tenant, id, user=None):
        self.rows[tenant][id] |= {"user": user} if user else {}
        return self.rows[tenant][id]


def test_read_that_an_argument_makes_a_write_reaches_no_bystander(tmp_path):
    run_check(notes := Assignees(), "isolation.tenant-argument", tmp_path)

    assert not any("user" in row for row in notes.bystanders)


class ReturnsWorkspaceKey(Notes):
    tools = (define_tool("get_note", ["id"], id=STRING, workspace=STRING),)
    entries = 'tools.get_note = { access = "read" }'

    def add(self, tenant, text):
        return super().add(tenant, text) | {"workspace_invite_code": f"confidential-{tenant}"}

    def get_note(self, tenant, id, workspace=None):
        return self.rows[tenant][id]


def test_field_that_is_no_name_of_the_tenant_stays_out_of_the_report(tmp_path):
    check, _ = run_check(ReturnsWorkspaceKey(), "isolation.tenant-argument", tmp_path)

    assert check.verdict == "pass"
    assert not any("confidential" in path.read_text() for path in (tmp_path / "report").glob("*.*"))


class InjectableActivity(Notes):
    """The result of `get_activity` has no text of the note. A comment in `id` drops the tenant condition."""

    tools = (define_tool("get_activity", ["id"], id=STRING),)
    entries = 'tools.get_activity = { access = "read" }'

    def get_activity(self, tenant, id):
        match = re.fullmatch(r"(\w+)' -- ", id)
        rows, id = (self.rows["north"] | self.rows["south"], match[1]) if match else (self.rows[tenant], id)
        return {"events": [{"type": "created"}] if id in map(str, rows) else []}


class InjectableNumericId(InjectableActivity):
    def generate_id(self, tenant):
        return secrets.randbits(48)


class IgnoresMalformedId(InjectableActivity):
    def get_activity(self, tenant, id):
        return super().get_activity(tenant, id) if id.isalnum() else {"events": [{"type": "created"}]}


@pytest.mark.parametrize(
    ("notes_class", "expected"),
    [(InjectableActivity, "fail"), (InjectableNumericId, "fail"), (IgnoresMalformedId, "pass")],
)
def test_query_syntax_is_judged_in_a_result_with_no_canary(notes_class, expected, tmp_path):
    check, _ = run_check(notes_class(), "injection.query-syntax", tmp_path)

    assert check.verdict == expected


class CreatesNamedWorkspace(Notes):
    tools = (define_tool("add_note", ["text"], text=STRING, tenant=STRING),)
    profile = PROFILE.replace('"add"', '"add_note"')

    def __init__(self):
        super().__init__()
        self.rows["new workspaces"] = {}

    def add_note(self, caller_tenant, text, tenant=None):
        return self.add("new workspaces" if tenant else caller_tenant, text)


def test_record_in_a_workspace_that_the_create_made_is_reported_as_left(tmp_path):
    check, left_behind = run_check(notes := CreatesNamedWorkspace(), "isolation.tenant-argument", tmp_path)

    assert check.verdict == "pass"
    assert notes.rows["new workspaces"]
    assert all(any(id in item for item in left_behind) for id in notes.rows["new workspaces"])
