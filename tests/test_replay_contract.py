"""The checks of scenarios 0 and 6, on recorded observations."""

from dataclasses import replace

import pytest

from mcp_acceptance.experiments.argument_mutations import Mutation
from mcp_acceptance.experiments.bad_arguments import _is_content_change
from mcp_acceptance.experiments.contract import InvalidRequests, Probe
from mcp_acceptance.experiments.definitions import ToolListing
from mcp_acceptance.model.errors import CheckFailed, Transient
from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.scheduling.catalogue import SCENARIOS, load_scenario

contract = load_scenario(SCENARIOS / "test_00_contract.py")
schema = load_scenario(SCENARIOS / "test_06_schema.py")

SERVED = Exchange(Request("POST", "https://mcp.example", "owner"), 0, status=200, message={"result": {}})
NO_RESPONSE = replace(SERVED, status=None, message=None, failure="timeout")
HEADER = {"type": "string", "x-mcp-header": "Region"}
JUDGES = {
    "unknown-method": lambda probe: contract.test_unknown_method_gets_an_error(InvalidRequests(*[probe] * 5, True)),
    "origin": lambda probe: contract.test_foreign_origin_is_denied(InvalidRequests(*[probe] * 5, True), "2026-07-28"),
    "header-mismatch": lambda probe: contract.test_header_that_differs_from_the_body_gets_an_error((probe,)),
}


def build_probe(status, failure_count, control_after=SERVED):
    exchange = replace(SERVED, status=status, message=None, failure_count=failure_count)
    return Probe("a probe", exchange, (SERVED, control_after))


def judge_tool(revision, **members):
    tool = {"name": "look", "inputSchema": {"type": "object"}, **members}
    return schema.test_tool_definitions_are_valid(ToolListing((tool,), SERVED), revision)


@pytest.mark.parametrize("status", [500, 502])
@pytest.mark.parametrize("name", JUDGES)
def test_a_5xx_fails_only_if_it_repeats_while_the_controls_are_served(name, status):
    with pytest.raises(CheckFailed, match=f"HTTP {status}"):
        JUDGES[name](build_probe(status, 2))
    for probe in (build_probe(status, 1), build_probe(status, 2, NO_RESPONSE)):
        with pytest.raises(Transient):
            JUDGES[name](probe)


@pytest.mark.parametrize(("control_after", "expected"), [(SERVED, CheckFailed), (NO_RESPONSE, Transient)])
def test_an_unanswered_notification_fails_unless_the_target_is_down(control_after, expected):
    with pytest.raises(expected):
        contract.test_notification_gets_a_response((Probe("a notification", NO_RESPONSE, (SERVED, control_after)),))


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({"a": HEADER | {"x-mcp-header": "two words"}}, "not an HTTP token"),
        ({"a": HEADER, "b": HEADER | {"x-mcp-header": "REGION"}}, "used twice"),
        ({"a": HEADER | {"type": "number"}}, "not on a string"),
        ({"a": {"type": "array", "items": HEADER}}, "not reached"),
    ],
)
def test_an_invalid_header_annotation_fails_in_the_revision_that_defines_it(properties, expected):
    input_schema = {"type": "object", "properties": properties}

    assert not judge_tool("2025-11-25", inputSchema=input_schema).warnings
    with pytest.raises(CheckFailed, match=expected):
        judge_tool("2026-07-28", inputSchema=input_schema)


def test_a_nested_header_annotation_and_a_property_of_that_name_are_valid():
    properties = {"a": {"type": "object", "properties": {"b": HEADER}}, "x-mcp-header": {"type": "string"}}

    assert not judge_tool("2026-07-28", inputSchema={"type": "object", "properties": properties}).warnings


def test_an_output_schema_must_be_an_object_only_in_the_handshake_era():
    assert not judge_tool("2026-07-28", outputSchema={"type": "array"}).warnings
    with pytest.raises(CheckFailed, match="outputSchema does not have the type object"):
        judge_tool("2025-11-25", outputSchema={"type": "array"})


def test_an_update_is_mutated_only_in_arguments_that_cannot_select_a_record():
    template = {"id": "{id}", "table": "notes", "title": "{marker}", "sql": "set {text} where {id}", "body": "{text}"}

    assert [name for name in template if _is_content_change(Mutation((name,), "missing"), template)] == ["body"]
