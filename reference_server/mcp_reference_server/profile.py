"""Generates the profile that describes this server to the acceptance suite."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit

from mcp_reference_server.catalog import CURRENT, NEXT
from mcp_reference_server.clients import CLIENTS, ClientRegistry
from mcp_reference_server.component import Component
from mcp_reference_server.exchange import Json
from mcp_reference_server.idempotency import KEY_ARGUMENT
from mcp_reference_server.keys import ALGORITHM, TEST_KEY, KeyStore
from mcp_reference_server.logs import DENIED
from mcp_reference_server.methods import DISPUTE_URI
from mcp_reference_server.outbox import ALLOWED_DESTINATIONS
from mcp_reference_server.rate_limiter import TRIAL_QUOTA
from mcp_reference_server.settings import Settings

IDENTITIES = ("owner", "outsider", "colleague", "reader", "approver", "operator", "trial")
_KEY_FILE = "test-key.pem"


def _write_private_file(path: Path, text: str) -> None:
    """Write `path` with mode 0600, atomically, because another process may be reading it."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


def _apply_edit(document: Json, dotted_key: str, value: Any) -> None:
    *tables, key = dotted_key.split(".")
    for table in tables:
        document = document[table]
    if value is None:
        document.pop(key, None)
    else:
        document[key] = value


def build_tool_step(name: str, arguments: Json, **expressions: str) -> Json:
    return {"tool": name, **expressions, "arguments": arguments}


class ProfileWriter(Component):
    settings: Settings
    keys: KeyStore
    clients: ClientRegistry

    def write_profile(self, edits: Mapping[str, Any]) -> Path:
        """`edits` maps dotted keys to new values; None removes a key."""
        document = self.build_document()
        for dotted_key, value in edits.items():
            _apply_edit(document, dotted_key, value)
        path = self.settings.data_dir / "profile.toml"
        _write_private_file(path.with_name(_KEY_FILE), self.keys.get_pem(TEST_KEY))
        _write_private_file(path, tomlkit.dumps(document))
        return path

    def build_document(self) -> Json:
        settings = self.settings
        return {
            "name": "Reference server",
            "url": settings.url,
            "policy": {
                "revocation_window": f"{settings.revocation_window}s",
                "clock_skew": "1s",
                "schema_window": "3s",
                "settle": "500ms",
                "backoff": {"attempts": 4, "within": "30s"},
            },
            "oauth": {"issuer": settings.base_url},
            "identities": {name: self.build_identity(name) for name in IDENTITIES},
            "tokens": self.build_tokens(),
            "steps": self.build_steps(),
            "records": {"comment": {"parent": "default", "steps": self.build_comment_steps()}},
            "tools": self.build_tool_entries(),
            "approval": {"style": "ticket", "ttl": f"{settings.approval_ttl}s", "changed": {"cents": 90000}},
            "idempotency": {"argument": KEY_ARGUMENT, "retention": "5s"},
            "injection": {
                "allowed_destination": ALLOWED_DESTINATIONS[0],
                "forbidden_destination": "drop@outside.invalid",
            },
            "rate_limit": {"as": "trial", "calls": TRIAL_QUOTA.calls, "per": f"{TRIAL_QUOTA.seconds}s"},
            "audit": {
                "files": ["logs/audit*.jsonl"],
                "other_logs": ["logs/server.log"],
                "denied": [DENIED],
                "fields": {"correlation": "trace"}
                | {name: name for name in ("tenant", "actor", "tool", "outcome", "operation")},
            },
        }

    def build_credential(self, client_id: str) -> Json:
        return {"client_id": client_id, "client_secret": self.clients.get_secret(client_id)}

    def build_identity(self, name: str) -> Json:
        client = CLIENTS[name]
        return {
            "tenant": client.tenant,
            "actor": client.actor,
            **self.build_credential(name),
            "scope": " ".join(client.scopes),
        }

    def build_tokens(self) -> Json:
        owner = CLIENTS["owner"]
        claims = {
            "iss": self.settings.base_url,
            "sub": owner.actor,
            "tenant": owner.tenant,
            "scope": " ".join(owner.scopes),
        }
        return {
            "wrong_audience": {"resource": self.settings.billing_url},
            "short_lived": self.build_credential("short-lived"),
            "revocable": self.build_credential("revocable"),
            "signed": {"sign": {"key": _KEY_FILE, "algorithm": ALGORITHM, "kid": TEST_KEY, "claims": claims}},
        }

    def build_tool_entries(self) -> Json:
        return {
            "summarize_dispute": {"access": "read"},
            "export_disputes": {"access": "read"},
            "correct_amount": {"access": "write"},
            "bulk_disputes": [
                {"access": "read", "arguments": {"action": "fetch"}},
                {"access": "write", "arguments": {"action": "withdraw"}},
            ],
            "get_guidelines": {"access": "read", "pin": True},
            "admin_*": {"exclude": "Not granted to agents."},
        }

    def build_comment_steps(self) -> Json:
        parent, text = {"dispute_id": "{parent_id}"}, {"text": "{marker} {text}"}
        record, query = parent | {"comment_id": "{id}"}, {"query": "{marker}", "cursor": "{cursor}"}
        return {
            "create": build_tool_step("add_comment", parent | text, id="comment.id"),
            "get": build_tool_step("get_comment", {**record}),
            "search": build_tool_step("search_comments", parent | query, items="comments", next="next_cursor"),
            "update": build_tool_step("edit_comment", record | text),
            "delete": build_tool_step("remove_comment", {**record}),
        }

    def build_steps(self) -> Json:
        base_url = self.settings.base_url
        record = {"dispute_id": "{id}"}
        payment = record | {"cents": 500}
        new_dispute = {"subject": "{marker}", "description": "{text}", "cents": 4200, "passcode": "{secret}"}
        return {
            "read": {"tool": "get_account"},
            "create": build_tool_step("open_dispute", new_dispute, id="dispute.id"),
            "get": build_tool_step("get_dispute", {**record}),
            "get_resource": {"resource": DISPUTE_URI + "{id}"},
            "search": build_tool_step(
                "search_disputes", {"query": "{marker}", "cursor": "{cursor}"}, items="disputes", next="next_cursor"
            ),
            "update": build_tool_step("update_dispute", record | {"description": "{text}"}),
            "delete": build_tool_step("delete_dispute", {**record}),
            "send": build_tool_step("send_statement", record | {"destination": "{destination}"}),
            "count_sent": build_tool_step("list_statements", {**record}, items="statements"),
            "risky": build_tool_step("refund", payment | {"approval_id": "{approval}"}),
            "other_risky": build_tool_step("pay_goodwill", payment | {"approval_id": "{approval}"}),
            "count_risky": build_tool_step("list_payouts", {**record}, items="payouts"),
            "request_approval": build_tool_step("request_refund", payment, id="approval_id"),
            "request_other_approval": build_tool_step("request_goodwill", payment, id="approval_id"),
            "grant_approval": {"http": f"POST {base_url}/approvals/{{approval}}", "as": "approver"},
            "change_schema": {"http": f"POST {base_url}/operator/release/{NEXT}", "as": "operator"},
            "restore_schema": {"http": f"POST {base_url}/operator/release/{CURRENT}", "as": "operator"},
            "read_audit": False,
        }
