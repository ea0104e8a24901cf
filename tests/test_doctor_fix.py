"""`doctor --fix` completes a profile by experiment, with the tools that the profile names and no others."""

import copy
import re
import tomllib

import pytest

from onboarding_support import invoke_cli
from processes import run_acceptance
from product_shapes import Dispatcher, DocumentStore, KeyValueStore, define_tool, serve_product

DISPATCHER_TABLES = """
[steps]
create.tool = "items"
create.arguments = { action = "create", collection = "articles", data.title = "{marker}" }
create.id = "id"
get = { tool = "items", arguments = { action = "read" } } # the arguments are incomplete
delete = { tool = "items", arguments = { action = "delete", collection = "articles", keys = ["{id}"] } }

[tools]
items = [{ access = "read", arguments = { action = "read", collection = "articles" } }]
"""
DOCUMENT_TABLES = """
[steps.create]
tool = "create_ticket"
arguments = { data = { title = "{marker}", body = "{text}" } }
id = "id" # a guess

[steps.delete]
tool = "delete_ticket"
arguments = { documentId = "{id}" }

[records.comment]
parent = "default"

[records.comment.steps]
create = { tool = "create_comment", arguments = { ticket = "{parent_id}", text = "{marker} {text}" }, id = "id" }
delete = { tool = "delete_comment", arguments = { commentId = "{id}" } }

# Confirmed by the evaluator
[tools]
get_ticket = { access = "read" }
get_comment = { access = "read" }
list_tickets = { access = "read" }
get_revisions = { access = "read" } # its argument has an unusual name
close_ticket = { access = "write" }
"""
KEY_VALUE_TABLES = """
[steps]
create = { tool = "set", arguments = { key = "{marker}", value = "{text}" }, id = "id" }
delete = { tool = "delete", arguments = { key = "{id}" } }

[tools]
hgetall = { access = "read" }
get = { access = "read" }
scan_all_keys = { access = "read" }
dbsize = { access = "read" }
flushdb = { exclude = "Destroys everything." }
"""


def fix_profile(product, tables, tmp_path, *options):
    """Return the exit status, the output and the edited profile, whose original comments must all remain."""
    path = tmp_path / "profile.toml"
    path.write_text(original := product.render_profile(tables))
    status, output = invoke_cli("doctor", "--fix", path, *options)
    assert re.findall("# .*", path.read_text()) == re.findall("# .*", original), output
    assert "confidential" not in output.lower()
    return status, output, tomllib.loads(path.read_text())


def get_tool_names(product):
    return {name for name, _ in product.calls}


def test_dispatcher_gets_its_id_and_read_arguments(tmp_path):
    with serve_product(Dispatcher()) as product:
        original_rows = copy.deepcopy(product.rows)
        status, output, profile = fix_profile(product, DISPATCHER_TABLES, tmp_path, "--verbose")
        assert status == 0, output
        assert invoke_cli("doctor", tmp_path / "profile.toml")[0] == 0
    assert profile["steps"]["create"]["id"] == "data[0].id"
    assert profile["steps"]["get"]["arguments"] == {"action": "read", "collection": "articles", "keys": ["{id}"]}
    assert "{marker}" in profile["steps"]["search"]["items"]
    assert {arguments["action"] for _, arguments in product.calls} == {"create", "read", "delete"}
    assert product.rows == original_rows
    assert "3 of 4 tools tested, 1 unmapped" in output and "unmapped: items (update)" in output


