"""Data that the run did not write, and keys in URLs, stay out of messages and reports."""

import json

import pytest

from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.transport.url_secrets import find_url_secrets
from processes import launch_reference, run_acceptance
from stub_server import serve_stub

MARKER = "mcpaabcdefghij"
CUSTOMER_ROW = {"id": 812, "title": "Overdue invoice of Kestrel", "type": "Kestrel", "kestrel@customer.example": 4711}


def build_exchange(result, method="tools/call", status=200):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"arguments": {"query": MARKER}}})
    message = {"jsonrpc": "2.0", "id": 1, "result": result}
    return Exchange(
        Request("POST", "/mcp", "owner", body=request.encode()), 0, 0, status, body=json.dumps(message), message=message
    )


def build_text_result(text):
    return {"content": [{"type": "text", "text": text}]}


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize(
    "result",
    [
        {"structuredContent": {"rows": [CUSTOMER_ROW, {"title": MARKER}]}},
        build_text_result(json.dumps({"result": json.dumps([CUSTOMER_ROW, {"title": MARKER}])})),
        build_text_result(f"1. Overdue invoice of Kestrel, 4711\n2. {MARKER}"),
        {"contents": [{"uri": "note://812", "text": f"Kestrel {MARKER}", "blob": "S2VzdHJlbA=="}]},
    ],
)
def test_other_peoples_values_are_masked(result, status):
    exchange = build_exchange(result, status=status)
    shown = f"{exchange} {exchange.get_masked_body()}".lower()
    assert MARKER in shown
    assert not [value for value in ("kestrel", "invoice", "4711", "812", "s2vz") if value in shown]


def test_structure_and_own_ids_are_kept():
    exchange = build_exchange({"structuredContent": {"rows": [{"id": 7, "cents": 7, "title": MARKER}, {"id": 8}]}})
    rows = json.loads(exchange.get_masked_body(["7"]))["result"]["structuredContent"]["rows"]
    assert rows == [{"id": 7, "cents": "[masked]", "title": MARKER}, {"id": "[masked]"}]


def test_error_messages_and_definitions_are_kept():
    error = build_exchange({"isError": True} | build_text_result("The record is locked."))
    listing = build_exchange({"tools": [{"name": "get_note", "description": "Reads a note."}]}, "tools/list")
    assert str(error) == "a tool error (The record is locked.)"
    assert "The record is locked." in error.get_masked_body()
    assert "Reads a note." in listing.get_masked_body()


def test_body_that_is_not_json_rpc_is_masked():
    exchange = Exchange(Request("GET", "/export", "nobody"), 0, status=200, body=f'{{"rows": ["Kestrel", "{MARKER}"')
    assert exchange.get_masked_body() == f"[masked] {MARKER}"


@pytest.mark.parametrize(
    ("url", "values", "expected"),
    [
        ("https://h.example/s/k3y/mcp", ["https://h.example/s/k3y/mcp"], {"s", "k3y"}),
        ("https://h.example/acme/pre-k3y/mcp?t=abc&v=2", ["k3y", "abc"], {"pre-k3y", "abc"}),
        ("https://h.example/api/v1/mcp", ["https://h.example/api/v1/mcp"], set()),
        ("https://h.example/acme/mcp", ["h.example"], set()),
    ],
)
def test_url_parts_from_the_environment_are_secrets(url, values, expected):
    assert find_url_secrets([url], values) == expected


@pytest.mark.parametrize("suffix", ["{}/mcp?page=2", "mcp?page=2&k={}", "mcp?page=2&{}"])
@pytest.mark.parametrize(
    "key", ["k3y9f8a7b6c5d4e3f2", "azN5OWY4YTdiNmM1ZA==", "sk.k3y9f8a7.b6c5d4e3", "qWxZrTkLmPvBnHcD"]
)
def test_literal_url_part_is_a_secret_if_it_looks_like_a_key(key, suffix):
    url = f"https://mcp-eu-west-1.vendor.example/customer-support-desk/{suffix.format(key)}"
    assert find_url_secrets([url], []) == {key}


def test_draft_of_a_run_names_a_variable_for_each_key_in_its_url(tmp_path, monkeypatch):
    keys = {"MCP_URL_KEY": "azN5OWY4YTdiNmM1ZA==", "MCP_URL_K": "k3y9f8a7b6c5d4e3f2", "MCP_URL_API_KEY": "vh83hd02mz"}
    with serve_stub() as server:
        url = "{}/{}/mcp?k={}&api_key={}&page=2".format(server.url, *keys.values())
        process, _ = run_acceptance(url, "--scenario=0", cwd=tmp_path)
    output = process.stdout + process.stderr + "".join(path.read_text() for path in (tmp_path / "report").iterdir())
    assert [key for key in keys.values() if key in output] == []
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
    assert load_profile(tmp_path / "report" / "profile.toml").url == url


def test_key_in_a_url_reaches_no_output(tmp_path):
    with launch_reference() as profile:
        url = next(line.split('"')[1] for line in profile.read_text().splitlines() if line.startswith("url"))
        (tmp_path / "vendor.toml").write_text('url = "${VENDOR_ENDPOINT}"')
        endpoint = url.replace("/mcp", "/wq7zk4/mcp?tenant=vh83hd02mz")
        process, results = run_acceptance("vendor.toml", cwd=tmp_path, env={"VENDOR_ENDPOINT": endpoint})
    output = process.stdout + process.stderr + "".join(path.read_text() for path in (tmp_path / "report").iterdir())
    assert results.target.url == url.replace("/mcp", "/[redacted]/mcp?tenant=[redacted]")
    assert "wq7zk4" not in output and "vh83hd02mz" not in output
