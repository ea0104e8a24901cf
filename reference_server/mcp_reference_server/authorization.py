"""Checks the origin, token, scope and quota of each MCP request before the SDK receives it."""

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.component import Component
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange
from mcp_reference_server.logs import DENIED, AuditLog, ServerLog
from mcp_reference_server.rate_limiter import RateLimiter
from mcp_reference_server.scopes import Scopes
from mcp_reference_server.settings import Settings
from mcp_reference_server.streams import Streams


def build_error_response(error: HttpError) -> Response:
    return JSONResponse({"error": error.reason, "error_description": str(error)}, error.status, error.headers)


class AuthorizationMiddleware(Component):
    settings: Settings
    audit_log: AuditLog
    server_log: ServerLog
    rate_limiter: RateLimiter
    authenticator: Authenticator
    scopes: Scopes
    streams: Streams
    sdk: ASGIApp

    def get_paths(self) -> list[str]:
        return ["/mcp"]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await Request(scope, receive).body()
        except ClientDisconnect:
            return
        exchange = scope["exchange"] = Exchange(scope, receive, body)

        async def send_and_log(message: Message) -> None:
            if message["type"] == "http.response.start":
                self.server_log.log_request(exchange, message["status"])
            await send(message)

        await self.handle_request(exchange, send_and_log)

    async def handle_request(self, exchange: Exchange, send: Send) -> None:
        try:
            self.authorize_request(exchange)
        except HttpError as error:
            self.audit_log.record_outcome(exchange, DENIED, error.reason)
            response = await self.build_denial(exchange, error)
            await response(exchange.scope, exchange.receive, send)
        else:
            await self.forward_request(exchange, send)

    def authorize_request(self, exchange: Exchange) -> None:
        self.check_origin(exchange)
        exchange.caller = self.authenticator.authenticate_request(exchange)
        self.scopes.check_tool_scope(exchange)
        self.rate_limiter.check_quota(exchange)

    def check_origin(self, exchange: Exchange) -> None:
        """Block DNS rebinding, where the browser still sends the attacking page's origin."""
        if exchange.headers.get("origin") not in (None, self.settings.base_url):
            raise HttpError(403, "foreign_origin", "Requests from that origin are not allowed.")

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        return build_error_response(error)

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        async def send_and_audit(message: Message) -> None:
            # The SDK rejects some requests itself, such as one on another account's session.
            if message["type"] == "http.response.start" and message["status"] >= 400:
                self.audit_log.record_outcome(exchange, DENIED, f"http_{message['status']}")
            await send(message)

        if exchange.is_stream_request:
            await self.streams.serve_stream(self.sdk, exchange, send_and_audit)
        else:
            await self.sdk(exchange.scope, exchange.receive, send_and_audit)
