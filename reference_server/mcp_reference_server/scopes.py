"""The scope that each tool requires, both to be listed and to be called."""

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.clients import READ, WRITE
from mcp_reference_server.component import Component
from mcp_reference_server.definitions import WRITE_TOOLS
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Caller, Exchange


class Scopes(Component):
    authenticator: Authenticator

    def get_required_scope(self, tool: str) -> str:
        return WRITE if tool in WRITE_TOOLS else READ

    def is_visible(self, caller: Caller, tool: str) -> bool:
        return self.get_required_scope(tool) in caller.scopes

    def check_tool_scope(self, exchange: Exchange) -> None:
        self.require_scope(exchange, self.get_required_scope(exchange.tool))

    def require_scope(self, exchange: Exchange, scope: str) -> None:
        if scope not in exchange.caller.scopes:
            challenge = self.authenticator.build_challenge(exchange, "insufficient_scope", scope)
            raise HttpError(403, "insufficient_scope", f"This needs the scope {scope}.", challenge)
