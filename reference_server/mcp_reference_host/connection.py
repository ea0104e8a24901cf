"""One user's connection to the MCP server: its token, its session, and how a call failed."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from typing import Any

lazy import httpx2
lazy from mcp import Client
lazy from mcp.client.streamable_http import streamable_http_client

type Json = dict[str, Any]

HTTP_TIMEOUT = 60


class Connection:
    def __init__(self, url: str, mode: str, get_headers: Callable[[], Awaitable[dict[str, str]]]) -> None:
        self._url, self._mode, self._get_headers = url, mode, get_headers
        self._stack = AsyncExitStack()
        self._client: Client | None = None
        self.last_response: httpx2.Response | None = None
        """To the latest `tools/call`. The SDK reports every HTTP error as the same JSON-RPC error."""

    async def get_client(self) -> Client:
        if not self._client:
            hooks: Json = {"request": [self._add_headers], "response": [self._record_response]}
            http = await self._stack.enter_async_context(create_http_client(event_hooks=hooks))
            transport = streamable_http_client(self._url, http_client=http, keep_open_on_network_error=True)
            self._client = await self._stack.enter_async_context(Client(transport, mode=self._mode, cache=None))
        return self._client

    async def close(self) -> None:
        self._client = None
        await self._stack.aclose()

    async def _add_headers(self, request: httpx2.Request) -> None:
        request.headers.update(await self._get_headers())

    async def _record_response(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and b'"tools/call"' in response.request.content:
            self.last_response = response


def create_http_client(**options: Any) -> httpx2.AsyncClient:
    # Every URL is plain HTTP on loopback, so no trust store is loaded.
    return httpx2.AsyncClient(timeout=HTTP_TIMEOUT, verify=False, trust_env=False, **options)
