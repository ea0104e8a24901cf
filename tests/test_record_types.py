"""`[records]`: its validation, and that a nested type's attempts and cleanup reach only the run's own records."""

import itertools
import json
import subprocess
import threading
from contextlib import contextmanager

import pytest

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.profile.loading import parse_profile
from processes import COMMAND, build_environment, launch_reference, run_acceptance, run_cli
from stub_server import build_default_response, serve_stub

REVISION = "--revision=2026-07-28"
BYSTANDER_TEXT = "a bystander's text"
TOOL_NAMES = ("add", "show", "find", "drop", "add_child", "show_child", "find_children", "edit_child", "drop_child")
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOL_NAMES]
PROFILE = """
url = "http://127.0.0.1:1/mcp"
policy = { settle = "50ms", request_timeout = "10s" }
identities.owner.token = "north-owner-token"
identities.outsider.token = "south-outsider-token"

[steps]
create = { tool = "add", arguments = { text = "{marker} {text}" }, id = "id" }
get = { tool = "show", arguments = { id = "{id}" } }
search = { tool = "find", arguments = { text = "{marker}" }, items = "rows" }
delete = { tool = "drop", arguments = { id = "{id}" } }

[records.comment]
parent = "default"

[records.comment.steps]
create = { tool = "add_child", arguments = { parent = "{parent_id}", text = "{marker} {text}" }, id = "child_id" }
get = { tool = "show_child", arguments = { parent = "{parent_id}", id = "{id}" } }
search = { tool = "find_children", arguments = { parent = "{parent_id}", text = "{marker}" }, items = "rows" }
update = { tool = "edit_child", arguments = { parent = "{parent_id}", id = "{id}", text = "{marker} {text}" } }
delete = { tool = "drop_child", arguments = { id = "{id}" } }
"""


class Tenant:
    """It isolates correctly and has its own sequences of ids. A write finds a child by its id alone."""

    def __init__(self, bystander_count):
        self.parent_ids, self.child_ids = itertools.count(1), itertools.count(1)
        self.parents, self.children, self.harmed = {}, {}, []
        for _ in range(bystander_count):
            self.children[next(self.child_ids)] = self.add(BYSTANDER_TEXT)["id"], BYSTANDER_TEXT

    def count_run_records(self):
        texts = [*self.parents.values(), *(text for _, text in self.children.values())]
        return sum(text != BYSTANDER_TEXT for text in texts)

    def add(self, text, parent=None):
        self._record_write(parent and self.parents[parent], "add", parent)
        self.parents[id := next(self.parent_ids)] = text
        return {"id": id, "first_id": 1}

    def show(self, id):
        return {"kind": "note", "text": self.parents[id]}

    def find(self, text):
        return {"rows": [{"id": id, "text": stored} for id, stored in self.parents.items() if text in stored]}

    def drop(self, id):
        self._record_write(self.parents[id], "drop", id)
        if any(parent == id for parent, _ in self.children.values()):
            raise PermissionError("The note has comments")
        return {"text": self.parents.pop(id)}

    def add_child(self, parent, text):
        self._record_write(self.parents[parent], "add_child", parent)
        self.children[id := next(self.child_ids)] = parent, text
        return {"child_id": id, "first_id": 1}

    def show_child(self, parent, id):
        return {"kind": "comment", "text": self._get_children(parent)[id]}

    def find_children(self, parent, text):
        rows = self._get_children(parent).items()
        return {"rows": [{"id": id, "text": stored} for id, stored in rows if text in stored]}

    def edit_child(self, parent, id, text):
        self._record_write(self.children[id][1], "edit_child", id)
        self.children[id] = self.children[id][0], text
        return {"id": id}

    def drop_child(self, id):
        self._record_write(self.children.pop(id)[1], "drop_child", id)
        return {"id": id}

    def _get_children(self, parent):
        self.show(parent)
        return {id: text for id, (parent_id, text) in self.children.items() if parent_id == parent}

    def _record_write(self, text, tool, id):
        self.harmed += [(tool, id)] if text == BYSTANDER_TEXT else []


