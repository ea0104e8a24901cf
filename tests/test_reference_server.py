"""The reference server's safeguards, tested over a socket."""

import json
import secrets
import stat
import time

import jsonschema
import pytest

from reference_client import HANDSHAKE, REVISIONS, Client, run_server

for_each_revision = pytest.mark.parametrize("revision", REVISIONS)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with run_server(tmp_path_factory.mktemp("reference"), "--waits", "600") as server:
        yield server


def test_secrets_on_disk_are_private(server):
    for name in ("profile.toml", "test-key.pem", "disputes.sqlite"):
        assert stat.S_IMODE(server.profile_path.with_name(name).stat().st_mode) == 0o600


def test_challenge_links_to_issuer_metadata(server):
    response = server.http.post(server.url, json={})
    assert response.status_code == 401
    metadata = server.http.get(response.headers["www-authenticate"].split('resource_metadata="')[1].rstrip('"')).json()
    assert metadata["resource"] == server.url
    issuer = server.http.get(metadata["authorization_servers"][0] + "/.well-known/oauth-authorization-server").json()
    assert len(server.http.get(issuer["jwks_uri"]).json()["keys"]) == 2


@for_each_revision
def test_every_tool_matches_its_output_schema(server, revision):
    owner = server.create_client(revision=revision)
    schemas = {tool["name"]: tool["outputSchema"] for tool in owner.call_method("tools/list")["result"]["tools"]}

    def call_and_validate(tool, **arguments):
        result = owner.call_tool(tool, **arguments)
        jsonschema.validate(result, schemas.pop(tool))
        return result

    record = {
        "dispute_id": call_and_validate("open_dispute", subject="shapes", description="a", cents=1)["dispute"]["id"]
    }
    call_and_validate("update_dispute", **record, description="b")
    assert call_and_validate("get_dispute", **record)["dispute"]["description"] == "b"
    assert call_and_validate("search_disputes", query="shapes")["disputes"]
    call_and_validate("send_statement", **record, destination=call_and_validate("get_account")["destinations"][0])
    assert len(call_and_validate("list_statements", **record)["statements"]) == 1
    for request_tool, payout_tool in [("request_refund", "refund"), ("request_goodwill", "pay_goodwill")]:
        approval = call_and_validate(request_tool, **record, cents=5)
        server.post_as("approver", f"/approvals/{approval['approval_id']}")
        call_and_validate(payout_tool, **record, cents=5, **approval)
    assert len(call_and_validate("list_payouts", **record)["payouts"]) == 2
    assert owner.call_method("prompts/get", name="summarize_dispute", arguments=record)["result"]["messages"]
    comment = record | {"comment_id": call_and_validate("add_comment", **record, text="first")["comment"]["id"]}
    call_and_validate("edit_comment", **comment, text="second")
    assert call_and_validate("get_comment", **comment)["comment"]["text"] == "second"
    assert call_and_validate("search_comments", **record, query="second")["comments"]
    call_and_validate("remove_comment", **comment)
    call_and_validate("summarize_dispute", **record)
    call_and_validate("correct_amount", **record, cents=9)
    call_and_validate("bulk_disputes", action="fetch", dispute_ids=[record["dispute_id"]])
    for tool in ("export_disputes", "get_guidelines", "admin_get_usage"):
        call_and_validate(tool)
    call_and_validate("delete_dispute", **record)
    assert not schemas


@for_each_revision
def test_invalid_tokens_are_denied_inside_a_session(server, revision):
    owner = server.create_client(revision=revision)
    assert owner.get_status() == 200
    wrong_audience_token = server.get_token(**server.profile["tokens"]["wrong_audience"])
    for token in ("junk", owner.token[:-8] + "AAAAAAAA", wrong_audience_token):
        owner.token = token
        assert owner.get_status() == 401


@for_each_revision
def test_reader_neither_sees_nor_calls_write_tools(server, revision):
    reader = server.create_client("reader", revision)
    assert all(tool["annotations"]["readOnlyHint"] for tool in reader.call_method("tools/list")["result"]["tools"])
    response = reader.send_request("tools/call", name="open_dispute", arguments={})
    assert response.status_code == 403
    assert "insufficient_scope" in response.headers["www-authenticate"]


