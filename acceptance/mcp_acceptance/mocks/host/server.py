"""Serves the scripted model and every backend of a host run on one loopback port, in a background thread."""

import asyncio
import re
import secrets
import socket
from collections.abc import Callable, Sequence

from mcp_acceptance.mocks.host.backend import HostBackend
from mcp_acceptance.mocks.host.issuer import Issuer
from mcp_acceptance.mocks.host.scripted_model import ScriptedModel
from mcp_acceptance.mocks.http_server import Request, Response, serve_forever
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.transport.concurrency import run_in_background

_BACKEND_PREFIX = re.compile(r"/b[0-9a-f]{12}\b")
_BACKEND_ROUTES = ("/mcp", "/token", "/approval", "/.well-known/")
_MAX_BODY_BYTES = 4 * limits.MIB
_STOP_TIMEOUT = 5


class MockServer:
    def __init__(self, port: int, generate_secret: Callable[[], str], *, accepts_static_tokens: bool) -> None:
        try:
            self._listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"Cannot listen on host.port, {port}: {error.strerror}.") from None
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.model = ScriptedModel()
        self.backends: dict[str, HostBackend] = {}
        """By path prefix."""
        self._generate_secret, self._accepts_static_tokens = generate_secret, accepts_static_tokens
        self._loop, self._is_stopped = asyncio.new_event_loop(), asyncio.Event()
        self._thread = run_in_background(lambda: asyncio.run(self._serve(), loop_factory=lambda: self._loop))

    def add_backend(self, revisions: Sequence[str], *, is_at_root: bool = False) -> HostBackend:
        prefix = "" if is_at_root else f"/b{secrets.token_hex(6)}"
        issuer = Issuer(self.url + prefix, self._generate_secret, accepts_static_tokens=self._accepts_static_tokens)
        backend = self.backends[prefix] = HostBackend(issuer, revisions)
        return backend

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._is_stopped.set)
        self._thread.exception(_STOP_TIMEOUT)

    async def _serve(self) -> None:
        serving = asyncio.create_task(serve_forever(self._listener, self._route_request, _MAX_BODY_BYTES))
        await self._is_stopped.wait()
        serving.cancel()

    async def _route_request(self, request: Request) -> Response | None:
        prefix = match[0] if (match := _BACKEND_PREFIX.search(request.path)) else ""
        if not prefix and not request.path.startswith(_BACKEND_ROUTES):
            return await self.model.handle_request(request)
        backend = self.backends.get(prefix)
        return await backend.handle_request(request) if backend else Response(404, {"error": "No such backend."})