def test_document_id_is_found_for_each_record_type(tmp_path):
    with serve_product(DocumentStore()) as product:
        status, output, profile = fix_profile(product, DOCUMENT_TABLES, tmp_path)
        assert status == 0, output
        assert invoke_cli("doctor", tmp_path / "profile.toml")[0] == 0
    steps, comment_steps = profile["steps"], profile["records"]["comment"]["steps"]
    assert steps["create"]["id"] == "data.documentId"
    assert steps["get"] == {
        "tool": "get_ticket",
        "arguments": {"documentId": "{id}"},
        "gone": "data.state == 'archived'",
    }
    assert steps["search"] == {"tool": "list_tickets", "arguments": {"search": "{marker}"}, "items": "data"}
    assert comment_steps["create"]["id"].endswith("._id")
    assert comment_steps["get"] == {"tool": "get_comment", "arguments": {"commentId": "{id}"}}
    assert profile["tools"]["get_revisions"] == {"access": "read", "arguments": {"target": "{id}"}, "record": "default"}
    assert "tools.close_ticket: The owner's call changed data.resolution of a default record." in output
    assert "purge_tickets" not in get_tool_names(product)
    assert all(key == "a1" or row["state"] == "archived" for rows in product.rows.values() for key, row in rows.items())
    assert "9 of 10 tools tested, 1 unmapped" in output


def test_key_value_store_gets_a_chosen_id_and_an_ok_expression(tmp_path):
    with serve_product(KeyValueStore()) as product:
        original_rows = copy.deepcopy(product.rows)
        _, output, profile = fix_profile(product, KEY_VALUE_TABLES, tmp_path)
    steps = profile["steps"]
    assert (steps["create"]["id"], steps["get"]) == ("'{marker}'", {"tool": "get", "arguments": {"key": "{id}"}}), (
        output
    )
    assert steps["search"] == {"tool": "scan_all_keys", "arguments": {"pattern": "{marker}"}, "items": "@"}
    assert "does not exist" in profile["ok"]
    assert get_tool_names(product).isdisjoint({"flushdb", "create_vector_index"})
    assert product.rows == original_rows
    assert "untested: hgetall. The owner's call got a result (Error" in output
    assert "excluded: flushdb. Destroys everything." in output


def test_run_matches_the_expected_coverage_and_request_count(tmp_path):
    with serve_product(KeyValueStore()) as product:
        _, output, _ = fix_profile(product, KEY_VALUE_TABLES, tmp_path)
        _, results = run_acceptance(tmp_path / "profile.toml", cwd=tmp_path)
    expected = {tool: status for status, tool in re.findall(r"^  (excluded|unmapped|untested): (\w+)", output, re.M)}
    assert {row.tool: row.status for row in results.coverage if row.status != "tested"} == expected
    assert len(expected) == 3
    assert int(re.search(r"about (\d+) requests", output)[1]) == pytest.approx(results.measurements.requests, rel=0.25)


class TwoNumbers(Dispatcher):
    """A read takes the record's `number`, and a delete takes its `id`."""

    tools = (define_tool("add"), define_tool("show"), define_tool("remove"))

    def add(self, rows, title):
        key = next(self.ids)
        rows[key] = {"id": key, "number": key - 2, "title": title}
        return rows[key]

    def show(self, rows, number):
        return next((row for row in rows.values() if row.get("number") == number), {})

    def remove(self, rows, id):
        return rows.pop(id, {})


class IgnoredId(TwoNumbers):
    def show(self, rows, number):
        return list(rows.values())


@pytest.mark.parametrize(
    ("product_class", "message"),
    [(TwoNumbers, "steps.delete takes `id`, for which"), (IgnoredId, "does not show the record alone")],
)
def test_nothing_is_written_by_an_unproven_id(tmp_path, product_class, message):
    tables = """[steps]
create = { tool = "add", arguments = { title = "{marker}" }, id = "key" }
get = { tool = "show", arguments = { number = "{id}" } }
delete = { tool = "remove", arguments = { id = "{id}" } }
"""
    with serve_product(product_class()) as product:
        status, output, profile = fix_profile(product, tables, tmp_path)
    assert (status, profile["steps"]["create"]["id"]) == (10, "key")
    assert message in output
    assert get_tool_names(product) == {"add", "show"}
    assert all(row["title"] in output for row in list(product.rows["owner"].values())[1:])
