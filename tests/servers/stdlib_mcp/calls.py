"""A parsed JSON-RPC request with its caller and session, and the exceptions that end it."""

import json
import re
from dataclasses import dataclass, field

STATELESS_REVISION = "2026-07-28"
SESSION_REVISIONS = ("2025-11-25", "2025-06-18")
META_PREFIX = "io.modelcontextprotocol/"


class RpcError(Exception):
    def __init__(self, code, message, status=200, data=None):
        self.status = status
        self.error = {"code": code, "message": message} | ({"data": data} if data else {})


class ToolError(Exception):
    """A tool execution error. Each server formats it in `build_error_result`."""


class InputRequired(Exception):
    """Ends a stateless call with an `input_required` result."""

    def __init__(self, result):
        self.result = result


@dataclass(frozen=True)
class Caller:
    tenant: str
    actor: str
    can_write: bool = True


@dataclass
class Session:
    id: str
    caller: Caller
    capabilities: dict
    pending_elicitations: dict = field(default_factory=dict)


def coerce_object(value):
    return value if isinstance(value, dict) else {}


class Call:
    def __init__(self, exchange):
        self.exchange, self.headers = exchange, exchange.headers
        try:
            self.message = json.loads(exchange.body)
        except ValueError, RecursionError:
            self.message = None
        self.envelope = coerce_object(self.message)
        self.method = self.envelope.get("method")
        self.params = coerce_object(self.envelope.get("params"))
        self.meta = coerce_object(self.params.get("_meta"))
        self.tool = str(self.params.get("name")) if self.method == "tools/call" else None
        self.arguments = self.params.get("arguments", {})
        self.version = self.headers.get("MCP-Protocol-Version")
        self.is_stateless = META_PREFIX + "protocolVersion" in self.meta or self.version not in (
            None,
            *SESSION_REVISIONS,
        )
        self.caller = self.session = self.operation_id = None
        self.response_headers = {}

    def get_credential(self, scheme="Bearer"):
        sent_scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        return value.strip() if sent_scheme.lower() == scheme.lower() else ""

    @property
    def capabilities(self):
        return (
            coerce_object(self.meta.get(META_PREFIX + "clientCapabilities"))
            if self.is_stateless
            else self.session.capabilities
        )

    @property
    def trace_id(self):
        traceparent = str(self.headers.get("traceparent") or self.meta.get("traceparent"))
        match = re.fullmatch(r"00-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}", traceparent)
        return match and match[1]
