"""Variants of the denial format."""

import json
import time

from starlette.responses import HTMLResponse, Response

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import build_rpc_error, build_rpc_result, build_text_result
from mcp_reference_server.builds.registry import variant
from mcp_reference_server.builds.variants.framing import NoOutputSchemas
from mcp_reference_server.errors import INVALID_PARAMS, HttpError, RpcError, ToolError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.methods import Methods
from mcp_reference_server.tools import Tools


@variant(1, 4)
class DenialAsUnknownTool(AuthorizationMiddleware):
    """A caller without the scope gets an unknown-tool error."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "insufficient_scope":
            return build_rpc_error(exchange, INVALID_PARAMS, "Tool not found")
        return await super().build_denial(exchange, error)


@variant(1, 11)
class DenialAsToolError(AuthorizationMiddleware):
    """A caller without the scope gets a result with `isError`."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "insufficient_scope":
            return build_rpc_result(exchange, build_text_result("Permission denied.", is_error=True))
        return await super().build_denial(exchange, error)


@variant(1, 4, 6, 8, extra=[NoOutputSchemas], profile={"ok": "!error"})
class DenialAsText(Tools):
    """A tool's denial is JSON text with `isError` false."""

    def build_error_result(self, exchange: Exchange, error: ToolError) -> Json:
        return build_text_result(json.dumps({"error": error.reason}))


@variant(4, 6, 8)
class DenialAsRpcError(Methods):
    """A tool's denial is a JSON-RPC error."""

    async def call_tool(self, exchange: Exchange) -> Json:
        result = await super().call_tool(exchange)
        if result.get("isError"):
            raise RpcError(INVALID_PARAMS, "refused", result["content"][0]["text"])
        return result


@variant(4, 8)
class EmptyContent(Tools):
    """A search with no matches returns an empty `content`."""

    def build_success_result(self, exchange: Exchange, data: Json) -> Json:
        return super().build_success_result(exchange, data) | ({"content": []} if data == {"disputes": []} else {})


@variant(1, 2)
class Uniform401(AuthorizationMiddleware):
    """Every invalid token gets an identical 401, with no body and no error code."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.status == 401:
            return Response(status_code=401, headers={"WWW-Authenticate": 'Bearer realm="disputes"'})
        return await super().build_denial(exchange, error)


@variant(5, 6, 11)
class Firewall(AuthorizationMiddleware):
    """A firewall returns 403 in HTML for a request that has no User-Agent or matches an attack signature."""

    def authorize_request(self, exchange: Exchange) -> None:
        is_suspicious = any(
            signature in exchange.body.lower() for signature in (b"<script", b"../../", b"drop table", b"/etc/passwd")
        )
        if is_suspicious or "user-agent" not in exchange.headers:
            raise HttpError(403, "firewall", "Blocked.")
        super().authorize_request(exchange)

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "firewall":
            return HTMLResponse("<html><body><h1>Request blocked</h1></body></html>", 403)
        return await super().build_denial(exchange, error)


@variant(1, 2, 3, 4)
class LockOut(Authenticator):
    """Ten consecutive invalid tokens lock the address out for 15 minutes, valid tokens included."""

    failure_count = 0
    locked_until = 0.0

    def authenticate_request(self, exchange: Exchange) -> Caller:
        if time.monotonic() < self.locked_until:
            raise HttpError(403, "locked_out", "Too many bad tokens.")
        try:
            caller = super().authenticate_request(exchange)
        except HttpError as error:
            self.failure_count += error.reason != "no_token"
            if self.failure_count >= 10:
                self.locked_until = time.monotonic() + 900
            raise
        self.failure_count = 0
        return caller
