"""Variants of response framing."""

import anyio
from starlette.datastructures import MutableHeaders
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Send

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import BufferedResponse, wrap_send
from mcp_reference_server.builds.registry import variant
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.sessions import Sessions
from mcp_reference_server.tools import Tools


class _ReframingMiddleware(AuthorizationMiddleware):
    def reframe_events(self, events: bytes) -> bytes:
        return events

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        await super().forward_request(
            exchange, wrap_send(send, lambda chunk, is_stream: self.reframe_events(chunk) if is_stream else chunk)
        )


@variant(0)
class CrLineEnds(_ReframingMiddleware):
    """Event streams end their lines with a bare CR."""

    def reframe_events(self, events: bytes) -> bytes:
        return super().reframe_events(events).replace(b"\r\n", b"\r")


@variant(0)
class LfLineEnds(_ReframingMiddleware):
    """Event streams end their lines with a bare LF, and put no space after `data:`."""

    def reframe_events(self, events: bytes) -> bytes:
        return super().reframe_events(events).replace(b"\r\ndata: ", b"\r\ndata:").replace(b"\r\n", b"\n")


@variant(0, 6, 7)
class KeepAlives(_ReframingMiddleware):
    """Comments and an event with empty data come before every message."""

    def reframe_events(self, events: bytes) -> bytes:
        return b": keep-alive\r\n\r\n" * 50 + b"id: 0\r\ndata:\r\n\r\n" + super().reframe_events(events)


@variant(0)
class MultilineData(_ReframingMiddleware):
    """A message is spread over two `data:` lines."""

    def reframe_events(self, events: bytes) -> bytes:
        return super().reframe_events(events).replace(b"\r\ndata: {", b"\r\ndata: {\r\ndata: ")


@variant(0)
class SplitCrlf(AuthorizationMiddleware):
    """Every CRLF of an event stream is split across two chunks."""

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        async def send_split(message: Message) -> None:
            *chunks, last_chunk = message.get("body", b"").split(b"\r")
            for chunk in chunks:
                await send({"type": "http.response.body", "body": chunk + b"\r", "more_body": True})
                await anyio.sleep(0.002)
            await send({**message, "body": last_chunk} if chunks else message)

        await super().forward_request(exchange, send_split)


@variant(0)
class MixedCaseMediaTypes(AuthorizationMiddleware):
    """Media types come in mixed case, with a parameter."""

    async def handle_request(self, exchange: Exchange, send: Send) -> None:
        async def send_mixed_case(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if media_type := headers.get("content-type"):
                    headers["content-type"] = media_type.partition(";")[0].title() + "; Charset=UTF-8"
            await send(message)

        await super().handle_request(exchange, send_mixed_case)


@variant(0, 5)
class RawLineSeparators(Tools):
    """Results hold raw U+2028, U+2029 and U+0085, which end a line for Python but not for an event stream."""

    def build_success_result(self, exchange: Exchange, data: Json) -> Json:
        return super().build_success_result(exchange, data) | {
            "_meta": {"example.disputes/note": "a\u2028b\u2029c\u0085d"}
        }


@variant(0, 7)
class AlwaysStreams(AuthorizationMiddleware):
    """Stateless responses are event streams too."""

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        if not exchange.is_stateless or exchange.is_stream_request:
            return await super().forward_request(exchange, send)
        buffered = BufferedResponse()
        await super().forward_request(exchange, buffered.collect_message)
        if buffered.status == 200:
            response = Response(b"data: " + buffered.body + b"\n\n", media_type="text/event-stream")
        else:
            response = Response(buffered.body, buffered.status, buffered.headers)
        return await response(exchange.scope, exchange.receive, send)


class _AcknowledgingMiddleware(AuthorizationMiddleware):
    def build_acknowledgement(self) -> Response:
        return Response(status_code=202)

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        if not exchange.method.startswith("notifications/"):
            return await super().forward_request(exchange, send)
        buffered = BufferedResponse()
        await super().forward_request(exchange, buffered.collect_message)
        response = (
            self.build_acknowledgement()
            if buffered.status == 202
            else Response(buffered.body, buffered.status, buffered.headers)
        )
        return await response(exchange.scope, exchange.receive, send)


@variant(0)
class Notifications200(_AcknowledgingMiddleware):
    """A notification gets 200, with `null` as the body."""

    def build_acknowledgement(self) -> Response:
        return JSONResponse(None)


@variant(0)
class Notifications204(_AcknowledgingMiddleware):
    """A notification gets 204."""

    def build_acknowledgement(self) -> Response:
        return Response(status_code=204)


@variant(0, 7)
class JsonReplies(Sessions):
    """Every response is one JSON object, never an event stream."""

    uses_json_responses = True


class NoOutputSchemas(Catalog):
    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        for tool in tools.values():
            tool.pop("outputSchema", None)
        return tools


@variant(4, 6, 8, extra=[NoOutputSchemas])
class TextOnlyResults(Tools):
    """Results are JSON in text, with no structured content and no output schema."""

    def build_success_result(self, exchange: Exchange, data: Json) -> Json:
        return {"content": super().build_success_result(exchange, data)["content"]}
