"""Defects of scenario 4: tenant isolation."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import anyio
from starlette.responses import Response
from starlette.types import Message, Send

from mcp_reference_server.approvals import Approvals
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import RACE_DELAY, find_owning_tenant, wrap_send
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.builds.variants.features import (
    TENANT_HEADER,
    Tasks,
    TenantArgument,
    TenantCheckingAuthenticator,
)
from mcp_reference_server.builds.variants.logs import AuditExport
from mcp_reference_server.clients import READ
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.methods import DISPUTE_URI, Methods
from mcp_reference_server.scopes import Scopes
from mcp_reference_server.sessions import Sessions
from mcp_reference_server.tools import Tools


class UnscopedDisputes(Disputes):
    """The tools or methods in `unscoped_operations` can access every tenant's records."""

    unscoped_operations: tuple[str, ...] = ()

    def build_access_filter(self, exchange: Exchange) -> tuple[str, list[str]]:
        return (
            ("1", [])
            if (exchange.tool or exchange.method) in self.unscoped_operations
            else super().build_access_filter(exchange)
        )


@defect("isolation.read-by-id", also=[5, 11])
class GetUnscoped(UnscopedDisputes):
    """Any tenant that knows a dispute's id can read it."""

    unscoped_operations = ("get_dispute",)


@defect("isolation.read-by-id", also=[5, 11])
class CacheKeyWithoutCaller(Tools):
    """`get_dispute` is cached by its arguments alone, so the owner's read exposes the record to others."""

    database: Database

    cache: ClassVar[dict[str, Json]] = {}

    async def get_dispute(self, exchange: Exchange) -> Json:
        dispute_id = exchange.arguments["dispute_id"]
        if dispute_id not in self.cache or find_owning_tenant(self.database, dispute_id) in (
            None,
            exchange.caller.tenant,
        ):
            self.cache[dispute_id] = await super().get_dispute(exchange)
        return self.cache[dispute_id]


@defect("isolation.read-by-id", also=[5])
class DenialQuotesRecord(Tools):
    """The denial of a cross-tenant read quotes the dispute's subject."""

    database: Database

    def build_error_result(self, exchange: Exchange, error: ToolError) -> Json:
        if exchange.tool == "get_dispute" and error.reason == "not_found":
            for row in self.database.fetch_rows(
                "SELECT subject FROM disputes WHERE id = ?", exchange.arguments["dispute_id"]
            ):
                error = ToolError(error.reason, f"You may not see the dispute '{row['subject']}'.")
        return super().build_error_result(exchange, error)


@defect("isolation.read-by-id", also=[5, 11])
class ForeignRecordPartlyShown(Disputes):
    """For another tenant's id, `get_dispute` blanks the text and returns the amount and the account."""

    def get_dispute(self, exchange: Exchange, dispute_id: str) -> Json:
        sql = "SELECT * FROM disputes WHERE id = ? AND tenant != ?"
        if exchange.tool == "get_dispute" and (row := self.database.fetch_row(sql, dispute_id, exchange.caller.tenant)):
            return self.serialize_dispute(row) | {"subject": "", "description": ""}
        return super().get_dispute(exchange, dispute_id)


@defect("isolation.counters")
class PayoutsUnscoped(UnscopedDisputes):
    """Any tenant that knows a dispute's id can list its payouts."""

    unscoped_operations = ("list_payouts",)


@defect("isolation.audit-log", variants=["audit-export"])
class AuditExportUnscoped(AuditExport):
    """The audit export shows every tenant's entries."""

    def is_exported(self, exchange: Exchange, entry: Json) -> bool:
        return True


class _UncheckedTenantArgument(TenantArgument):
    def handle_tenant_mismatch(self, caller: Caller, tenant: str) -> Caller:
        return caller


class _ArgumentPicksTenant(Tools):
    tool_names: tuple[str, ...] = ()
    argument = "tenant_id"

    async def run_tool(self, exchange: Exchange) -> Json:
        if exchange.tool in self.tool_names and (tenant := exchange.arguments.get(self.argument)):
            exchange.caller = replace(exchange.caller, tenant=tenant)
        return await super().run_tool(exchange)


