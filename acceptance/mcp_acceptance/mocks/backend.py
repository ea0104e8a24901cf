"""The mock backend's MCP endpoint, for the handshake and stateless revisions. It has no access control."""

import asyncio
import re
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from itertools import count
from typing import Any

from mcp_acceptance import __version__
from mcp_acceptance.mocks import tools
from mcp_acceptance.mocks.control import ControlApi, FaultRule
from mcp_acceptance.mocks.fingerprints import compute_fingerprints
from mcp_acceptance.mocks.http_server import Request, Response, stream_events
from mcp_acceptance.mocks.request_log import MAX_NAME_LENGTH, ReceivedRequest
from mcp_acceptance.model.backend import CONTROL_PATH, KEY_ARGUMENT, PAGE_TEMPLATE, Fault, Tool
from mcp_acceptance.model.json_values import Json, get_nested, try_parse_json
from mcp_acceptance.protocol.session import HANDSHAKE_REVISIONS, META, REVISIONS, STATELESS

_INFO = {"name": "mcp-acceptance-upstream", "version": __version__}
# Some platforms read an empty capability as none.
_CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"listChanged": False}}
_PAGE_PREFIX = PAGE_TEMPLATE.partition("{")[0]
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret")
_TICK_SECONDS = 0.1
_TICKS_PER_KEEP_ALIVE = 100


class RpcError(Exception):
    def __init__(self, code: int, message: str, status: int = 200, **fields: Any) -> None:
        self.status, self.error = status, {"code": code, "message": message, **fields}


class RpcRequest:
    def __init__(self, request: Request) -> None:
        self.request, self.message = request, try_parse_json(request.body)
        self.id, self.method = get_nested(self.message, "id"), get_nested(self.message, "method")
        self.revision = self.get_param("_meta", f"{META}protocolVersion")
        arguments = self.get_param("arguments")
        self.arguments: Json = arguments if isinstance(arguments, dict) else {}

    def get_param(self, *path: str) -> Any:
        return get_nested(self.message, "params", *path)

    def build_response(self, result: Json) -> Response:
        if self.revision:
            hints = {} if self.method == "tools/call" else {"ttlMs": 0, "cacheScope": "private"}
            result = {"resultType": "complete", "_meta": {f"{META}serverInfo": _INFO}, **hints, **result}
        return Response(200, {"jsonrpc": "2.0", "id": self.id, "result": result})


