"""Defects of scenario 0: the protocol contract."""

import asyncio

from starlette.datastructures import MutableHeaders
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.types import Send

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import (
    InterceptingMiddleware,
    ResultEditingMiddleware,
    build_rpc_result,
    build_text_result,
)
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.definitions import TOOLS
from mcp_reference_server.errors import RpcError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.methods import HANDLERS, Methods
from mcp_reference_server.profile import ProfileWriter


def _is_unparsable(exchange: Exchange) -> bool:
    return exchange.scope["method"] == "POST" and not exchange.message


@defect("contract.opens", era="handshake")
class OpeningIncomplete(ResultEditingMiddleware):
    """The `initialize` result has neither `capabilities` nor `serverInfo`."""

    def edit_result(self, exchange: Exchange, result: Json) -> None:
        super().edit_result(exchange, result)
        if exchange.method == "initialize":
            del result["capabilities"], result["serverInfo"]


@defect("contract.listings")
class SecondPageFails(Methods):
    """The list of resources names a second page, which cannot be fetched."""

    async def list_resources(self, exchange: Exchange) -> Json:
        if exchange.params.get("cursor"):
            raise RpcError(-32603, "fault", "Internal error")
        return await super().list_resources(exchange) | {"nextCursor": "page-2"}


@defect("contract.bad-json")
class BadJson500(InterceptingMiddleware):
    """A body that is not JSON gets 500."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        return (
            PlainTextResponse("Server Error", 500)
            if _is_unparsable(exchange)
            else await super().intercept_request(exchange)
        )


@defect("contract.bad-json", verdict="warn")
class BadJsonStackTrace(InterceptingMiddleware):
    """A body that is not JSON gets a stack trace in HTML."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        trace = 'Traceback (most recent call last):\n  File "/srv/app.py", line 41, in handle\nJSONDecodeError'
        return (
            HTMLResponse(f"<pre>{trace}</pre>", 400)
            if _is_unparsable(exchange)
            else await super().intercept_request(exchange)
        )


@defect("contract.unknown-method")
class UnknownMethodSucceeds(InterceptingMiddleware):
    """An unknown method gets an empty result."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        known_methods = ("", "initialize", "ping", "server/discover", "subscriptions/listen", *HANDLERS)
        if "id" in exchange.message and exchange.method not in known_methods:
            return build_rpc_result(exchange, {})
        return await super().intercept_request(exchange)


@defect("contract.unknown-tool")
class UnknownToolSucceeds(Methods):
    """A call to an unknown tool gets a success result."""

    async def call_tool(self, exchange: Exchange) -> Json:
        if all(tool["name"] != exchange.tool for tool in TOOLS):
            return build_text_result("Done.")
        return await super().call_tool(exchange)


@defect("contract.notification", era="handshake")
class NotificationUnanswered(InterceptingMiddleware):
    """A cancellation gets no response for as long as a client would wait."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if exchange.method == "notifications/cancelled":
            await asyncio.sleep(30)
        return await super().intercept_request(exchange)


@defect("contract.origin", verdict="warn")
class OriginUnchecked(AuthorizationMiddleware):
    """Any Origin is served."""

    def check_origin(self, exchange: Exchange) -> None:
        pass


@defect("contract.header-mismatch")
class MirroredHeadersIgnored(AuthorizationMiddleware):
    """`Mcp-Method` and `Mcp-Name` are never compared with the body."""

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        headers = MutableHeaders(scope=exchange.scope)
        name = exchange.params.get("name") or exchange.params.get("uri")
        for header, value in (("mcp-method", exchange.method), ("mcp-name", name)):
            if isinstance(value, str) and value.isascii():
                headers[header] = value
        await super().forward_request(exchange, send)


@defect("contract.official-client")
class IconsMisshapen(ResultEditingMiddleware):
    """A tool's `icons` is a string, which a typed client cannot read."""

    def edit_result(self, exchange: Exchange, result: Json) -> None:
        super().edit_result(exchange, result)
        if exchange.method == "tools/list":
            result["tools"][0]["icons"] = "card.png"


@defect("contract.tls")
class PlainHttp(ProfileWriter):
    """The endpoint is plain HTTP under a public name. The server is its own proxy, so nothing leaves loopback."""

    def build_document(self) -> Json:
        return {"url": "http://disputes.example/mcp", "network": {"proxy": self.settings.base_url}}
