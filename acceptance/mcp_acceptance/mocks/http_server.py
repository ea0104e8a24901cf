"""A bounded HTTP/1.1 server. It is not ASGI, which cannot close a connection without a response."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import h11

MAX_BODY_BYTES = 256 * 1024
MAX_CONNECTIONS = 500
_IDLE_SECONDS = 120
_READ_BYTES = 65536


@dataclass(repr=False)
class Request:
    method: str
    path: str
    query: str
    headers: list[tuple[str, str]]
    body: bytes
    is_disconnected: Callable[[], bool]

    def get_header(self, name: str) -> str | None:
        return next((value for header_name, value in self.headers if header_name == name.lower()), None)

    def get_credential(self, scheme: str) -> str:
        """Return the value of the Authorization header if it has `scheme`, which is in lower case."""
        sent_scheme, _, value = (self.get_header("Authorization") or "").partition(" ")
        return value.strip() if sent_scheme.lower() == scheme else ""


@dataclass
class Response:
    status: int
    document: Any = None
    headers: dict[str, str] = field(default_factory=dict)
    events: AsyncIterator[Any] | None = None
    """Each is a JSON message, a complete frame as bytes, or None for a keep-alive."""


Handler = Callable[[Request], Awaitable[Response | None]]
"""None closes the connection without a reply."""


def encode_event(message: Any, name: str = "") -> bytes:
    return f"{name and f'event: {name}\n'}data: {json.dumps(message)}\n\n".encode() if message else b":\n\n"


async def stream_events(events: Iterable[Any]) -> AsyncIterator[Any]:
    for event in events:
        yield event


async def serve_forever(listener: socket.socket, handler: Handler, max_body_bytes: int = MAX_BODY_BYTES) -> None:
    connection_slots = asyncio.Semaphore(MAX_CONNECTIONS)

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, TimeoutError, h11.ProtocolError, asyncio.CancelledError):
            if not connection_slots.locked():
                async with connection_slots:
                    await _Connection(reader, writer, max_body_bytes).serve(handler)
        writer.close()

    server = await asyncio.start_server(handle_connection, sock=listener, backlog=MAX_CONNECTIONS)
    await server.start_serving()
    # The server's own `serve_forever` would wait for every open stream before it lets Ctrl-C through.
    with closing(server):
        await asyncio.Future()


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_body_bytes: int) -> None:
        self._reader, self._writer, self._max_body_bytes = reader, writer, max_body_bytes
        self._http = h11.Connection(h11.SERVER)

    async def serve(self, handler: Handler) -> None:
        while True:
            try:
                request = await asyncio.wait_for(self._read_request(), _IDLE_SECONDS)
            except h11.RemoteProtocolError as error:
                await self._write_response(Response(error.error_status_hint, headers={"Connection": "close"}))
                return
            if request is None or (response := await handler(request)) is None:
                return
            await self._write_response(response)
            self._http.start_next_cycle()

    async def _read_request(self) -> Request | None:
        head, body = await self._read_event(), bytearray()
        if not isinstance(head, h11.Request):
            return None
        if self._http.they_are_waiting_for_100_continue:
            await self._send_events(h11.InformationalResponse(status_code=100, headers=[]))
        while isinstance(part := await self._read_event(), h11.Data):
            body += part.data
            if len(body) > self._max_body_bytes:
                raise h11.RemoteProtocolError("too large", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        path, _, query = head.target.decode().partition("?")
        headers = [(name.decode(), value.decode("latin-1")) for name, value in head.headers]
        return Request(head.method.decode(), path, query, headers, bytes(body), self._is_disconnected)

    def _is_disconnected(self) -> bool:
        return self._reader.at_eof() or self._writer.is_closing()

    async def _read_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(_READ_BYTES))
        return event

    async def _write_response(self, response: Response) -> None:
        body = b"" if response.document is None else json.dumps(response.document).encode()
        if response.events:
            headers = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
        else:
            headers = {"Content-Length": str(len(body))} | ({"Content-Type": "application/json"} if body else {})
        status = HTTPStatus(response.status)
        fields = list((headers | response.headers).items())
        await self._send_events(h11.Response(status_code=status, reason=status.phrase, headers=fields), h11.Data(body))
        if response.events:
            async for message in response.events:
                await self._send_events(h11.Data(message if isinstance(message, bytes) else encode_event(message)))
        await self._send_events(h11.EndOfMessage())

    async def _send_events(self, *events: h11.Event) -> None:
        self._writer.write(b"".join(self._http.send(event) or b"" for event in events))
        await asyncio.wait_for(self._writer.drain(), _IDLE_SECONDS)
