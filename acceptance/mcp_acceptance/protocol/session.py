"""One caller's MCP session with an endpoint, in either era."""

import copy
import itertools
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from mcp_acceptance import __version__
from mcp_acceptance.model import limits
from mcp_acceptance.model.attempts import MessageForm
from mcp_acceptance.model.exchange import Exchange, Outcome, Request
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.protocol.metadata_headers import build_metadata_headers
from mcp_acceptance.transport.client import HttpClient, SendOptions, get_redirect_url
from mcp_acceptance.transport.framing import Listener

STATELESS = "2026-07-28"
HANDSHAKE_REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26")
REVISIONS = (STATELESS, *HANDSHAKE_REVISIONS)
META = "io.modelcontextprotocol/"
DECLINE: Json = {"action": "decline"}

_CLIENT_INFO = {"name": "mcp-acceptance", "version": __version__}
_CONTENT_HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
_MAX_REOPENINGS = 4
_rpc_ids = itertools.count(1)

type CredentialProvider = Callable[[], Mapping[str, str]]
type ElicitationHandler = Callable[[Json], Json | None]
"""Maps an `elicitation/create` request to the result to post, or to None to leave it pending."""


def generate_rpc_id() -> int:
    return next(_rpc_ids)


@dataclass(frozen=True, kw_only=True)
class RequestOptions(SendOptions):
    headers: Mapping[str, str] = field(default_factory=dict)
    meta: Json = field(default_factory=dict)
    params: Json = field(default_factory=dict)
    """Merged into the method's own."""
    capabilities: Json = field(default_factory=dict)
    rpc_id: int | None = None
    form: MessageForm = MessageForm.SINGLE
    input_schema: Any = None
    elicitation_handler: ElicitationHandler | None = None
    transform_body: Callable[[bytes], bytes] | None = None


READ: RequestOptions = RequestOptions(is_repeatable=True)
PROBE: RequestOptions = RequestOptions(is_repeatable=True, expects_denial=True)


