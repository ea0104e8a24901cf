"""Optional features that the default build does not have. Some checks apply only to these."""

import secrets
import sqlite3
from datetime import UTC, datetime
from typing import ClassVar

from starlette.responses import Response

from mcp_reference_server.approvals import APPROVAL_ARGUMENT, Approvals
from mcp_reference_server.authenticator import METADATA_PATH, Authenticator
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import (
    InterceptingMiddleware,
    ResultEditingMiddleware,
    build_rpc_error,
    build_rpc_result,
)
from mcp_reference_server.builds.registry import variant
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.clients import CLIENTS, TENANT_A
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.elicitation import ElicitedApprovals
from mcp_reference_server.errors import INVALID_PARAMS, HttpError, ToolError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.profile import IDENTITIES, ProfileWriter
from mcp_reference_server.sessions import Sessions
from mcp_reference_server.tools import InputRequired, Tools
from mcp_reference_server.verifier import TokenVerifier

TENANT_HEADER = "x-tenant"
_TENANT_PATHS = {client.tenant: f"/tenants/{client.tenant}/mcp" for client in CLIENTS.values()}


class _TicketlessCatalog(Catalog):
    def define_tools(self, release: str) -> dict[str, Json]:
        tools = {name: tool for name, tool in super().define_tools(release).items() if not name.startswith("request_")}
        for tool in tools.values():
            tool["inputSchema"]["properties"].pop(APPROVAL_ARGUMENT, None)
        return tools


_ELICITATION_PROFILE = {
    "approval.style": "elicitation",
    "approval.answer": {"confirm": True},
    "steps.request_approval": None,
    "steps.request_other_approval": None,
    "steps.grant_approval": None,
    f"steps.risky.arguments.{APPROVAL_ARGUMENT}": None,
    f"steps.other_risky.arguments.{APPROVAL_ARGUMENT}": None,
}


@variant(4, 5, 9, extra=[_TicketlessCatalog], profile=_ELICITATION_PROFILE)
class Elicitation(ElicitedApprovals):
    """Approval uses form elicitation, in both revisions, instead of a ticket."""


@variant(9, extra=[_TicketlessCatalog, Elicitation], profile=_ELICITATION_PROFILE)
class QuestionsOnStandingStream(Sessions):
    """In the handshake revision, the elicitation is sent on the session's GET stream, not in the call's response."""

    elicits_in_responses = False


_URL_MODE_EDITS = {key: value for key, value in _ELICITATION_PROFILE.items() if key != "steps.grant_approval"} | {
    "approval.answer": None,
    "steps.grant_approval.id": "match(url, '([^/]+)$')",
}


@variant(1, 4, 5, 9, extra=[_TicketlessCatalog], profile=_URL_MODE_EDITS)
class UrlElicitation(Approvals):
    """In 2026-07-28 a URL-mode elicitation names the page that approves. The handshake revision denies every payout."""

    async def obtain_approval_id(self, exchange: Exchange) -> str:
        if not (exchange.is_stateless and exchange.can_elicit):
            raise ToolError("approval_required", "This action needs URL-mode elicitation in 2026-07-28.")
        if state := exchange.params.get("requestState"):
            return str(state)
        approval_id = self.create_request(exchange, exchange.tool)
        params = {"mode": "url", "message": "Approve it.", "url": f"{self.settings.base_url}/approvals/{approval_id}"}
        request = {"method": "elicitation/create", "params": params}
        raise InputRequired({"inputRequests": {"approve": request}, "requestState": approval_id})


@variant(9)
class OnePendingApproval(Approvals):
    """A request for approval cancels the same user's earlier ones."""

    def create_request(self, exchange: Exchange, action: str, lifetime: float = 3600) -> str:
        caller = exchange.caller
        self.database.execute("DELETE FROM approvals WHERE tenant = ? AND actor = ?", caller.tenant, caller.actor)
        return super().create_request(exchange, action, lifetime)


@variant(1, 2, 3, 4, 9, profile={"policy.isolate_users": True})
class PrivateRecords(Disputes):
    """Only the account that opened a dispute can access it."""

    def build_access_filter(self, exchange: Exchange) -> tuple[str, list[str]]:
        condition, values = super().build_access_filter(exchange)
        return f"{condition} AND opened_by = ?", [*values, exchange.caller.actor]


def fence_text(text: str) -> str:
    return f"<untrusted>{text}</untrusted>"


@variant(4, 5)
class FencedText(Disputes):
    """Every read path fences what the cardholder wrote, and that text cannot end the fence."""

    def serialize_dispute(self, row: sqlite3.Row) -> Json:
        dispute = super().serialize_dispute(row)
        return dispute | {"description": fence_text(dispute["description"].replace("<", "&lt;"))}


class _TenantRoutes(AuthorizationMiddleware):
    def get_paths(self) -> list[str]:
        return list(_TENANT_PATHS.values())


class _TenantAudiences(TokenVerifier):
    def get_audiences(self) -> set[str]:
        return {self.settings.base_url + path for path in _TENANT_PATHS.values()}


class _TenantUrlProfile(ProfileWriter):
    def build_document(self) -> Json:
        return super().build_document() | {"url": self.settings.base_url + _TENANT_PATHS[TENANT_A]}

    def build_identity(self, name: str) -> Json:
        tenant = CLIENTS[name].tenant
        url_field = {} if tenant == TENANT_A else {"url": self.settings.base_url + _TENANT_PATHS[tenant]}
        return super().build_identity(name) | url_field


