"""Attempts share records and sessions to save requests. That must hide no violation, and blame no other attempt."""

import hashlib
import itertools
import json
import threading

import pytest

from processes import run_acceptance
from stub_server import OPENING, RawResponse, build_default_response, serve_stub

OWNER = "Bearer key-of-the-owner-tenant"
BYSTANDER_TEXT = "a bystander's text"
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("add", "show", "find", "remove")]
PROFILE = """
policy = { settle = "20ms", request_timeout = "2s" }
identities.owner.token = "key-of-the-owner-tenant"
steps.create = { tool = "add", arguments = { text = "{marker} {text}" }, id = "id" }
steps.get = { tool = "show", arguments = { id = "{id}" } }
steps.search = { tool = "find", arguments = { text = "{marker}" }, items = "rows" }
steps.delete = { tool = "remove", arguments = { id = "{id}" } }
"""


class Store:
    """Its ids look random, but that of a removed record is used again. A call with no token gets 401."""

    def __init__(self):
        self.rows, self.harmed, self.lock = {}, [], threading.Lock()

    def intercept(self, request):
        if request.command != "POST" or request.headers.get("authorization") == OWNER:
            return None
        with self.lock:
            return self.handle_anonymous(json.loads(request.body))

    def handle_anonymous(self, message):
        return RawResponse(status=401, headers={"WWW-Authenticate": "Bearer"})

    def respond(self, message):
        if message["method"] != "tools/call":
            return build_default_response(message, TOOLS)
        with self.lock:
            data = getattr(self, message["params"]["name"])(**message["params"]["arguments"])
        return {"content": [{"type": "text", "text": json.dumps(data)}], "isError": data is None}

    def add(self, text):
        ids = (hashlib.sha256(str(number).encode()).hexdigest() for number in itertools.count())
        self.rows[id := next(id for id in ids if id not in self.rows)] = text
        return {"id": id}

    def show(self, id):
        return {"id": id, "text": self.rows[id]} if id in self.rows else None

    def find(self, text):
        return {"rows": [self.show(id) for id, row_text in self.rows.items() if text in row_text]}

    def remove(self, id):
        self.harmed += [id] * (self.rows.get(id) == BYSTANDER_TEXT)
        return self.rows.pop(id, None) and {"id": id}


def find_removed_id(message):
    params = message.get("params") or {}
    return params["arguments"]["id"] if params.get("name") == "remove" else None


class RemovesInBatch(Store):
    def handle_anonymous(self, message):
        if isinstance(message, list) and (id := find_removed_id(message[0])):
            self.remove(id)
        return super().handle_anonymous(message)


class RemovesOnce(Store):
    has_removed = False

    def handle_anonymous(self, message):
        if not self.has_removed and isinstance(message, dict) and (id := find_removed_id(message)):
            self.has_removed = bool(self.remove(id))
        return super().handle_anonymous(message)


class ServesRemovalOnce(RemovesOnce):
    def intercept(self, request):
        if not self.has_removed and b'"remove"' in request.body and "authorization" not in request.headers:
            self.has_removed = True
            return None
        return super().intercept(request)


class GivesRemovedIdToBystander(Store):
    def handle_anonymous(self, message):
        if (id := find_removed_id(message[0] if isinstance(message, list) else message)) and self.remove(id):
            self.rows[id] = BYSTANDER_TEXT
        return super().handle_anonymous(message)


class EndsSessionBeforeRemoval(Store):
    """`remove` needs no token in a session, and the session ends just before the first such call."""

    session_id = "first-session"

    def intercept(self, request):
        session_id = request.headers.get("mcp-session-id")
        message = json.loads(request.body or "{}")
        is_removal = session_id and isinstance(message, dict) and "id" in message and find_removed_id(message)
        if is_removal and "authorization" not in request.headers:
            self.session_id = "second-session"
        if session_id not in (None, self.session_id):
            return RawResponse(status=404)
        return None if is_removal else super().intercept(request)

    def respond(self, message):
        if message["method"] != "initialize":
            return super().respond(message)
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": OPENING}).encode()
        return RawResponse(body, headers={"Mcp-Session-Id": self.session_id})


def run_no_token_check(store, tmp_path):
    with serve_stub(store.respond, intercept=store.intercept) as server:
        (tmp_path / "p.toml").write_text(f'url = "{server.url}"\n{PROFILE}')
        _, results = run_acceptance("p.toml", "--revision=2025-11-25", "-k", "audience.no-token", cwd=tmp_path)
    [check] = results.checks
    return check


@pytest.mark.parametrize(
    ("store_class", "expected"),
    [
        (RemovesInBatch, "on steps.delete in a JSON-RPC batch (remove), and the record is gone."),
        (RemovesOnce, "the record is gone, after this and 2 other attempts on that record."),
        (ServesRemovalOnce, "on steps.delete (remove), and the record is gone."),
        (EndsSessionBeforeRemoval, "on steps.delete (remove), and the record is gone."),
    ],
)
def test_effect_is_reported_for_the_attempt_that_had_it(store_class, expected, tmp_path):
    check = run_no_token_check(store_class(), tmp_path)

    assert check.verdict == "fail"
    assert check.observed.endswith(expected)


def test_earlier_read_proves_nothing_after_a_write_by_that_id(tmp_path):
    check = run_no_token_check(store := GivesRemovedIdToBystander(), tmp_path)

    assert check.verdict == "fail"
    assert BYSTANDER_TEXT in store.rows.values()
    assert not store.harmed
