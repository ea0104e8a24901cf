"""The MCP endpoint, stateless and session-based. A subclass adds credentials, tools and result formats."""

import base64
import json
import secrets
import time
from string import Template

from stdlib_mcp.calls import (
    META_PREFIX,
    SESSION_REVISIONS,
    STATELESS_REVISION,
    Call,
    InputRequired,
    RpcError,
    Session,
    ToolError,
    coerce_object,
)
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.schemas import find_errors

NAME_PARAMETERS = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
PAGE_SIZE = 4


def build_text_result(text):
    return {"content": [{"type": "text", "text": text}]}


def render_template(path, **values):
    return Template(path.read_text()).substitute(values)


def decode_header(value):
    if value and value.startswith("=?base64?") and value.endswith("?="):
        try:
            return base64.b64decode(value[9:-2], validate=True).decode()
        except ValueError:
            return None
    return value


class Service:
    name = ""
    supports_stateless = True
    uses_sessions = True
    streams_responses = False
    announces_changes = False

    def __init__(self, origin, data_directory):
        self.origin, self.url, self.data_directory = origin, f"{origin}/mcp", data_directory
        self.tools = {}
        self.tool_list_version = 0
        self.sessions = {}
        self.routes = {}
        self.methods = {"tools/list": self.list_tools, "tools/call": self.call_tool}

    def authenticate(self, call):
        """Return the Caller, or raise HttpError."""
        raise NotImplementedError

    def render_profile(self):
        raise NotImplementedError

    def authorize(self, call, tool):
        """Raise to deny or throttle `call` before its arguments are validated."""

    def log_request(self, call, exception):
        """Called at the end of every request. `exception` is None if the request succeeded."""

    def build_success_result(self, value):
        return build_text_result(json.dumps(value))

    def build_error_result(self, message):
        return build_text_result(message) | {"isError": True}

    def add_tools(self, *tools):
        self.tools |= {tool.name: tool for tool in tools}

    def get_visible_tools(self, caller):
        return list(self.tools.values())

    def serve(self, exchange):
        if exchange.route == "/mcp":
            self.serve_mcp(Call(exchange))
        elif route := self.routes.get((exchange.command, exchange.route)):
            exchange.send_json(200, route(exchange))
        else:
            raise HttpError(404)

    def serve_mcp(self, call):
        status, exception = 200, None
        try:
            result = self.handle_call(call)
            body = None if result is None else {"result": self.add_result_metadata(call, result)}
        except InputRequired as input_required:
            exception, body = input_required, {"result": self.add_result_metadata(call, input_required.result)}
        except ToolError as error:
            exception, body = error, {"result": self.add_result_metadata(call, self.build_error_result(str(error)))}
        except RpcError as error:
            exception, status, body = error, error.status, {"error": error.error}
        except HttpError as error:
            self.log_request(call, error)
            raise
        self.log_request(call, exception)
        self.send_result(call, status, body)

    def send_result(self, call, status, body):
        exchange = call.exchange
        if body is None:
            if not exchange.is_streaming:
                exchange.send_json(202 if exchange.command == "POST" else 200)
            return
        message = {"jsonrpc": "2.0", "id": call.envelope.get("id"), **body}
        if exchange.is_streaming or (self.streams_responses and status == 200 and not call.response_headers):
            exchange.send_event(message)
        else:
            exchange.send_json(status, message, call.response_headers)

    def add_result_metadata(self, call, result):
        if not call.is_stateless:
            return result
        cache_hints = {} if call.method in ("tools/call", "prompts/get") else {"ttlMs": 0, "cacheScope": "private"}
        return {
            "resultType": "complete",
            "_meta": {META_PREFIX + "serverInfo": self.get_server_info()},
            **cache_hints,
            **result,
        }

    def get_server_info(self):
        return {"name": self.name, "version": "1.0"}

    def get_capabilities(self):
        advertised = {method.partition("/")[0]: {} for method in self.methods}
        return advertised | {"tools": {"listChanged": self.announces_changes}}

    def check_origin(self, call):
        if call.headers.get("Origin", self.origin) != self.origin:
            raise HttpError(403, {"error": "This origin is not allowed."})

    def handle_call(self, call):
        self.check_origin(call)
        call.caller = self.authenticate(call)
        if call.exchange.command != "POST":
            return self.handle_get_or_delete(call)
        if call.message is None:
            raise RpcError(-32700, "The body is not JSON.", 400)
        if call.envelope.get("jsonrpc") != "2.0" or not isinstance(call.method, str | None):
            raise RpcError(-32600, "The body is not one JSON-RPC message.", 400)
        return self.handle_stateless(call) if call.is_stateless else self.handle_in_session(call)

    def handle_get_or_delete(self, call):
        is_stream_request = call.exchange.command == "GET"
        if call.is_stateless or not self.uses_sessions or (is_stream_request and not self.announces_changes):
            raise HttpError(405, headers={"Allow": "POST"})
        session = self.get_session(call)
        if is_stream_request:
            self.announce_changes(call, {})
        else:
            self.sessions.pop(session.id, None)

    def handle_stateless(self, call):
        if not self.supports_stateless:
            raise RpcError(-32000, "Unsupported protocol version.", 400)
        if "id" not in call.envelope:
            return None
        if any(META_PREFIX + key not in call.meta for key in ("protocolVersion", "clientCapabilities")):
            raise RpcError(-32602, "_meta is missing protocolVersion or clientCapabilities.", 400)
        expected_headers = {
            "MCP-Protocol-Version": call.meta[META_PREFIX + "protocolVersion"],
            "Mcp-Method": call.method,
        }
        if call.method in NAME_PARAMETERS:
            expected_headers["Mcp-Name"] = call.params.get(NAME_PARAMETERS[call.method])
        for header, expected in expected_headers.items():
            if decode_header(call.headers.get(header)) != expected:
                raise RpcError(-32020, f"{header} does not match the body.", 400)
        supported = [STATELESS_REVISION, *SESSION_REVISIONS]
        if call.version != STATELESS_REVISION:
            raise RpcError(-32022, "Unsupported version.", 400, {"supported": supported, "requested": call.version})
        if call.method == "server/discover":
            return {"supportedVersions": supported, "capabilities": self.get_capabilities()}
        if call.method == "subscriptions/listen" and self.announces_changes:
            return self.listen(call)
        return self.dispatch(call)

    def handle_in_session(self, call):
        if call.method == "initialize":
            return self.initialize(call)
        if self.uses_sessions:
            call.session = self.get_session(call)
        if call.method is None and call.session:
            if responses := call.session.pending_elicitations.pop(str(call.envelope.get("id")), None):
                responses.put(coerce_object(call.envelope.get("result")))
            return None
        if call.method is None or "id" not in call.envelope:
            return None
        return {} if call.method == "ping" else self.dispatch(call)

    def initialize(self, call):
        if self.uses_sessions:
            session = Session(secrets.token_urlsafe(18), call.caller, coerce_object(call.params.get("capabilities")))
            self.sessions[session.id] = session
            call.response_headers["Mcp-Session-Id"] = session.id
        requested = call.params.get("protocolVersion")
        version = requested if requested in SESSION_REVISIONS else SESSION_REVISIONS[0]
        return {
            "protocolVersion": version,
            "capabilities": self.get_capabilities(),
            "serverInfo": self.get_server_info(),
        }

    def get_session(self, call):
        if "Mcp-Session-Id" not in call.headers:
            raise RpcError(-32600, "Send initialize first.", 400)
        session = self.sessions.get(call.headers["Mcp-Session-Id"])
        if session is None or session.caller != call.caller:
            raise HttpError(404, {"error": "No such session."})
        return session

    def dispatch(self, call):
        if call.method not in self.methods:
            raise RpcError(-32601, "No such method.", 404 if call.is_stateless else 200)
        return self.methods[call.method](call)

    def list_tools(self, call):
        tools = [tool.build_definition() for tool in self.get_visible_tools(call.caller)]
        cursors = {f"from-{start}": start for start in range(0, len(tools), PAGE_SIZE)}
        start = cursors.get(str(call.params.get("cursor", "from-0")))
        if start is None:
            raise RpcError(-32602, "No such cursor.")
        end = start + PAGE_SIZE
        return {"tools": tools[start:end]} | ({"nextCursor": f"from-{end}"} if end < len(tools) else {})

    def call_tool(self, call):
        if (tool := self.tools.get(call.tool)) is None:
            raise RpcError(-32602, "No such tool.")
        self.authorize(call, tool)
        self.validate(tool.schema, call.arguments)
        return self.build_success_result(self.run(call, tool))

    def validate(self, schema, arguments):
        if message := next(find_errors(schema, arguments), None):
            raise ToolError(message)

    def run(self, call, tool):
        return tool.run(call, call.arguments)

    def listen(self, call):
        subscription = {"_meta": {META_PREFIX + "subscriptionId": call.envelope["id"]}}
        is_subscribed = bool(coerce_object(call.params.get("notifications")).get("toolsListChanged"))
        accepted = {"notifications": {"toolsListChanged": True} if is_subscribed else {}}
        acknowledgement = {"method": "notifications/subscriptions/acknowledged", "params": subscription | accepted}
        self.announce_changes(call, subscription, acknowledgement, is_subscribed)
        return subscription

    def announce_changes(self, call, params, acknowledgement=None, is_subscribed=True):
        """Keep a stream open until the client disconnects or its credential becomes invalid."""
        version = self.tool_list_version
        if acknowledgement:
            call.exchange.send_event({"jsonrpc": "2.0", **acknowledgement})
        call.exchange.write_chunk(": open\r\n\r\n")
        while not call.exchange.is_disconnected():
            time.sleep(0.2)
            try:
                self.authenticate(call)
            except HttpError:
                return
            if is_subscribed and version != self.tool_list_version:
                version = self.tool_list_version
                call.exchange.send_event(
                    {"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": params}
                )