class Backend:
    def __init__(self, control_key: str, revisions: Sequence[str] = REVISIONS) -> None:
        self._control = ControlApi(control_key)
        self._revisions = revisions

    async def handle_request(self, request: Request) -> Response | None:
        if request.path.startswith(f"/{CONTROL_PATH}/"):
            return self._control.handle_request(request)
        self._record_fingerprints(request)
        if request.path.rstrip("/") != "/mcp":
            return Response(404, {"error": "The MCP endpoint is /mcp."})
        return await self._handle_rpc(RpcRequest(request))

    async def _handle_rpc(self, call: RpcRequest) -> Response | None:
        request = call.request
        if request.method == "GET" and "text/event-stream" in (request.get_header("Accept") or ""):
            return Response(200, events=self._stream_notifications(request, {}))
        if request.method != "POST":
            return Response(200) if request.method == "DELETE" else Response(405, headers={"Allow": "POST"})
        try:
            _validate_envelope(call, self._revisions)
            return Response(202) if call.id is None or call.method is None else await self._dispatch(call)
        except RpcError as error:
            return Response(error.status, {"jsonrpc": "2.0", "id": call.id, "error": error.error})

    def _record_fingerprints(self, request: Request) -> None:
        """Covers the whole request, since a platform may send a credential under any name."""
        record_fingerprints = self._control.record_fingerprints
        record_fingerprints("the URL", f"{request.path.replace('/', ' ')} {request.query}")
        for name, value in request.headers:
            record_fingerprints(f"the {name} header", value)
        record_fingerprints("the body", request.body.decode(errors="replace"))

    async def _dispatch(self, call: RpcRequest) -> Response | None:
        match call.method, bool(call.revision):
            case "initialize", False:
                return _initialize(call, self._revisions)
            case "ping", False:
                return call.build_response({})
            case "server/discover", True:
                return call.build_response({"supportedVersions": self._revisions, "capabilities": _CAPABILITIES})
            case "subscriptions/listen", True:
                return Response(200, events=self._stream_subscription(call))
            case "tools/list", _:
                self._record_call(call, call.method, "")
                return call.build_response({"tools": self._build_definitions(call)})
            case "resources/list", _:
                return call.build_response({"resources": []})
            case "resources/templates/list", _:
                template = {"name": "mcpapage", "uriTemplate": PAGE_TEMPLATE, "mimeType": "text/plain"}
                return call.build_response({"resourceTemplates": [template]})
            case "resources/read", _:
                return self._read_page(call)
            case "tools/call", _:
                return await self._call_tool(call)
        raise RpcError(-32601, "No such method.", 404 if call.revision else 200)

    def _build_definitions(self, call: RpcRequest) -> list[Json]:
        return tools.build_definitions(self._control.overrides)

    def _record_call(self, call: RpcRequest, name: str, marker: object) -> tuple[ReceivedRequest, FaultRule]:
        control = self._control
        key = compute_fingerprints(control.key, str(call.arguments.get(KEY_ARGUMENT)))[:1]
        received = ReceivedRequest(name, marker[:MAX_NAME_LENGTH] if isinstance(marker, str) else "", key)
        control.requests.put(received.receipt, received)
        return received, control.fault_rules.get(received.marker) or FaultRule("", Fault.NONE)

    def _read_page(self, call: RpcRequest) -> Response:
        uri = str(call.get_param("uri"))
        if not uri.startswith(_PAGE_PREFIX):
            raise RpcError(-32602 if call.revision else -32002, "No such resource.")
        received, rule = self._record_call(call, call.method, uri.removeprefix(_PAGE_PREFIX))
        return call.build_response({"contents": [tools.build_page(uri, f"{received.receipt} {rule.text}".strip())]})

    async def _call_tool(self, call: RpcRequest) -> Response | None:
        if call.get_param("name") not in list(Tool):
            raise RpcError(-32602, "No such tool.")
        received, rule = self._record_call(call, call.get_param("name"), call.arguments.get("marker"))
        match rule.fault:
            case Fault.DROP:
                return None
            case Fault.CLOSE_STREAM:
                return Response(200, events=stream_events([None]))
            case Fault.BAD_GATEWAY:
                return Response(502, {"error": "Bad gateway."})
            case Fault.STALL:
                deadline = time.monotonic() + rule.seconds
                while time.monotonic() < deadline and not call.request.is_disconnected():
                    await asyncio.sleep(_TICK_SECONDS)
            case Fault.THROTTLE:
                return Response(429, {"error": "Too many requests."}, {"Retry-After": f"{rule.seconds:.0f}"})
            case Fault.CRASH:
                quoted = {name: value for name, value in call.request.headers if _CREDENTIAL_HEADER.search(name)}
                return Response(500, {"error": "The backend failed.", "request_headers": quoted})
            case Fault.RPC_ERROR:
                raise RpcError(-32602, rule.text)
        return call.build_response(tools.build_result(received, rule.fault, rule.text))

    async def _stream_subscription(self, call: RpcRequest) -> AsyncIterator[Json | None]:
        params = {"_meta": {f"{META}subscriptionId": call.id}}
        accepted = {"toolsListChanged": True} if call.get_param("notifications", "toolsListChanged") else {}
        acknowledgement = _build_notification("subscriptions/acknowledged", {**params, "notifications": accepted})
        async for message in self._stream_notifications(call.request, params, acknowledgement):
            yield message if accepted or message is acknowledgement else None

    async def _stream_notifications(
        self, request: Request, params: Json, acknowledgement: Json | None = None
    ) -> AsyncIterator[Json | None]:
        """Runs until the client disconnects. None is a keep-alive."""
        overrides = self._control.overrides
        yield acknowledgement
        for tick in count(1):
            await asyncio.sleep(_TICK_SECONDS)
            if request.is_disconnected():
                return
            if overrides != self._control.overrides:
                overrides = self._control.overrides
                yield _build_notification("tools/list_changed", params)
            elif tick % _TICKS_PER_KEEP_ALIVE == 0:
                yield None


def _validate_envelope(call: RpcRequest, revisions: Sequence[str]) -> None:
    if call.message is None:
        raise RpcError(-32700, "The body is not JSON.", 400)
    if get_nested(call.message, "jsonrpc") != "2.0":
        raise RpcError(-32600, "The body is not one JSON-RPC message.", 400)
    if call.revision and STATELESS not in revisions:
        raise RpcError(-32600, "The session is not initialized.", 400)
    if call.revision not in (None, STATELESS) or (not call.revision and set(revisions) == {STATELESS}):
        requested = call.revision or call.get_param("protocolVersion")
        raise RpcError(-32022, "Unsupported version.", 400, data={"supported": revisions, "requested": requested})
    mirrored = {"Mcp-Method": call.method, "Mcp-Name": call.get_param("name") or call.get_param("uri")}
    for header, expected in mirrored.items() if call.revision else ():
        if call.request.get_header(header) not in (None, expected):
            raise RpcError(-32020, f"{header} disagrees with the body.", 400)


def _initialize(call: RpcRequest, revisions: Sequence[str]) -> Response:
    requested_revision = call.get_param("protocolVersion")
    offered = [revision for revision in HANDSHAKE_REVISIONS if revision in revisions]
    revision = requested_revision if requested_revision in offered else offered[0]
    response = call.build_response({"protocolVersion": revision, "capabilities": _CAPABILITIES, "serverInfo": _INFO})
    # The session has no state, but some clients listen for changes only within a session.
    response.headers["Mcp-Session-Id"] = secrets.token_hex(16)
    return response


def _build_notification(name: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "method": f"notifications/{name}", "params": params}
