"""Sessions of the handshake revision. The SDK stores them, and lets only the owner use, resume or end one."""

import json

from mcp_reference_server.component import Component
from mcp_reference_server.exchange import Exchange


class Sessions(Component):
    is_enabled = True
    uses_json_responses = False
    elicits_in_responses = True

    def get_owner(self, exchange: Exchange) -> str:
        """Identify the account, not the token, so that a session survives a token refresh."""
        return json.dumps([exchange.caller.tenant, exchange.caller.actor])