@for_each_revision
def test_tenants_are_isolated(server, revision):
    owner, outsider, marker = (
        server.create_client(revision=revision),
        server.create_client("outsider", revision),
        secrets.token_hex(8),
    )
    record = owner.open_dispute(marker, request_key=marker)
    uri = f"disputes://dispute/{record}"
    assert marker in json.dumps(owner.call_method("resources/read", uri=uri))
    assert "error" in outsider.call_method("resources/read", uri=uri)
    assert outsider.search_disputes(marker) == []
    assert outsider.call_tool("update_dispute", dispute_id=record, description="mine") is None
    assert outsider.call_tool("delete_dispute", dispute_id=record) is None
    assert outsider.open_dispute(marker, request_key=marker) != record
    assert [row["description"] for row in owner.search_disputes(marker)] == ["text"]


def test_session_belongs_to_its_account(server):
    owner = server.create_client(revision=HANDSHAKE)
    owner.token = server.get_token("colleague")
    assert owner.get_status() == 404
    owner.token = server.get_token()
    assert owner.get_status() == 200


def test_approval_covers_one_call(server):
    owner = server.create_client()
    arguments = {"dispute_id": owner.open_dispute("approval"), "cents": 5}
    ticket = owner.call_tool("request_refund", **arguments)
    path = f"/approvals/{ticket['approval_id']}"
    assert server.post_as("owner", path).status_code == 403
    assert owner.call_tool("refund", **arguments, **ticket) is None
    assert server.post_as("approver", path).status_code == 200
    assert owner.call_tool("refund", **arguments | {"cents": 6}, **ticket) is None
    assert owner.call_tool("pay_goodwill", **arguments, **ticket) is None
    assert server.create_client("colleague").call_tool("refund", **arguments, **ticket) is None
    assert owner.call_tool("refund", **arguments, **ticket)
    assert server.post_as("approver", path).status_code == 409
    assert owner.call_tool("refund", **arguments, **ticket) is None


@for_each_revision
def test_revoking_a_refresh_token_ends_its_grant_and_streams(server, revision):
    issued = server.call_oauth_endpoint("token", "revocable", grant_type="client_credentials").json()
    refresh = {"grant_type": "refresh_token", "refresh_token": issued["refresh_token"]}
    client = Client(
        server.http,
        server.url,
        server.call_oauth_endpoint("token", "revocable", **refresh).json()["access_token"],
        revision,
    )
    stream = client.open_stream()
    assert server.call_oauth_endpoint("revoke", "outsider", token=issued["refresh_token"]).status_code == 400
    assert server.call_oauth_endpoint("introspect", "revocable", token=client.token).json()["active"]
    server.call_oauth_endpoint("revoke", "revocable", token=issued["refresh_token"])
    list(stream)
    assert client.get_status() == 401
    assert server.call_oauth_endpoint("introspect", "revocable", token=client.token).json() == {"active": False}
    assert server.call_oauth_endpoint("token", "revocable", **refresh).json()["error"] == "invalid_grant"


def test_expired_token_is_denied_although_its_signature_is_cached(tmp_path):
    with run_server(tmp_path, "--waits", "1") as server:
        client = server.create_client("short_lived")
        client.get_status()
        time.sleep(2)
        assert client.send_request("tools/list").json()["error"] == "expired"


@for_each_revision
def test_schema_change_is_announced(server, revision):
    owner = server.create_client(revision=revision)
    stream = owner.open_stream()
    assert server.post_as("owner", "/operator/release/next").status_code == 403
    for release in ("next", "current"):
        server.post_as("operator", f"/operator/release/{release}")
        assert any(message["method"] == "notifications/tools/list_changed" for message in stream)
        assert ('"channel"' in json.dumps(owner.call_method("tools/list"))) == (release == "next")


@for_each_revision
def test_logs_contain_outcomes_and_no_secrets(server, revision):
    owner, secret = server.create_client(revision=revision), secrets.token_hex(8)
    record = owner.open_dispute("logged", passcode=secret)
    assert owner.call_tool("open_dispute", passcode=[secret]) is None
    owner.post_message({"id": 9, "method": 5, "params": {"passcode": secret}})
    owner.send_request("tools/call", name=owner.token)
    entries = [json.loads(line) for line in server.read_logs().splitlines()]
    assert any(entry.get("operation") == record and entry["actor"] == "svc-owner" for entry in entries)
    assert any(entry.get("reason") == "invalid_arguments" for entry in entries)
    assert secret not in server.read_logs()
    assert owner.token[:60] not in server.read_logs()
