"""Reads JSON-RPC messages from a response, whether it is one JSON value or an event stream."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import httpx
from httpx_sse import EventSource

from mcp_acceptance.model import limits
from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.model.json_values import Json, get_objects, parse_json
from mcp_acceptance.transport.connections import LimitExceeded

type Listener = Callable[[Json], None]


@dataclass
class ResponseReader:
    """Accumulates one response, and keeps what had arrived if the connection fails."""

    request: Request
    listener: Listener | None
    sent_at: float = field(default_factory=time.monotonic)
    seconds: float = 0
    status: int | None = None
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: str = ""
    message: Json | None = None
    other_messages: list[Json] = field(default_factory=list)
    event_ids: list[str] = field(default_factory=list)
    reconnect_delay: float = 0
    failure: str | None = None

    @property
    def is_event_stream(self) -> bool:
        return str(self.headers.get("content-type", "")).lower().startswith("text/event-stream")

    def build_exchange(self) -> Exchange:
        return Exchange(
            self.request,
            self.sent_at,
            self.seconds or time.monotonic() - self.sent_at,
            self.status,
            self.headers,
            self.body,
            self.message,
            tuple(self.other_messages),
            tuple(self.event_ids),
            self.reconnect_delay,
            self.failure,
        )

    def read_body(self, chunks: Iterator[bytes]) -> None:
        self.body = b"".join(chunks).decode("utf-8-sig", errors="replace")
        if self.request.rpc_id is None:
            return
        try:
            self._dispatch_messages(parse_json(self.body), None)
        except ValueError as error:
            self.failure = f"the response is not usable JSON: {error}"
        if self.message is None and not self.failure:
            self.failure = "the body is not a JSON-RPC response to this request"

    def read_events(self, chunks: Iterator[bytes]) -> None:
        """Read until the response to the request, or to the end of the stream."""
        headers = {"content-type": "text/event-stream"}
        stream = httpx.Response(200, headers=headers, content=_normalize_line_endings(chunks))
        stream.encoding = "utf-8-sig"
        frames: list[str] = []
        try:
            for count, event in enumerate(EventSource(stream).iter_sse()):
                if count >= limits.RESPONSE_EVENTS:
                    raise LimitExceeded(f"the stream passed the limit of {limits.RESPONSE_EVENTS} events")
                if event.id and event.id not in self.event_ids[-1:]:
                    self.event_ids.append(event.id)
                if event.retry:
                    self.reconnect_delay = event.retry / 1000
                if event.data.strip():
                    frames.append(event.data)
                    try:
                        self._dispatch_messages(parse_json(event.data), self.listener)
                    except ValueError as error:
                        self.failure = f"an event is not usable JSON: {error}"
                if self.message is not None:
                    self.failure = None
                    return
            if self.request.rpc_id is not None:
                self.failure = self.failure or "the stream ended with no response"
        finally:
            self.body, self.seconds = "\n".join(frames), time.monotonic() - self.sent_at

    def _dispatch_messages(self, value: Any, listener: Listener | None) -> None:
        rpc_id = self.request.rpc_id
        for message in get_objects(value if isinstance(value, list) else [value]):
            is_error = message.get("error") is not None
            is_response = "method" not in message and (is_error or isinstance(message.get("result"), dict))
            # A server that could not parse the request sends a null id, or under an HTTP error an id of its own.
            is_unparsed = is_error and (message.get("id") is None or (self.status or 0) >= 400)
            matches_request = rpc_id is not None and (message.get("id") == rpc_id or is_unparsed)
            if is_response and matches_request and self.message is None:
                self.message = message
            else:
                self.other_messages.append(message)
                if listener:
                    listener(message)


def _normalize_line_endings(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The parser buffers a final CR in case an LF follows, which on an open stream would delay the event."""
    follows_cr = False
    for chunk in filter(None, chunks):
        remainder = chunk.removeprefix(b"\n") if follows_cr else chunk
        follows_cr = chunk.endswith(b"\r")
        yield remainder.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
