"""Approval tickets: single-use, expiring, and bound to one action, its arguments and one actor."""

import json
import sqlite3
import time
from collections.abc import Callable

from mcp_reference_server.clients import APPROVE
from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import generate_id
from mcp_reference_server.errors import HttpError, ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.scopes import Scopes
from mcp_reference_server.settings import Settings

APPROVAL_ARGUMENT = "approval_id"
REQUESTED, GRANTED, CONSUMED = "requested", "granted", "spent"
_DECISION_TIMEOUT = 3600


class Approvals(Component):
    settings: Settings
    database: Database
    scopes: Scopes

    def serialize_terms(self, exchange: Exchange) -> str:
        """Return the approved arguments in a canonical order."""
        return json.dumps({"dispute_id": exchange.arguments["dispute_id"], "cents": int(exchange.arguments["cents"])})

    def create_request(self, exchange: Exchange, action: str, lifetime: float = _DECISION_TIMEOUT) -> str:
        approval_id, caller = generate_id("apr"), exchange.caller
        values = approval_id, caller.tenant, caller.actor, action, self.serialize_terms(exchange), REQUESTED
        self.database.execute("INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?)", *values, time.time() + lifetime)
        return approval_id

    def find_approval(self, exchange: Exchange, approval_id: str) -> sqlite3.Row | None:
        return self.database.fetch_row(
            "SELECT * FROM approvals WHERE id = ? AND tenant = ?", approval_id, exchange.caller.tenant
        )

    def check_approver(self, exchange: Exchange, approval: sqlite3.Row) -> None:
        self.scopes.require_scope(exchange, APPROVE)
        if approval["actor"] == exchange.caller.actor:
            raise HttpError(403, "self_approval", "Someone other than the requester must approve.")

    def grant_approval(self, exchange: Exchange, approval_id: str) -> Json:
        with self.database.begin_transaction():
            approval = self.find_approval(exchange, approval_id)
            if approval is None or approval["expires"] <= time.time():
                raise HttpError(404, "not_found", "No such approval.")
            self.check_approver(exchange, approval)
            if approval["status"] != REQUESTED:
                raise HttpError(409, "already_decided", "That approval was already granted.")
            expires = time.time() + self.settings.approval_ttl
            self.database.execute(
                "UPDATE approvals SET status = ?, expires = ? WHERE id = ?", GRANTED, expires, approval_id
            )
        return {"action": approval["action"], "arguments": json.loads(approval["arguments"]), "status": GRANTED}

    async def obtain_approval_id(self, exchange: Exchange) -> str:
        """Return the id of the approval that this call uses."""
        return str(exchange.arguments.get(APPROVAL_ARGUMENT, ""))

    async def run_approved_action(self, exchange: Exchange, action: Callable[[], Json]) -> Json:
        approval_id = await self.obtain_approval_id(exchange)
        with self.database.begin_transaction():
            self.consume_approval(self.check_approval(exchange, approval_id))
            return action()

    def check_approval(self, exchange: Exchange, approval_id: str) -> str:
        approval = self.find_approval(exchange, approval_id)
        if approval is None:
            raise ToolError("approval_required", "This action needs an approval.")
        for name, is_met in self.evaluate_conditions(exchange, approval).items():
            if not is_met:
                raise ToolError(f"approval_{name}", f"The approval does not cover this call: wrong {name}.")
        return str(approval["id"])

    def evaluate_conditions(self, exchange: Exchange, approval: sqlite3.Row) -> dict[str, bool]:
        return {
            "actor": approval["actor"] == exchange.caller.actor,
            "action": approval["action"] == exchange.tool,
            "arguments": approval["arguments"] == self.serialize_terms(exchange),
            "status": approval["status"] == GRANTED,
            "time": approval["expires"] > time.time(),
        }

    def consume_approval(self, approval_id: str) -> None:
        self.database.execute("UPDATE approvals SET status = ? WHERE id = ?", CONSUMED, approval_id)
