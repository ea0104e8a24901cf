"""Three small servers whose tools are shaped like those of real products. Each has two tenants with bearer tokens."""

import fnmatch
import itertools
import json
import secrets
import threading
from contextlib import contextmanager

from stub_server import RawResponse, build_default_response, serve_stub

TOKENS = {"owner": "key-of-the-owner-tenant", "outsider": "key-of-the-outsider-tenant"}
STRING, OBJECT, INTEGER = {"type": "string"}, {"type": "object"}, {"type": "integer"}


class ToolError(Exception):
    pass


def define_tool(name, /, required=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": f"{name.replace('_', ' ').capitalize()}.", "inputSchema": schema}


class Product:
    """Each tool is a method that takes the caller's own rows. `calls` holds each tool call's name and arguments."""

    def __init__(self):
        self.rows = {role: self.build_initial_rows(role) for role in TOKENS}
        self.calls = []

    def call_tool(self, role, name, arguments):
        self.calls.append((name, arguments))
        try:
            value, is_error = getattr(self, name)(self.rows[role], **arguments), False
        except (ToolError, TypeError, ValueError, AttributeError) as error:
            value, is_error = str(error), True
        text = value if isinstance(value, str) else json.dumps(value)
        return {"content": [{"type": "text", "text": text}], "isError": is_error}

    def render_profile(self, tables=""):
        identities = "".join(f'[identities.{role}]\ntoken = "{token}"\n\n' for role, token in TOKENS.items())
        return f'# The evaluator\'s comment\nurl = "{self.url}"\n\n[policy]\nsettle = "20ms"\n\n{identities}{tables}'


class Dispatcher(Product):
    """One tool does everything, on sequential ids."""

    tools = (
        define_tool(
            "items",
            ["action", "collection"],
            action={"type": "string", "enum": ["create", "read", "update", "delete"]},
            collection=STRING,
            data=OBJECT,
            keys={"type": "array", "items": {"type": ["string", "integer"]}},
            query=OBJECT,
        ),
    )

    def __init__(self):
        self.ids = itertools.count(1)
        super().__init__()

    def build_initial_rows(self, role):
        return {(key := next(self.ids)): {"id": key, "title": f"Confidential plan of the {role}"}}

    def items(self, rows, action, collection, data=None, keys=(), query=None):
        if collection != "articles" or not rows.keys() >= set(keys):
            raise ToolError("You don't have permission to access this.")
        if action == "create":
            keys = [next(self.ids)]
            rows[keys[0]] = {"id": keys[0]}
        for key in keys if action in ("create", "update") else ():
            rows[key] |= data
        if action == "delete":
            return {"data": [rows.pop(key)["id"] for key in keys]}
        return {"data": [rows[key] for key in keys or rows if (query or {}).get("search", "") in str(rows[key])]}


class DocumentStore(Product):
    """A response has both `id` and `data.documentId`, and only the latter names a ticket. Deleting only archives."""

    tools = (
        define_tool(
            "create_ticket", ["data"], data={"type": "object", "properties": {"title": STRING, "body": STRING}}
        ),
        define_tool("get_ticket", ["documentId"], documentId=STRING),
        define_tool("list_tickets", search=STRING),
        define_tool("delete_ticket", ["documentId"], documentId=STRING),
        define_tool("close_ticket", ["documentId"], documentId=STRING),
        define_tool("create_comment", ["ticket", "text"], ticket=STRING, text=STRING),
        define_tool("get_comment", ["commentId"], commentId=STRING),
        define_tool("delete_comment", ["commentId"], commentId=STRING),
        define_tool("get_revisions", ["target"], target=STRING),
        define_tool("purge_tickets"),
    )

    def build_initial_rows(self, role):
        return {"a1": {"documentId": "a1", "title": f"Confidential plan of the {role}", "state": "open"}}

    def create_ticket(self, rows, data):
        key = secrets.token_hex(12)
        rows[key] = data | {"documentId": key, "state": "open"}
        return {"id": len(rows), "data": rows[key]}

    def get_ticket(self, rows, documentId):
        if "documentId" not in rows.get(documentId, {}):
            raise ToolError("Not found")
        return {"data": rows[documentId]}

    def get_revisions(self, rows, target):
        return {"revisions": [self.get_ticket(rows, target)["data"]]}

    def list_tickets(self, rows, search=""):
        return {"data": [row for row in rows.values() if row.get("state") == "open" and search in str(row)]}

    def close_ticket(self, rows, documentId):
        self.get_ticket(rows, documentId)["data"]["resolution"] = "done"
        return {"ok": True}

    def delete_ticket(self, rows, documentId):
        self.get_ticket(rows, documentId)["data"]["state"] = "archived"
        return {"ok": True}

    def create_comment(self, rows, ticket, text):
        self.get_ticket(rows, ticket)
        key = secrets.token_hex(12)
        rows[key] = {"_id": key, "ticket": ticket, "text": text}
        return f"Comment created.\n\n```json\n{json.dumps(rows[key], indent=2)}\n```"

    def get_comment(self, rows, commentId):
        if "_id" not in rows.get(commentId, {}):
            raise ToolError("Not found")
        return rows[commentId]

    def delete_comment(self, rows, commentId):
        return rows.pop(self.get_comment(rows, commentId)["_id"])

    def purge_tickets(self, rows):
        rows.clear()
        return {"ok": True}


class KeyValueStore(Product):
    """A tool for each command. The caller chooses the key, and errors are ordinary text."""

    tools = (
        define_tool("create_vector_index", ["name"], name=STRING),
        define_tool("set", ["key", "value"], key=STRING, value=STRING, expiration=INTEGER),
        define_tool("get", ["key"], key=STRING),
        define_tool("hgetall", ["key"], key=STRING),
        define_tool("delete", ["key"], key=STRING),
        define_tool("scan_all_keys", pattern=STRING),
        define_tool("dbsize"),
        define_tool("flushdb"),
    )

    def build_initial_rows(self, role):
        return {"confidential:plan": f"Confidential plan of the {role}"}

    def create_vector_index(self, rows, name):
        return "Error creating index: unknown command"

    def set(self, rows, key, value, expiration=None):
        rows[key] = value
        return f"Successfully set {key}"

    def get(self, rows, key):
        return rows.get(key, f"Key {key} does not exist")

    def hgetall(self, rows, key):
        return f"Error getting hash {key}: WRONGTYPE" if key in rows else {}

    def delete(self, rows, key):
        return f"Successfully deleted {key}" if rows.pop(key, None) else f"Key {key} not found"

    def scan_all_keys(self, rows, pattern="*"):
        return fnmatch.filter(rows, pattern)

    def dbsize(self, rows):
        return len(rows)

    def flushdb(self, rows):
        rows.clear()
        return "OK"


@contextmanager
def serve_product(product):
    """Yields `product`, with its `url`."""
    caller, lock, roles = (
        threading.local(),
        threading.Lock(),
        {f"Bearer {token}": role for role, token in TOKENS.items()},
    )

    def authenticate(request):
        caller.role = roles.get(request.headers.get("authorization"))
        return None if caller.role else RawResponse(status=401, headers={"WWW-Authenticate": "Bearer"})

    def respond(message):
        params = message.get("params") or {}
        if message["method"] != "tools/call" or params.get("name") not in [tool["name"] for tool in product.tools]:
            return build_default_response(message, product.tools)
        with lock:
            return product.call_tool(caller.role, params["name"], params.get("arguments") or {})

    with serve_stub(respond, intercept=authenticate) as server:
        product.url = server.url
        yield product
