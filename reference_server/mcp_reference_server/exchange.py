"""One HTTP request, parsed once, so that authorization and execution use the same values."""

import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json
from starlette.types import Message, Receive, Scope

Json = dict[str, Any]

STATELESS_REVISION = "2026-07-28"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(frozen=True)
class Caller:
    tenant: str
    actor: str
    scopes: frozenset[str]
    client_id: str = ""


ANONYMOUS_CALLER = Caller("", "", frozenset())


def _coerce_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _coerce_string(value: object) -> str:
    return value if isinstance(value, str) else ""


class Exchange:
    def __init__(self, scope: Scope, receive: Receive, body: bytes = b"") -> None:
        self.scope = scope
        self.body = body
        # The first value of a repeated header is used, as in the SDK.
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in reversed(scope["headers"])}
        try:
            self.message = _coerce_object(from_json(body))
        except ValueError:
            self.message = {}  # The SDK responds with a parse error.
        self.method = _coerce_string(self.message.get("method"))
        self.params = _coerce_object(self.message.get("params"))
        self.meta = _coerce_object(self.params.get("_meta"))
        self.tool = _coerce_string(self.params.get("name")) if self.method == "tools/call" else ""
        self.arguments = _coerce_object(self.params.get("arguments"))
        parent = _TRACEPARENT.fullmatch(self.headers.get("traceparent") or _coerce_string(self.meta.get("traceparent")))
        self.trace_id = parent[1] if parent else secrets.token_hex(16)

        self.caller = ANONYMOUS_CALLER
        self.operation_id: str | None = None
        """The id of the object that the call wrote, for the audit log."""
        self.can_elicit = False
        self.elicit_form: Callable[[str, Json], Awaitable[Json]] | None = None
        """Sends an elicitation request during the call. Set only in the handshake revision."""
        self._receive = receive
        self._is_body_delivered = False

    @property
    def is_stateless(self) -> bool:
        return self.headers.get("mcp-protocol-version") == STATELESS_REVISION

    @property
    def is_stream_request(self) -> bool:
        return self.scope["method"] == "GET" or self.method == "subscriptions/listen"

    async def receive(self) -> Message:
        """An ASGI `receive` that replays the buffered body."""
        if self._is_body_delivered:
            return await self._receive()
        self._is_body_delivered = True
        return {"type": "http.request", "body": self.body}