class Session:
    """It opens on first use. One that `is_pinned` carries a probe: it neither reopens nor follows redirects."""

    def __init__(
        self,
        http_client: HttpClient,
        url: str,
        revision: str,
        identity_name: str,
        credential: CredentialProvider,
        *,
        supports_elicitation: bool = True,
        is_pinned: bool = False,
    ) -> None:
        self.http_client = http_client
        self.url = url
        self.revision = revision
        self.identity_name = identity_name
        self.credential = credential
        self.supports_elicitation = supports_elicitation
        self.is_pinned = is_pinned
        self.id: str | None = None
        self.opening: Exchange | None = None
        self._ended_ids: set[str | None] = set()
        self._lock = threading.Lock()

    @property
    def is_stateless(self) -> bool:
        return self.revision == STATELESS

    @property
    def needs_handshake(self) -> bool:
        return not self.is_stateless and self.opening is None

    def with_credential(self, identity_name: str, credential: CredentialProvider) -> Self:
        """Return a pinned session with this one's id and another credential."""
        self.open()
        other = type(self)(self.http_client, self.url, self.revision, identity_name, credential, is_pinned=True)
        other.id, other.opening, other.supports_elicitation = self.id, self.opening, self.supports_elicitation
        return other

    def open(self, options: RequestOptions = READ) -> Exchange | None:
        """Perform the handshake if this era has one. Return its exchange if it was not served."""
        with self._lock:
            if self.is_stateless or (self.opening and not (self.id and self.id in self._ended_ids)):
                return None
            options = replace(READ, expects_denial=options.expects_denial or self.is_pinned, is_burst=options.is_burst)
            params = {"protocolVersion": self.revision, "capabilities": self._capabilities, "clientInfo": _CLIENT_INFO}
            # On a copy, so that other threads never see a session that is half open.
            new = copy.copy(self)
            new.id, new.opening = None, None
            exchange = new._send_request("initialize", params, options)
            if exchange.outcome is not Outcome.SERVED:
                return exchange
            if exchange.result.get("protocolVersion") in HANDSHAKE_REVISIONS:
                new.revision = exchange.result["protocolVersion"]
            new.id, new.opening = exchange.headers.get("mcp-session-id"), exchange
            # The session works even if this is never answered, which is a finding of the contract alone.
            options = replace(options, expects_denial=True, seconds=1 + 4 * exchange.seconds)
            new.post({"jsonrpc": "2.0", "method": "notifications/initialized"}, options)
            self.url, self.revision, self.id, self.opening = new.url, new.revision, new.id, exchange
            self._ended_ids.discard(self.id)
            return None

    def request(self, method: str, params: Json | None = None, options: RequestOptions = READ) -> Exchange:
        """A request on an ended session was never processed, so even a write is sent again on a new one."""
        for _ in range(_MAX_REOPENINGS):
            if failed_handshake := self.open(options):
                return failed_handshake
            exchange = self._send_request(method, params or {}, options)
            session_id = exchange.request.headers.get("Mcp-Session-Id")
            if exchange.status != 404 or not session_id or self.is_pinned or not self._has_ended(session_id, options):
                break
            self._ended_ids.add(session_id)
        return exchange

    def post(self, message: Json, options: RequestOptions = READ) -> Exchange:
        """Send a notification, or a response to the server's request."""
        return self.send("POST", json.dumps(message).encode(), options)

    def send(self, method: str, body: bytes = b"", options: RequestOptions = READ, rpc_id: object = None) -> Exchange:
        def build_request() -> Request:
            credential = self.credential()
            headers = {**_CONTENT_HEADERS, **credential}
            if self.is_stateless or self.opening:
                headers["MCP-Protocol-Version"] = self.revision
            if self.id:
                headers["Mcp-Session-Id"] = self.id
            headers |= options.headers
            return Request(method, self.url, self.identity_name, headers, body, rpc_id, bool(credential))

        return self.http_client.send(build_request(), options, build_request)

    def build_request_handler(self, options: RequestOptions) -> Listener:
        """Respond to a handshake-era server's requests. An elicitation is declined unless `options` has a handler."""

        def handle_message(message: Json) -> None:
            if options.listener:
                options.listener(message)
            if "method" not in message or "id" not in message:
                return
            response: Json = {"error": {"code": -32601, "message": "Method not found"}}
            if message["method"] == "ping":
                response = {"result": {}}
            elif message["method"] == "elicitation/create" and self.supports_elicitation:
                handler = options.elicitation_handler
                if (result := handler(message) if handler else DECLINE) is None:
                    return
                response = {"result": result}
            with self.http_client.rate_limiter.reserve_calls(0):
                self.post({"jsonrpc": "2.0", "id": message["id"], **response})

        return handle_message

    @property
    def _capabilities(self) -> Json:
        if not self.supports_elicitation or self.revision == "2025-03-26":
            return {}
        url_mode: Json = {"url": {}} if self.http_client.settings.supports_url_elicitation else {}
        return {"elicitation": {} if self.revision == "2025-06-18" else {"form": {}, **url_mode}}

    def _has_ended(self, session_id: str, options: RequestOptions) -> bool:
        """Some servers answer 404 for an unknown record or tool too. A ping tells the cases apart."""
        ping_options = replace(PROBE, is_burst=options.is_burst, headers={"Mcp-Session-Id": session_id})
        return session_id in self._ended_ids or self._send_request("ping", {}, ping_options).status == 404

    def _send_request(self, method: str, params: Json, options: RequestOptions) -> Exchange:
        params, meta = {**params, **options.params}, dict(options.meta)
        if self.is_stateless:
            meta[f"{META}protocolVersion"] = self.revision
            meta[f"{META}clientCapabilities"] = self._capabilities | options.capabilities
            meta[f"{META}clientInfo"] = _CLIENT_INFO
            headers = build_metadata_headers(method, params, options.input_schema)
            options = replace(options, headers={**headers, **options.headers})
        else:
            options = replace(options, listener=self.build_request_handler(options))
        if meta:
            params["_meta"] = meta
        rpc_id = None if options.form is MessageForm.NOTIFICATION else options.rpc_id or generate_rpc_id()
        message = {"jsonrpc": "2.0", **({"id": rpc_id} if rpc_id else {}), "method": method, "params": params}
        body = json.dumps([message] if options.form is MessageForm.BATCH else message).encode()
        body = options.transform_body(body) if options.transform_body else body
        exchange = self.send("POST", body, options, rpc_id)
        if exchange.status in (307, 308) and not self.is_pinned and not options.expects_denial:
            exchange = self._follow_redirects(exchange, options)
        is_resumable = rpc_id and not (self.is_stateless or options.disconnect)
        return self._resume_stream(exchange, options) if is_resumable else exchange

    def _follow_redirects(self, redirect: Exchange, options: RequestOptions) -> Exchange:
        """Adopt a new URL only if it is on the same origin and speaks JSON-RPC, which a sign-in page does not."""
        moved, exchange = copy.copy(self), redirect
        for _ in range(limits.REDIRECTS):
            location = get_redirect_url(moved.url, exchange)
            if not location or get_origin(location) != get_origin(self.url):
                break
            moved.url = location
            exchange = moved.send("POST", redirect.request.body, options, redirect.request.rpc_id)
            if exchange.status not in (307, 308):
                if exchange.message is not None:
                    self.url = location
                return exchange
        return redirect

    def _resume_stream(self, exchange: Exchange, options: RequestOptions) -> Exchange:
        """A server may close a stream during a call, and expect the client to reconnect for the response."""
        deadline = exchange.sent_at + (options.seconds or self.http_client.settings.request_timeout)
        while exchange.is_resumable:
            resume_at = exchange.ended_at + max(exchange.reconnect_delay, 0.05)
            if resume_at >= deadline:
                break
            self.http_client.clock.wait_until(resume_at)
            headers = {"Last-Event-ID": exchange.event_ids[-1]}
            resume_options = replace(
                options, headers=headers, seconds=deadline - resume_at, is_repeatable=True, expects_denial=True
            )
            remainder = self.send("GET", b"", resume_options, exchange.request.rpc_id)
            if remainder.status != 200:
                break
            exchange = replace(
                remainder,
                request=exchange.request,
                sent_at=exchange.sent_at,
                seconds=remainder.ended_at - exchange.sent_at,
                headers=exchange.headers,
                body=f"{exchange.body}\n{remainder.body}",
                other_messages=exchange.other_messages + remainder.other_messages,
                event_ids=exchange.event_ids + remainder.event_ids,
                reconnect_delay=remainder.reconnect_delay or exchange.reconnect_delay,
            )
        return exchange


def get_server_name(description: Json) -> str:
    info = description.get("serverInfo") or get_nested(description, "_meta", f"{META}serverInfo")
    return " ".join(str(part) for part in (get_nested(info, "name"), get_nested(info, "version")) if part)