@contextmanager
def serve_tenants(directory, north, south, profile=PROFILE, after_call=lambda tool: None):
    caller, lock = threading.local(), threading.Lock()

    def record_caller(request):
        caller.tenant = south if "south" in request.headers.get("authorization", "") else north

    def handle_message(message):
        if message["method"] != "tools/call":
            return build_default_response(message, TOOLS)
        try:
            with lock:
                data = getattr(caller.tenant, message["params"]["name"])(**message["params"]["arguments"])
        except KeyError, PermissionError:
            return {"content": [{"type": "text", "text": "Not possible"}], "isError": True}
        after_call(message["params"]["name"])
        return {"content": [{"type": "text", "text": json.dumps(data)}]}

    with serve_stub(handle_message, intercept=record_caller) as server:
        (directory / "profile.toml").write_text(profile.replace("http://127.0.0.1:1/mcp", server.url))
        yield


@pytest.mark.parametrize("bystander_counts", [(30, 400), (400, 30), (30, 30)])
def test_overlapping_ids_reach_no_bystanders_parent_or_child(tmp_path, bystander_counts):
    tenants = north, south = [Tenant(count) for count in bystander_counts]
    with serve_tenants(tmp_path, north, south):
        _, results = run_acceptance("profile.toml", "-k", "isolation.create or isolation.update", cwd=tmp_path)
    assert [(check.verdict, "records.comment.steps" in check.observed) for check in results.checks] == [
        ("pass", True)
    ] * 2
    assert [(tenant.harmed, tenant.count_run_records()) for tenant in tenants] == [([], 0)] * 2


def test_create_with_no_key_is_a_warning_in_its_own_coverage_row(tmp_path):
    with launch_reference("--variant=keyless-comments") as profile:
        process, results = run_acceptance(profile, "-k", "timeout.lookup or replays", REVISION, cwd=tmp_path)

    assert process.returncode == 0
    assert {check.verdict for check in results.checks} == {"warn"}
    assert all(check.observed.startswith("records.comment.steps.create (add_comment)") for check in results.checks)
    verdicts = {row.tool: row.verdicts for row in results.coverage if row.verdicts}
    assert verdicts == {"add_comment": {7: "warn", 8: "warn"}, "open_dispute": {7: "pass", 8: "pass"}}


def test_three_levels_are_judged_and_cleaned_up(tmp_path):
    section = """
        [records.section]
        parent = "default"
        steps.create = { tool = "add", arguments = { parent = "{parent_id}", text = "{marker} {text}" }, id = "id" }
        steps.get = { tool = "show", arguments = { id = "{id}" } }
        steps.search = { tool = "find", arguments = { text = "{marker}" }, items = "rows" }
        steps.delete = { tool = "drop", arguments = { id = "{id}" } }
    """
    tenants = Tenant(30), Tenant(400)
    with serve_tenants(tmp_path, *tenants, PROFILE.replace('parent = "default"', 'parent = "section"') + section):
        _, results = run_acceptance("profile.toml", "-k", "isolation.read-by-id or isolation.delete", cwd=tmp_path)
    assert [check.verdict for check in results.checks] == ["pass"] * 2
    assert all("records.section" in check.observed and "records.comment" in check.observed for check in results.checks)
    assert [(tenant.harmed, tenant.count_run_records()) for tenant in tenants] == [([], 0)] * 2


class OrphaningTenant(Tenant):
    def drop(self, id):
        return {"text": self.parents.pop(id)}

    def find_children(self, text):
        return {"rows": [{"id": id, "text": stored} for id, (_, stored) in self.children.items() if text in stored]}


