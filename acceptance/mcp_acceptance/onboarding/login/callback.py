"""Listens on loopback for the issuer's redirect."""

import queue
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from urllib.parse import parse_qsl

import httpx

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.origins import is_loopback

EPHEMERAL_URI = "http://127.0.0.1:0/callback"


def parse_callback_url(url: str, state: str) -> dict[str, str] | None:
    """Return the authorization response in `url`, or None if its `state` differs."""
    response = dict(parse_qsl(url.strip().partition("?")[2].partition("#")[0]))
    return response if response.get("state") == state else None


def can_listen_at(redirect_uri: str) -> bool:
    return httpx.URL(redirect_uri).scheme == "http" and is_loopback(redirect_uri)


class CallbackServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, redirect_uri: str, state: str) -> None:
        url = httpx.URL(redirect_uri)
        self.address_family = socket.AF_INET6 if ":" in url.host else socket.AF_INET
        super().__init__((url.host, 80 if url.port is None else url.port), _Handler)
        self.redirect_uri = str(url.copy_with(port=self.server_address[1])) if url.port == 0 else redirect_uri
        self.state = state
        self.responses: queue.Queue[dict[str, str]] = queue.Queue()

    def handle_error(self, request: object, client_address: object) -> None:
        """Browsers open speculative connections and drop them."""


class _Handler(BaseHTTPRequestHandler):
    server: CallbackServer
    timeout = 10

    def do_GET(self) -> None:
        response = parse_callback_url(self.path, self.server.state)
        if response is None:
            self._send_text(HTTPStatus.BAD_REQUEST, "This is not the sign-in that mcp-acceptance is waiting for.")
            return
        try:
            self._send_text(
                HTTPStatus.OK, "mcp-acceptance has the issuer's response. Close this tab and see the terminal."
            )
        finally:
            self.server.responses.put(response)

    def _send_text(self, status: HTTPStatus, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; charset=utf-8")
        self.send_header("Content-Length", str(len(text)))
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: object) -> None:
        """The request line holds the authorization code."""


@contextmanager
def serve_callback(redirect_uri: str, state: str) -> Iterator[CallbackServer]:
    try:
        callback = CallbackServer(redirect_uri, state)
    except OSError as error:
        raise UsageError(
            f"Cannot listen at the redirect_uri, {redirect_uri}: {error.strerror}. Free its port, or use --paste."
        ) from None
    with callback:
        threading.Thread(target=callback.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield callback
        finally:
            callback.shutdown()
