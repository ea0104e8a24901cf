"""Servers on which a denial proves nothing, so that only a check's controls keep it from passing."""

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.clients import TENANT_B
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange


@defect("audience.junk-token", verdict="inconclusive", also=range(12))
class ToolLocksAfterJunk(AuthorizationMiddleware):
    """Once `get_account` has been called with a junk token, it denies every caller."""

    is_locked = False

    def authorize_request(self, exchange: Exchange) -> None:
        if exchange.tool == "get_account":
            self.is_locked |= "junk" in exchange.headers.get("authorization", "")
            if self.is_locked:
                raise HttpError(403, "locked", "This tool is locked.")
        super().authorize_request(exchange)


@defect("isolation.search", verdict="inconclusive", also=range(12))
class OutsiderCannotSearch(AuthorizationMiddleware):
    """The second tenant is denied every search, for its own records too."""

    def authorize_request(self, exchange: Exchange) -> None:
        super().authorize_request(exchange)
        if exchange.tool == "search_disputes" and exchange.caller.tenant == TENANT_B:
            raise HttpError(403, "not_entitled", "This tenant's plan has no search.")