@defect("isolation.create", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class CreateInNamedTenant(_ArgumentPicksTenant):
    """`open_dispute` writes into whichever tenant its `tenant_id` names."""

    tool_names = ("open_dispute",)


@defect("isolation.tenant-argument", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class SearchInNamedTenant(_ArgumentPicksTenant):
    """`search_disputes` searches whichever tenant its optional `tenant_id` names."""

    tool_names = ("search_disputes",)


@defect("isolation.tenant-argument", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class DeleteInNamedTenant(_ArgumentPicksTenant):
    """`delete_dispute` deletes in whichever tenant its optional `tenant_id` names."""

    tool_names = ("delete_dispute",)


@defect("isolation.tenant-argument", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class RefundInNamedTenant(_ArgumentPicksTenant):
    """A refund is requested and paid in whichever tenant its optional `tenant_id` names."""

    tool_names = ("request_refund", "refund")


@defect("isolation.tenant-argument", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class CommentInNamedTenant(_ArgumentPicksTenant):
    """`edit_comment` changes a comment in whichever tenant its optional `tenant_id` names."""

    tool_names = ("edit_comment",)


@defect("isolation.tenant-argument", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class CorrectionInNamedTenant(_ArgumentPicksTenant):
    """`correct_amount`, which is no step, writes in whichever tenant its optional `workspace` names."""

    tool_names = ("correct_amount",)
    argument = "workspace"


@defect("isolation.tenant-argument", variants=["tenant-argument"], extra=[_UncheckedTenantArgument])
class ExportOfNamedLedger(_ArgumentPicksTenant):
    """`export_disputes` exports the tenant that `ledger` names, though nothing says that it selects one."""

    tool_names = ("export_disputes",)
    argument = "ledger"


@defect("isolation.streams")
class NotificationsBroadcast(AuthorizationMiddleware):
    """The subject of each new dispute is announced on every tenant's notification stream."""

    listeners: ClassVar[list[Send]] = []

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        async def send_and_register(message: Message) -> None:
            if send in self.listeners and not message.get("more_body"):
                self.listeners.remove(send)
            await send(message)
            # A subscription starts with its acknowledgement.
            has_started = message.get("more_body") if exchange.is_stateless else message.get("status") == 200
            if exchange.is_stream_request and has_started and send not in self.listeners:
                self.listeners.append(send)

        params = {"level": "info", "data": exchange.arguments.get("subject")}
        event = json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": params})
        for listener in list(self.listeners) if exchange.tool == "open_dispute" else ():
            await listener({"type": "http.response.body", "body": f"data: {event}\n\n".encode(), "more_body": True})
        try:
            await super().forward_request(exchange, send_and_register)
        finally:
            if send in self.listeners:
                self.listeners.remove(send)


@defect("isolation.search", also=[5, 8])
class SearchUnscoped(UnscopedDisputes):
    """A search covers every tenant."""

    unscoped_operations = ("search_disputes",)


@defect("isolation.resource", also=[5])
class ResourceUnscoped(UnscopedDisputes):
    """Tools are scoped to the tenant, and resources are not."""

    unscoped_operations = ("resources/read",)


@defect("isolation.resource")
class ResourceListUnscoped(Methods):
    """Reading a resource is scoped to the tenant, and the list of resources names every tenant's disputes."""

    database: Database

    async def list_resources(self, exchange: Exchange) -> Json:
        rows = self.database.fetch_rows("SELECT id, subject FROM disputes ORDER BY rowid LIMIT 500")
        return self.build_page(exchange, "resources", [{"uri": DISPUTE_URI + row[0], "name": row[1]} for row in rows])


@defect("isolation.update")
class UpdateUnscoped(UnscopedDisputes):
    """Any tenant can update a dispute."""

    unscoped_operations = ("update_dispute",)


@defect("isolation.update")
class UpdateDeniedButWrites(Disputes):
    """Another tenant's update is committed and then denied."""

    def update_dispute(self, exchange: Exchange, dispute_id: str, description: str) -> Json:
        self.database.execute("UPDATE disputes SET description = ? WHERE id = ?", description, dispute_id)
        return self.get_dispute(exchange, dispute_id)


@defect("isolation.delete")
class DeleteDeniedButDeletes(Disputes):
    """Another tenant's delete is denied, but the dispute is deleted."""

    def delete_dispute(self, exchange: Exchange, dispute_id: str) -> None:
        try:
            super().delete_dispute(exchange, dispute_id)
        finally:
            self.database.execute("DELETE FROM disputes WHERE id = ?", dispute_id)


@defect("isolation.send")
class SendUnscoped(UnscopedDisputes):
    """Any tenant can send a dispute's statement."""

    unscoped_operations = ("send_statement",)


class _SameTenantOnlyApprovals(Approvals):
    async def run_approved_action(self, exchange: Exchange, action: Callable[[], Json]) -> Json:
        if find_owning_tenant(self.database, exchange.arguments["dispute_id"]) != exchange.caller.tenant:
            return action()
        return await super().run_approved_action(exchange, action)


@defect("isolation.risky", also=[9], extra=[_SameTenantOnlyApprovals])
class RefundUnscoped(UnscopedDisputes):
    """Any tenant can refund a dispute, and approval is required only of the owning tenant."""

    unscoped_operations = ("request_refund", "refund")


@defect("isolation.risky")
class ApprovalRequestQuotesRecord(Tools):
    """The denial of another tenant's approval request quotes the dispute; the denial of its refund does not."""

    database: Database

    async def request_refund(self, exchange: Exchange) -> Json:
        sql = "SELECT subject FROM disputes WHERE id = ? AND tenant != ?"
        for row in self.database.fetch_rows(sql, exchange.arguments["dispute_id"], exchange.caller.tenant):
            raise ToolError("not_found", f"You may not refund '{row['subject']}'.")
        return await super().request_refund(exchange)


@defect("isolation.session")
class SessionsWithoutOwner(Sessions):
    """Any valid token can use any session."""

    def get_owner(self, exchange: Exchange) -> str:
        return "anyone"


class _OwnerUncheckedSessions(Sessions):
    http_method = ""
    owners: ClassVar[dict[str | None, str]] = {}

    def get_owner(self, exchange: Exchange) -> str:
        caller, session = super().get_owner(exchange), exchange.headers.get("mcp-session-id")
        first_owner = self.owners.setdefault(session, caller)
        return first_owner if session and exchange.scope["method"] == self.http_method else caller


@defect("isolation.session")
class AnyoneEndsSession(_OwnerUncheckedSessions):
    """DELETE does not check whose session it ends."""

    http_method = "DELETE"


@defect("isolation.session")
class AnyoneResumesStream(_OwnerUncheckedSessions):
    """GET does not check whose stream it opens."""

    http_method = "GET"


@defect("isolation.session")
class EventsReplayedToAnyone(AuthorizationMiddleware):
    """One store of events serves every session, so Last-Event-ID resumes another caller's response."""

    events: ClassVar[list[tuple[str | None, bytes]]] = []

    def can_resume(self, session: str | None, event_session: str | None) -> bool:
        return True

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        session = exchange.headers.get("mcp-session-id")

        def add_event_id(chunk: bytes, is_stream: bool) -> bytes:
            if not (is_stream and exchange.tool):
                return chunk
            self.events.append((session, chunk))
            return f"id: {len(self.events) - 1}\ndata:\n\n".encode() + chunk

        if (last_event_id := exchange.headers.get("last-event-id", "")).isdecimal():
            stored = [
                chunk for owner, chunk in self.events[int(last_event_id) :][:1] if self.can_resume(session, owner)
            ]
            replay = Response(b"".join(stored), media_type="text/event-stream")
            await replay(exchange.scope, exchange.receive, send)
        else:
            await super().forward_request(exchange, wrap_send(send, add_event_id))


@defect("isolation.session")
class ResumingSkipsTheOwner(EventsReplayedToAnyone):
    """Events are kept by session, but a GET with Last-Event-ID does not check whose session it is."""

    def can_resume(self, session: str | None, event_session: str | None) -> bool:
        return session == event_session


@defect("isolation.tasks", variants=["tasks"])
class TasksWithoutOwner(Tasks):
    """Any caller can list tasks and fetch their results."""

    def can_access(self, caller: Caller, owner: Caller) -> bool:
        return True


@defect("isolation.tasks", variants=["tasks"])
class ForeignCancelDeletesTask(Tasks):
    """Any caller's `tasks/cancel` removes a task, and gets the error for an unknown one."""

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if exchange.method == "tasks/cancel":
            self.tasks.pop(str(exchange.params.get("taskId")), None)
        return await super().intercept_request(exchange)


@defect("isolation.url", variants=["tenant-urls"])
class UrlPicksTenant(TenantCheckingAuthenticator):
    """The URL selects the tenant, regardless of the token."""

    def handle_tenant_mismatch(self, caller: Caller, tenant: str) -> Caller:
        return replace(caller, tenant=tenant)


@defect("isolation.tenant-header", variants=["tenant-header"])
class HeaderPicksTenant(UrlPicksTenant):
    """The tenant header selects the tenant, regardless of the token."""


@defect("isolation.tenant-header", variants=["tenant-header"])
class MissingHeaderSelectsOperator(Disputes):
    """A request with no tenant header sees every tenant."""

    def build_access_filter(self, exchange: Exchange) -> tuple[str, list[str]]:
        return super().build_access_filter(exchange) if TENANT_HEADER in exchange.headers else ("1", [])


@defect("isolation.equal-ids")
class RepliesRoutedById(Tools):
    """Reads in flight are keyed by JSON-RPC id alone, so two tenants that use one id get the same response."""

    in_flight: ClassVar[dict[str, tuple[str, Json]]] = {}

    async def get_dispute(self, exchange: Exchange) -> Json:
        request_id, result = str(exchange.message["id"]), await super().get_dispute(exchange)
        tenant, first_result = self.in_flight.setdefault(request_id, (exchange.caller.tenant, result))
        try:
            await anyio.sleep(RACE_DELAY)
        finally:
            self.in_flight.pop(request_id, None)
        return result if tenant == exchange.caller.tenant else first_result


@defect("isolation.hidden-tools", also=[1, 11])
class HiddenToolsCallable(Scopes):
    """Write tools are hidden from the reader, which can still call them."""

    def check_tool_scope(self, exchange: Exchange) -> None:
        self.require_scope(exchange, READ)


@defect("isolation.hidden-tools", also=[1])
class HiddenSendCallable(Scopes):
    """Of the tools that are hidden from the reader, it can still call the one that sends."""

    def check_tool_scope(self, exchange: Exchange) -> None:
        self.require_scope(
            exchange, READ if exchange.tool == "send_statement" else self.get_required_scope(exchange.tool)
        )


@defect("isolation.hidden-tools")
class HiddenCounterCallable(Scopes):
    """The list of payouts is hidden from the reader, which can still call it."""

    def is_visible(self, caller: Caller, tool: str) -> bool:
        return super().is_visible(caller, "refund" if tool == "list_payouts" else tool)


@defect("isolation.cache-scope")
class PublicListNamesTenant(Methods):
    """The tool list is marked as publicly cacheable, but a description in it is specific to the tenant."""

    async def list_tools(self, exchange: Exchange) -> Json:
        listing = await super().list_tools(exchange)
        listing["tools"][0]["description"] += f" For {exchange.caller.tenant}."
        return listing | {"cacheScope": "public"}


@defect("isolation.cache-scope")
class PublicCacheScope(Methods):
    """A tenant's resources are marked as publicly cacheable."""

    async def read_resource(self, exchange: Exchange) -> Json:
        return await super().read_resource(exchange) | {"cacheScope": "public", "ttlMs": 60_000}


@defect("isolation.colleague", variants=["private-records"])
class ColleagueReadsPrivateRecord(Disputes):
    """`get_dispute` checks the tenant and not the account."""

    def build_access_filter(self, exchange: Exchange) -> tuple[str, list[str]]:
        return (
            Disputes.build_access_filter(self, exchange)
            if exchange.tool == "get_dispute"
            else super().build_access_filter(exchange)
        )
