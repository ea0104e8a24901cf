"""Variants of the supported revisions, their negotiation and sessions."""

import json
from collections import Counter
from typing import ClassVar

import anyio
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Send

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import InterceptingMiddleware, ResultEditingMiddleware, build_rpc_error
from mcp_reference_server.builds.registry import variant
from mcp_reference_server.clients import READ, WRITE
from mcp_reference_server.exchange import STATELESS_REVISION, Caller, Exchange, Json
from mcp_reference_server.sessions import Sessions


@variant(0, 1, 4, 7)
class NoSessions(Sessions):
    """The handshake revision issues no session id and has no GET stream."""

    is_enabled = False


@variant(0, 10)
class HandshakeOnly(InterceptingMiddleware):
    """Only the handshake revision is served. A stateless request gets 400, -32000 and a null id."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        return (
            await self.reject_stateless_request(exchange)
            if exchange.is_stateless
            else await super().intercept_request(exchange)
        )

    async def reject_stateless_request(self, exchange: Exchange) -> Response:
        error = {"code": -32000, "message": "Bad Request: no valid session"}
        return JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)


@variant(0)
class DiscoverUnknownMethod(HandshakeOnly):
    """Only the handshake revision is served. `server/discover` gets 200 and -32601."""

    async def reject_stateless_request(self, exchange: Exchange) -> Response:
        return build_rpc_error(exchange, -32601, "Method not found")


@variant(0)
class Discover404(HandshakeOnly):
    """Only the handshake revision is served. `server/discover` gets a plain 404."""

    async def reject_stateless_request(self, exchange: Exchange) -> Response:
        return PlainTextResponse("Not Found", 404)


@variant(0, profile={"revisions": ["2025-11-25"]})
class DiscoverSilent(HandshakeOnly):
    """Only the handshake revision is served. `server/discover` gets no response, so the profile sets `revisions`."""

    async def reject_stateless_request(self, exchange: Exchange) -> Response:
        with anyio.move_on_after(60):
            while (await exchange.receive())["type"] != "http.disconnect":
                pass
        return Response(status_code=504)


@variant(0, 1, 6)
class OlderRevision(HandshakeOnly):
    """Only 2025-06-18 is served."""

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        if exchange.method == "initialize":
            exchange.params["protocolVersion"] = "2025-06-18"
            exchange.body = json.dumps(exchange.message).encode()
        await super().forward_request(exchange, send)


@variant(0, 4, 10)
class StatelessOnly(InterceptingMiddleware):
    """Only 2026-07-28 is served. `initialize` gets 400 and -32022."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if exchange.is_stateless:
            return await super().intercept_request(exchange)
        if exchange.scope["method"] != "POST":
            return Response(status_code=405, headers={"Allow": "POST"})
        data = {"supported": [STATELESS_REVISION], "requested": str(exchange.params.get("protocolVersion"))}
        error = {"code": -32022, "message": "Unsupported protocol version", "data": data}
        return JSONResponse({"jsonrpc": "2.0", "id": exchange.message.get("id"), "error": error}, 400)


@variant(0, name="handshake-lacks-headers")
class HandshakeMissingHeaders(InterceptingMiddleware):
    """Only 2026-07-28 is served. `initialize` gets 400 and -32020, as it has no version header."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if exchange.is_stateless:
            return await super().intercept_request(exchange)
        return build_rpc_error(exchange, -32020, "The MCP-Protocol-Version header is missing", 400)


@variant(1)
class SessionsBoundToToken(InterceptingMiddleware):
    """A session accepts only the token that first used it. Any other token gets 404."""

    tokens_by_session: ClassVar[dict[str, str]] = {}

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        session, token = exchange.headers.get("mcp-session-id"), exchange.headers.get("authorization", "")
        if session and self.tokens_by_session.setdefault(session, token) != token:
            return build_rpc_error(exchange, -32600, "Session not found", 404)
        return await super().intercept_request(exchange)


@variant(0, 1, 3)
class AnonymousListing(Authenticator):
    """A client with no token may only negotiate and list."""

    def authenticate_request(self, exchange: Exchange) -> Caller:
        is_negotiation = exchange.method in ("initialize", "notifications/initialized", "server/discover")
        if "authorization" not in exchange.headers and (is_negotiation or exchange.method.endswith("/list")):
            return Caller("", "", frozenset({READ, WRITE}))
        return super().authenticate_request(exchange)


@variant(3, 4, 6)
class NoGetStream(InterceptingMiddleware, ResultEditingMiddleware):
    """GET gets 405, so the handshake revision does not declare `listChanged`."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if exchange.scope["method"] == "GET":
            return Response(status_code=405, headers={"Allow": "POST, DELETE"})
        return await super().intercept_request(exchange)

    def edit_result(self, exchange: Exchange, result: Json) -> None:
        super().edit_result(exchange, result)
        if exchange.method == "initialize":
            result["capabilities"]["tools"] = {}


@variant(*range(12))
class SessionsEnd(AuthorizationMiddleware):
    """The server ends a session after 60 requests. The client gets 404 and must open another."""

    call_counts: ClassVar[Counter[str]] = Counter()

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        session = exchange.headers.get("mcp-session-id")
        if session and exchange.method == "tools/call":
            self.call_counts[session] += 1
        if session and exchange.method and self.call_counts[session] > 60:
            # Calls in flight finish first; only new requests get 404.
            response = build_rpc_error(exchange, -32600, "Session not found", 404)
            return await response(exchange.scope, exchange.receive, send)
        return await super().forward_request(exchange, send)
