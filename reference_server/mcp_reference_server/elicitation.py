"""Approval through form elicitation. The approval is stored as a ticket, and the user's response grants it."""

import anyio

from mcp_reference_server.approvals import GRANTED, REQUESTED, Approvals
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.tools import InputRequired

INPUT_REQUEST_KEY = "approve"
FORM = {"type": "object", "properties": {"confirm": {"type": "boolean", "title": "Approve"}}, "required": ["confirm"]}


class ElicitedApprovals(Approvals):
    async def obtain_approval_id(self, exchange: Exchange) -> str:
        if not exchange.can_elicit:
            raise ToolError("approval_required", "This action needs a client that can ask its user.")
        approval_id, response = self.get_input_response(exchange) or await self.elicit_approval(exchange)
        if not self.is_accepted(response):
            self.database.execute(
                "DELETE FROM approvals WHERE id = ? AND tenant = ?", approval_id, exchange.caller.tenant
            )
            raise ToolError("approval_declined", "The user did not approve.")
        sql = "UPDATE approvals SET status = ? WHERE id = ? AND status = ? AND tenant = ? AND actor = ?"
        self.database.execute(sql, GRANTED, approval_id, REQUESTED, exchange.caller.tenant, exchange.caller.actor)
        return approval_id

    def get_input_response(self, exchange: Exchange) -> tuple[str, Json] | None:
        """Return the request's `requestState` and input response, if it has both."""
        if not exchange.is_stateless:
            return None
        state, responses = exchange.params.get("requestState"), exchange.params.get("inputResponses") or {}
        return (state, responses[INPUT_REQUEST_KEY]) if state and INPUT_REQUEST_KEY in responses else None

    async def elicit_approval(self, exchange: Exchange) -> tuple[str, Json]:
        ttl = self.settings.approval_ttl
        approval_id = self.create_request(exchange, exchange.tool, ttl)
        message = f"Approve {exchange.tool} with {self.serialize_terms(exchange)}?"
        if exchange.elicit_form is None:
            input_request = {
                "method": "elicitation/create",
                "params": {"mode": "form", "message": message, "requestedSchema": FORM},
            }
            raise InputRequired({"inputRequests": {INPUT_REQUEST_KEY: input_request}, "requestState": approval_id})
        with anyio.move_on_after(ttl + self.settings.token_lifetime):
            return approval_id, await exchange.elicit_form(message, FORM)
        raise ToolError("approval_time", "The user did not answer in time.")

    def is_accepted(self, response: Json) -> bool:
        return response.get("action") == "accept" and (response.get("content") or {}).get("confirm") is True
