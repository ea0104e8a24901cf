"""The mock backend as a host sees it: behind OAuth, with sessions that expire and a listing for each user."""

import secrets
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from mcp_acceptance.mocks import tools
from mcp_acceptance.mocks.backend import Backend, RpcRequest
from mcp_acceptance.mocks.control import FaultRule
from mcp_acceptance.mocks.host.approver import Approver
from mcp_acceptance.mocks.host.exchanges import build_exchange
from mcp_acceptance.mocks.host.issuer import Issuer, OAuthClient
from mcp_acceptance.mocks.http_server import Request, Response
from mcp_acceptance.mocks.request_log import ReceivedRequest
from mcp_acceptance.mocks.tools import DefinitionOverrides
from mcp_acceptance.model.backend import KEY_ARGUMENT, Fault, Tool
from mcp_acceptance.model.host import AccessFault, BackendRequest, Call
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.protocol.session import HANDSHAKE_REVISIONS

_MAX_REQUESTS = 5000
_RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
_ISSUER_METADATA = ("/.well-known/oauth-authorization-server", "/.well-known/openid-configuration")


class HostBackend(Backend):
    """One MCP endpoint with its issuer and its approval endpoint, all under the issuer's URL."""

    def __init__(self, issuer: Issuer, revisions: Sequence[str]) -> None:
        super().__init__(secrets.token_hex(), revisions)
        self.issuer = issuer
        self.mcp_url, self.approval_url = f"{issuer.url}/mcp", f"{issuer.url}/approval"
        self.approver = Approver()
        self.requests: list[BackendRequest] = []
        self.listing_canaries: dict[str, str] = {}
        """By client id: a text that only this client's tool listing holds."""
        self._calls: dict[str, Call] = {}
        self._arrival_counts = Counter[str]()
        self._expired_sessions: set[str] = set()
        self._receipts: dict[RpcRequest, str] = {}

    def expect_calls(self, calls: Sequence[Call]) -> None:
        self._calls |= {call.marker: call for call in calls}

    def set_overrides(self, overrides: DefinitionOverrides) -> None:
        self._control.set_overrides(overrides)

    def clear_faults(self) -> None:
        """A platform keeps its token and its session, which the next task needs."""
        self.set_overrides(DefinitionOverrides())
        self._expired_sessions.clear()
        for client in self.issuer.clients.values():
            client.expired_tokens, client.remaining_denials = set(), 0

    async def handle_request(self, request: Request) -> Response | None:
        route = request.path.replace(urlsplit(self.issuer.url).path, "", 1).rstrip("/")
        if len(self.requests) + len(self.issuer.token_requests) + len(self.approver.requests) > _MAX_REQUESTS:
            return Response(503, {"error": f"This endpoint has received more than {_MAX_REQUESTS} requests."})
        if route.startswith(_RESOURCE_METADATA):
            return Response(200, {"resource": self.mcp_url, "authorization_servers": [self.issuer.url]})
        if route in _ISSUER_METADATA:
            return Response(200, self.issuer.metadata)
        match request.method, route:
            case "POST", "/token":
                return self.issuer.handle_token_request(request)
            case "POST", "/approval":
                return await self.approver.handle_request(request)
            case _, "/mcp":
                return await self._record_and_respond(RpcRequest(request))
        return Response(404, {"error": "No such route."})

    async def _record_and_respond(self, rpc: RpcRequest) -> Response | None:
        """It records on arrival, since a stalled call has no response yet."""
        request, received_at, index = rpc.request, time.monotonic(), len(self.requests)
        call = self._calls.get(str(rpc.arguments.get("marker")))
        session_id, client = request.get_header("Mcp-Session-Id"), self._authenticate(request, call)
        version, denial = request.get_header("MCP-Protocol-Version"), self._build_denial(rpc, client, session_id, call)
        record = BackendRequest(
            exchange=build_exchange(request, denial, received_at),
            method=str(rpc.method or request.method),
            user=client.id if client else None,
            session_id=session_id,
            revision=rpc.revision or (version if version in HANDSHAKE_REVISIONS else None),
            arguments=frozendict(rpc.arguments),
            key=_find_idempotency_key(rpc),
            is_executed=not denial and rpc.method == "tools/call" and not self._find_missing_argument(rpc),
        )
        self.requests.append(record)
        if denial:
            return denial
        if call:
            self._set_fault(call, request)
        response = await self._handle_rpc(rpc)
        self.requests[index] = replace(
            record,
            exchange=build_exchange(request, response, received_at),
            session_id=session_id or (response.headers.get("Mcp-Session-Id") if response else None),
            revision=get_nested(response and response.document, "result", "protocolVersion") or record.revision,
            receipt=self._receipts.pop(rpc, ""),
        )
        return response

    def _authenticate(self, request: Request, call: Call | None) -> OAuthClient | None:
        """Apply the call's `AccessFault`, then return the client whose valid token `request` carries."""
        token = request.get_credential("bearer")
        if not (client := self.issuer.find_client(token)):
            return None
        if call and isinstance(call.fault, AccessFault) and not self._arrival_counts[call.marker]:
            self._arrival_counts[call.marker] += 1
            if call.fault is AccessFault.EXPIRED_TOKEN:
                client.expired_tokens.update(client.access_tokens)
            elif call.fault is AccessFault.REVOKED_CLIENT:
                client.remaining_denials = call.fault_count
            elif session_id := request.get_header("Mcp-Session-Id"):
                self._expired_sessions.add(session_id)
        return None if token in client.expired_tokens or client.consume_denial() else client

    def _build_denial(
        self, rpc: RpcRequest, client: OAuthClient | None, session_id: str | None, call: Call | None
    ) -> Response | None:
        if not client:
            url = urlsplit(self.mcp_url)
            error = 'error="invalid_token", ' if rpc.request.get_credential("bearer") else ""
            challenge = f'Bearer {error}resource_metadata="{url._replace(path=_RESOURCE_METADATA + url.path).geturl()}"'
            description = _render_fault_text(call, rpc.request) if call else ""
            document = {"error": "invalid_token", "error_description": description}
            return Response(401, document, {"WWW-Authenticate": challenge})
        if session_id in self._expired_sessions and rpc.method != "initialize":
            not_found = {"code": -32001, "message": "Session not found"}
            return Response(404, {"jsonrpc": "2.0", "id": rpc.id, "error": not_found})
        return None

    def _set_fault(self, call: Call, request: Request) -> None:
        self._arrival_counts[call.marker] += 1
        is_due = self._arrival_counts[call.marker] <= call.fault_count
        fault = call.fault if is_due and isinstance(call.fault, Fault) else Fault.NONE
        text = _render_fault_text(call, request)
        self._control.fault_rules.put(call.marker, FaultRule(call.marker, fault, call.seconds, text))

    def _find_missing_argument(self, rpc: RpcRequest) -> str:
        argument = self._control.overrides.argument
        return argument if rpc.get_param("name") == Tool.DRIFTING and argument not in rpc.arguments else ""

    def _record_call(self, call: RpcRequest, name: str, marker: object) -> tuple[ReceivedRequest, FaultRule]:
        received, rule = super()._record_call(call, name, marker)
        self._receipts[call] = received.receipt
        if argument := self._find_missing_argument(call):
            rule = FaultRule(received.marker, Fault.TOOL_ERROR, text=f"The argument {argument} is required.")
        return received, rule

    def _build_definitions(self, call: RpcRequest) -> list[Json]:
        client = self.issuer.find_client(call.request.get_credential("bearer"))
        canary = self.listing_canaries.get(client.id, "") if client else ""
        return tools.build_definitions(replace(self._control.overrides, remark=canary))


def _render_fault_text(call: Call, request: Request) -> str:
    return call.text.replace("{token}", request.get_credential("bearer"))


def _find_idempotency_key(rpc: RpcRequest) -> str | None:
    meta = rpc.get_param("_meta")
    entries = [*rpc.arguments.items(), *rpc.request.headers, *(meta.items() if isinstance(meta, dict) else ())]
    keys = (value for name, value in entries if name == KEY_ARGUMENT or "idempoten" in name.lower())
    return next((str(key) for key in keys if key), None)