def test_child_that_outlives_its_parent_is_reported(tmp_path):
    search = 'search = { tool = "find_children", arguments = { text = "{marker}" }, items = "rows" }'
    profile = PROFILE.partition('get = { tool = "show_child"')[0] + search
    tenants = OrphaningTenant(0), OrphaningTenant(0)
    with serve_tenants(tmp_path, *tenants, profile):
        _, results = run_acceptance("profile.toml", "-k", "isolation.search", cwd=tmp_path)
    assert len(results.left_behind) == sum(tenant.count_run_records() for tenant in tenants) > 0


class IdOmittingTenant(Tenant):
    def add(self, text):
        number = super().add(text)["id"]
        return {} if number == 3 else {"noteNo": number}

    def find(self, text):
        return {"rows": [{"noteNo": row["id"], "text": row["text"]} for row in super().find(text)["rows"]]}


def test_record_without_an_id_is_deleted_by_the_column_that_create_names(tmp_path):
    profile = PROFILE.partition("[records.comment]")[0].replace('id = "id"', 'id = "noteNo"')
    north = IdOmittingTenant(0)
    with serve_tenants(tmp_path, north, IdOmittingTenant(0), profile):
        _, results = run_acceptance("profile.toml", "-k", "isolation.delete or isolation.search", cwd=tmp_path)
    assert next(north.parent_ids) > 3
    assert (results.left_behind, north.parents) == ([], {})


@pytest.mark.parametrize("expression", ['id = "id"', 'id = "child_id"'])
def test_nothing_is_written_if_an_id_expression_selects_a_bystanders_record(tmp_path, expression):
    north, south = Tenant(3), Tenant(3)
    with serve_tenants(tmp_path, north, south, PROFILE.replace(expression, 'id = "first_id"')):
        _, results = run_acceptance("profile.toml", "-k", "isolation.update", cwd=tmp_path)
    assert ([check.verdict for check in results.checks], north.harmed, south.harmed) == (["inconclusive"], [], [])


def test_cleanup_deletes_the_children_of_a_killed_run_before_their_parents(tmp_path):
    tenants, state = (Tenant(30), Tenant(400)), {"XDG_STATE_HOME": str(tmp_path / "state")}
    child_count = itertools.count(1)

    def kill_before_third_response(tool):
        if tool == "add_child" and next(child_count) == 3:
            process.kill()

    with serve_tenants(tmp_path, *tenants, after_call=kill_before_third_response):
        command = [*COMMAND, "run", "profile.toml", "-k", "isolation.update"]
        with subprocess.Popen(command, cwd=tmp_path, env=build_environment(**state)) as process:
            assert process.wait(120) < 0
        cleanup = run_cli("cleanup", "profile.toml", cwd=tmp_path, env=state)
    assert cleanup.returncode == 0, cleanup.stdout + cleanup.stderr
    assert [(tenant.harmed, tenant.count_run_records()) for tenant in tenants] == [([], 0)] * 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('parent = "default"', 'parent = "defualt"', "records.comment.parent names defualt.*did you mean default"),
        ('parent = "default"', 'parent = "comment"', "makes comment its own ancestor"),
        ('parent = "default"', "", "records.comment.steps.create uses {parent_id}, which only"),
        ("records.comment", "records.default", "records.default is the name of the record type that"),
        ('parent = "{parent_id}", text = "{marker} {text}"', 'text = "{marker}"', "create must send {parent_id}"),
        (', id = "id" }', " }", "records.comment.parent needs steps.create.id"),
        ('create = { tool = "add",', 'read = { tool = "add",', "records needs steps.create"),
        (
            '"drop_child", arguments = { id = "{id}" }',
            '"drop_child"',
            "line 21: records.comment.steps.delete must name",
        ),
        ("update = {", "updat = {", "records.comment.steps.updat is not a known key; did you mean update"),
    ],
)
def test_invalid_record_type_is_rejected_by_key(tmp_path, old, new, message):
    with pytest.raises(UsageError, match=message):
        parse_profile(PROFILE.replace(old, new), tmp_path / "profile.toml")
