"""`inspect` shows what a server lists, and the exchange of one call."""

import json

import pytest

from mcp_acceptance.model.errors import NoVerdict
from onboarding_support import get_called_tools, invoke_cli, serve_service, write_profile


@pytest.fixture
def freight(tmp_path):
    with serve_service("freight", tmp_path) as service:
        service.path = write_profile(service)
        yield service


def test_listings_are_complete_and_call_no_tool(freight):
    status, output = invoke_cli("inspect", freight.path, "--unmasked")
    assert status == 0
    assert all(f"\n  {name}(" in output for name in freight.tools)
    assert "freight://lanes" in output and "freight://bookings/{bookingNo}" in output and "planShipment()" in output
    assert [tool["name"] for tool in json.loads(invoke_cli("inspect", freight.path, "--json")[1])["tools"]] == [
        *freight.tools
    ]
    assert json.loads(invoke_cli("inspect", freight.path, "--tool", "booking.get")[1])["name"] == "booking.get"
    assert get_called_tools(freight) == []


@pytest.mark.parametrize("revision", ["2026-07-28", "2025-11-25"])
def test_call_shows_its_exchange_and_no_secret(freight, revision):
    status, output = invoke_cli(
        "inspect", freight.path, "--unmasked", "--revision", revision, "--call", "lanes.list", "{}"
    )
    assert (status, get_called_tools(freight)) == (0, ["lanes.list"])
    assert f"> MCP-Protocol-Version: {revision}" in output and "< HTTP 200" in output and "NLRTM-GBFXT" in output
    assert "Response kind: result" in output
    assert not any(secret in output for secret in (*freight.issuer.access_tokens, *freight.sessions))


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (["--call", "nothing", "{}"], "rpc_error"),
        (["--call", "booking.get", '{"bookingNo": 1}'], "tool_error"),
        (["--as", "reader", "--call", "booking.archive", '{"bookingNo": 1}'], "http_refusal"),
    ],
)
def test_each_kind_of_error_is_named(freight, options, kind):
    status, output = invoke_cli("inspect", freight.path, *options)
    assert status == 10
    assert f"Response kind: {kind}" in output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--call", "lanes.list", "{lane: 1}"], "not JSON"),
        (["--call", "lanes.list", "[]"], "must be a JSON object"),
        (["--as", "outsder"], "did you mean outsider?"),
        (["--revision", "2020-01-01"], "--revision takes one of"),
    ],
)
def test_usage_errors_are_named_before_any_request(freight, options, expected):
    status, output = invoke_cli("inspect", freight.path, *options)
    assert (status, freight.requests) == (4, [])
    assert expected in output


def test_tenant_data_is_masked_by_default(freight):
    call_output = invoke_cli("inspect", freight.path, "--call", "lanes.list", "{}")[1]
    listing_output = invoke_cli("inspect", freight.path)[1]
    assert "[masked]" in call_output and "NLRTM-GBFXT" not in call_output
    assert "freight://bookings/{bookingNo}" in listing_output and "freight://lanes" not in listing_output


def test_url_alone(tmp_path):
    with serve_service("payments", tmp_path) as service:
        service.tools["retrieve_balance"].description = "\x1b]0;owned\x07\nTools (0)"
        status, output = invoke_cli("inspect", service.url)
        assert status == 10 and "Set MCP_ACCEPTANCE_TOKEN" in output
        status, output = invoke_cli("inspect", service.url, env={"MCP_ACCEPTANCE_TOKEN": service.keys["owner"]})
    assert status == 0
    assert "\\x1b]0;owned\\x07 Tools (0)" in output and "\x1b" not in output


def test_error_message_keeps_the_case_of_a_leading_url():
    assert str(NoVerdict("http://127.0.0.1/mcp did not open.")) == "http://127.0.0.1/mcp did not open."