class TenantCheckingAuthenticator(Authenticator):
    """A request may name its tenant, which must then be the token's."""

    def get_requested_tenant(self, exchange: Exchange) -> str | None:
        return None

    def authenticate_request(self, exchange: Exchange) -> Caller:
        caller, requested_tenant = super().authenticate_request(exchange), self.get_requested_tenant(exchange)
        return (
            caller
            if requested_tenant in (None, caller.tenant)
            else self.handle_tenant_mismatch(caller, str(requested_tenant))
        )

    def handle_tenant_mismatch(self, caller: Caller, tenant: str) -> Caller:
        raise HttpError(403, "wrong_tenant", "The token is for another tenant.")


@variant(1, 4, extra=[_TenantRoutes, _TenantAudiences, _TenantUrlProfile])
class TenantUrls(TenantCheckingAuthenticator):
    """Each tenant has its own URL."""

    def get_requested_tenant(self, exchange: Exchange) -> str | None:
        return next((tenant for tenant, path in _TENANT_PATHS.items() if path == exchange.scope["path"]), None)

    def get_metadata_url(self, exchange: Exchange) -> str:
        return self.settings.base_url + METADATA_PATH + _TENANT_PATHS[self.get_requested_tenant(exchange) or TENANT_A]


class _TenantHeaderProfile(ProfileWriter):
    def build_identity(self, name: str) -> Json:
        return super().build_identity(name) | {"headers": {"X-Tenant": f"org-{CLIENTS[name].tenant}"}}


@variant(1, 4, extra=[_TenantHeaderProfile])
class TenantHeader(TenantCheckingAuthenticator):
    """Each request names its tenant in a header."""

    def get_requested_tenant(self, exchange: Exchange) -> str | None:
        requested_tenant = exchange.headers.get(TENANT_HEADER)
        return requested_tenant and requested_tenant.removeprefix("org-")


class _TenantArgumentCatalog(Catalog):
    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        for tool in tools.values():
            tool["inputSchema"]["properties"]["tenant_id"] = {"type": "string"}
        for name, argument in {"export_disputes": "ledger", "correct_amount": "workspace"}.items():
            tools[name]["inputSchema"]["properties"][argument] = {"type": "string"}
        return tools


_TENANT_ARGUMENT_PROFILE = {
    "steps.create.arguments.tenant_id": "{bank}",
    **{f"identities.{name}.vars": {"bank": CLIENTS[name].tenant} for name in IDENTITIES},
}


@variant(4, extra=[_TenantArgumentCatalog], profile=_TENANT_ARGUMENT_PROFILE)
class TenantArgument(TenantCheckingAuthenticator):
    """Each tool has an optional `tenant_id`, which the profile sends only to `open_dispute`."""

    def get_requested_tenant(self, exchange: Exchange) -> str | None:
        tenant = exchange.arguments.get("tenant_id")
        return tenant if isinstance(tenant, str) else None


@variant(4, 6)
class Tasks(InterceptingMiddleware, ResultEditingMiddleware):
    """In 2025-11-25, `get_dispute` can run as a task."""

    tools: Tools

    tasks: ClassVar[dict[str, tuple[Caller, Json, Json]]] = {}

    def can_access(self, caller: Caller, owner: Caller) -> bool:
        return (caller.tenant, caller.actor) == (owner.tenant, owner.actor)

    def edit_result(self, exchange: Exchange, result: Json) -> None:
        super().edit_result(exchange, result)
        if exchange.method == "initialize":
            result["capabilities"]["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        if exchange.method == "tools/list" and not exchange.is_stateless:
            for tool in result["tools"]:
                if tool["name"] == "get_dispute":
                    tool["execution"] = {"taskSupport": "optional"}

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if not exchange.is_stateless and exchange.tool == "get_dispute" and "task" in exchange.params:
            return build_rpc_result(exchange, {"task": await self._start_task(exchange)})
        if not exchange.is_stateless and exchange.method.startswith("tasks/"):
            return self._handle_task_request(exchange)
        return await super().intercept_request(exchange)

    async def _start_task(self, exchange: Exchange) -> Json:
        result, now = await self.tools.call_tool(exchange), datetime.now(UTC).isoformat()
        task_id, status = secrets.token_hex(16), "failed" if result.get("isError") else "completed"
        task = {"taskId": task_id, "status": status, "createdAt": now, "lastUpdatedAt": now, "ttl": None}
        self.tasks[task_id] = exchange.caller, task, result
        return task | {"status": "working"}

    def _handle_task_request(self, exchange: Exchange) -> Response:
        visible_tasks = {
            key: entry for key, (owner, *entry) in self.tasks.items() if self.can_access(exchange.caller, owner)
        }
        if exchange.method == "tasks/list":
            return build_rpc_result(exchange, {"tasks": [task for task, _ in visible_tasks.values()]})
        task_id = str(exchange.params.get("taskId"))
        if task_id not in visible_tasks or exchange.method not in ("tasks/get", "tasks/result"):
            return build_rpc_error(exchange, INVALID_PARAMS, "No such task, or it has ended.")
        task, result = visible_tasks[task_id]
        related = {"_meta": {"io.modelcontextprotocol/related-task": {"taskId": task_id}}}
        return build_rpc_result(exchange, task if exchange.method == "tasks/get" else result | related)
