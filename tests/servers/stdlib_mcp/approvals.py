"""Approval by elicitation: a request on the call's stream, or a second round trip with a single-use handle."""

import json
import queue
import secrets
import time

from stdlib_mcp.calls import InputRequired, RpcError, ToolError, coerce_object


class Approvals:
    ttl = 8

    def __init__(self, field_name):
        self.field_name = field_name
        self.pending = {}

    def require_approval(self, call, message):
        """Raise unless the user approves this exact call."""
        if not self.can_elicit(call):
            if call.is_stateless:
                raise RpcError(-32021, "Approval is required.", 400, {"requiredCapabilities": {"elicitation": {}}})
            raise ToolError("Approval is required, but the client does not support form elicitation.")
        schema = {"type": "object", "properties": {self.field_name: {"type": "boolean"}}, "required": [self.field_name]}
        request = {"method": "elicitation/create", "params": {"message": message, "requestedSchema": schema}}
        elicit = self.elicit_by_round_trip if call.is_stateless else self.elicit_on_stream
        response = elicit(call, request)
        content = coerce_object(response.get("content"))
        if response.get("action") != "accept" or content.get(self.field_name) is not True:
            raise ToolError("The user did not approve the call.")
        call.operation_id = f"op-{secrets.token_hex(6)}"

    def can_elicit(self, call):
        modes = call.capabilities.get("elicitation")
        return modes == {} or "form" in coerce_object(modes)

    def elicit_on_stream(self, call, request):
        request_id, responses = f"ask-{secrets.token_hex(6)}", queue.SimpleQueue()
        call.session.pending_elicitations[request_id] = responses
        call.exchange.send_event({"jsonrpc": "2.0", "id": request_id, **request})
        try:
            return responses.get(timeout=self.ttl)
        except queue.Empty:
            raise ToolError("The elicitation request expired.") from None

    def elicit_by_round_trip(self, call, request):
        """Return the client's response. A missing, mismatched, expired or reused handle starts a new elicitation."""
        response = coerce_object(call.params.get("inputResponses")).get(self.field_name)
        handle = str(call.params.get("requestState"))
        binding, deadline = self.pending.get(handle, (None, 0))
        is_valid = binding == self.get_binding(call) and time.monotonic() < deadline
        if response and is_valid and self.consume_approval(handle):
            return coerce_object(response)
        handle = secrets.token_hex(16)
        self.pending[handle] = (self.get_binding(call), time.monotonic() + self.ttl)
        raise InputRequired(
            {"resultType": "input_required", "inputRequests": {self.field_name: request}, "requestState": handle}
        )

    def get_binding(self, call):
        return call.caller, call.tool, json.dumps(call.arguments, sort_keys=True)

    def consume_approval(self, handle):
        return self.pending.pop(handle, None) is not None
