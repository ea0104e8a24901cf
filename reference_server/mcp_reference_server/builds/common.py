"""Base classes and functions that several builds share."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Send

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.database import Database
from mcp_reference_server.errors import HttpError, RequestError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.tools import Tools

RACE_DELAY = 0.2
"""Seconds by which a defect widens its race window, so that the race occurs on every run."""

_DATA_LINE = re.compile(rb"(?<=data: )\{[^\r\n]*")


def get_token_subject(authenticator: Authenticator, exchange: Exchange) -> Caller:
    """Return the caller that a validly signed token names, without checking its claims."""
    verifier = authenticator.verifier
    return verifier.build_caller(verifier.get_claims(authenticator.get_token(exchange)))


def find_owning_tenant(database: Database, dispute_id: object) -> str | None:
    row = database.fetch_row("SELECT tenant FROM disputes WHERE id = ?", str(dispute_id))
    return row["tenant"] if row else None


async def run_tool_unauthorized(tools: Tools, exchange: Exchange) -> None:
    """Run the requested tool although authorization failed."""
    with suppress(RequestError):
        tools.catalog.validate_arguments(exchange)
        await tools.run_tool(exchange)


def build_rpc_result(exchange: Exchange, result: Json) -> Response:
    envelope = {"resultType": "complete"} if exchange.is_stateless else {}
    return JSONResponse({"jsonrpc": "2.0", "id": exchange.message.get("id"), "result": envelope | result})


def build_rpc_error(exchange: Exchange, code: int, message: str, status: int = 200) -> Response:
    error = {"code": code, "message": message}
    return JSONResponse({"jsonrpc": "2.0", "id": exchange.message.get("id"), "error": error}, status)


def build_text_result(text: str, *, is_error: bool = False) -> Json:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


@dataclass
class BufferedResponse:
    """A complete HTTP response, buffered so that it can be modified."""

    status: int = 0
    headers: MutableHeaders | None = None
    body: bytes = b""

    async def collect_message(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status, self.headers = message["status"], MutableHeaders(scope=message)
        self.body += message.get("body", b"")


class ErrorIgnoringAuthenticator(Authenticator):
    """Accepts a token although the verifier rejected it."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return False

    def authenticate_request(self, exchange: Exchange) -> Caller:
        try:
            return super().authenticate_request(exchange)
        except HttpError as error:
            if not self.is_error_ignored(exchange, error.reason):
                raise
            return get_token_subject(self, exchange)


class InterceptingMiddleware(AuthorizationMiddleware):
    """Responds to some authorized requests instead of the SDK."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        return None

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        if response := await self.intercept_request(exchange):
            await response(exchange.scope, exchange.receive, send)
        else:
            await super().forward_request(exchange, send)


def wrap_send(send: Send, rewrite_chunk: Callable[[bytes, bool], bytes]) -> Send:
    """Pass each body chunk of a 200 response to `rewrite_chunk`, with whether it is an event stream."""
    is_success = is_stream = False

    async def send_rewritten(message: Message) -> None:
        nonlocal is_success, is_stream
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            del headers["content-length"]
            is_success, is_stream = message["status"] == 200, "event-stream" in headers.get("content-type", "")
        elif is_success and message.get("body"):
            message = {**message, "body": rewrite_chunk(message["body"], is_stream)}
        await send(message)

    return send_rewritten


class ResultEditingMiddleware(AuthorizationMiddleware):
    """Modifies results after the SDK has validated them."""

    def edit_result(self, exchange: Exchange, result: Json) -> None:
        """Modify `result` in place."""

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        def edit_message(text: bytes) -> bytes:
            message = json.loads(text)
            if "result" in message:
                self.edit_result(exchange, message["result"])
            return json.dumps(message).encode()

        def rewrite_chunk(chunk: bytes, is_stream: bool) -> bytes:
            return _DATA_LINE.sub(lambda line: edit_message(line[0]), chunk) if is_stream else edit_message(chunk)

        await super().forward_request(exchange, wrap_send(send, rewrite_chunk))
