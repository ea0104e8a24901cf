"""A small MCP server on loopback whose responses a test replaces, one method at a time."""

import json
import socket
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOOL = {"name": "look", "description": "Looks.", "inputSchema": {"type": "object"}}
OPENING = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "m", "version": "1"}}


@dataclass
class RawResponse:
    """Chunks are sent until they end or the client disconnects."""

    body: bytes | Iterable[bytes] = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


def build_error(message, code, text):
    return RawResponse(
        json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "error": {"code": code, "message": text}}).encode()
    )


def build_default_response(message, tools=(TOOL,), opening=OPENING, output=None):
    """A handshake-era server that follows the protocol."""
    method = message["method"]
    if method == "tools/call" and message["params"]["name"] in [tool["name"] for tool in tools]:
        return {"content": [{"type": "text", "text": "seen"}], **({"structuredContent": output} if output else {})}
    results = {"initialize": opening, "tools/list": {"tools": list(tools)}, "ping": {}}
    return results[method] if method in results else build_error(message, -32601, "Method not found")


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append(self.requestline)
        response = self.server.intercept(self) or self.respond(self.body)
        self.send_response(response.status)
        is_complete = isinstance(response.body, bytes)
        framing = {"Content-Length": str(len(response.body))} if is_complete else {"Connection": "close"}
        for name, value in {"Content-Type": "application/json", **framing, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in [response.body] if is_complete else response.body:
            self.wfile.write(chunk)

    do_GET = do_DELETE = do_POST

    def respond(self, body):
        if self.command != "POST" or "origin" in self.headers:
            return RawResponse(status=403 if self.command == "POST" else 405)
        try:
            message = json.loads(body)
        except ValueError:
            return build_error({}, -32700, "Parse error")
        if "id" not in message:
            return RawResponse(status=202)
        result = self.server.respond(message)
        if isinstance(result, RawResponse):
            return result
        return RawResponse(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode())

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


@contextmanager
def serve_stub(respond=build_default_response, *, intercept=lambda request: None):
    """`respond` gets each JSON-RPC request; `intercept` sees each HTTP request first, and may return its response."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.respond, server.intercept, server.requests = respond, intercept, []
        server.origin = f"http://127.0.0.1:{server.server_port}"
        server.url = f"{server.origin}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def reserve_closed_port():
    """Bound and not listening, so that nothing else can take the port meanwhile."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp"
