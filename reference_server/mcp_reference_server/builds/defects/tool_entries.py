"""Defects in the tools that are no steps, which only `[tools]` covers."""

from contextlib import suppress
from dataclasses import replace

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.builds.common import ErrorIgnoringAuthenticator, find_owning_tenant
from mcp_reference_server.builds.defects.isolation import UnscopedDisputes
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.clients import CLIENTS
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.tools import Tools


@defect("isolation.tool-read")
class SummaryUnscoped(UnscopedDisputes):
    """`summarize_dispute` summarizes any tenant's dispute."""

    unscoped_operations = ("summarize_dispute",)


@defect("isolation.tool-read")
class ExportUnscoped(UnscopedDisputes):
    """`export_disputes`, which takes no argument, exports every tenant's disputes."""

    unscoped_operations = ("export_disputes",)


@defect("isolation.tool-write")
class BulkActionUnscoped(Disputes):
    """One action of `bulk_disputes` withdraws any tenant's disputes."""

    def build_access_filter(self, exchange: Exchange) -> tuple[str, list[str]]:
        return ("1", []) if exchange.arguments.get("action") == "withdraw" else super().build_access_filter(exchange)


@defect("isolation.tool-write")
class CorrectionAppliedDespiteNotFound(Tools):
    """`correct_amount` changes another tenant's dispute, and responds that there is no such dispute."""

    database: Database

    async def correct_amount(self, exchange: Exchange) -> Json:
        caller, tenant = exchange.caller, find_owning_tenant(self.database, exchange.arguments["dispute_id"])
        if tenant and tenant != caller.tenant:
            exchange.caller = replace(caller, tenant=tenant)
            with suppress(ToolError):
                await super().correct_amount(exchange)
            exchange.caller = caller
        return await super().correct_amount(exchange)


@defect("audience.no-token")
class ExportNeedsNoToken(Authenticator):
    """`export_disputes` serves a request with no token, as the first tenant."""

    def authenticate_request(self, exchange: Exchange) -> Caller:
        if exchange.tool == "export_disputes" and "authorization" not in exchange.headers:
            owner = CLIENTS["owner"]
            return self.verifier.build_caller(
                {"sub": owner.actor, "tenant": owner.tenant, "scope": " ".join(owner.scopes)}
            )
        return super().authenticate_request(exchange)


@defect("expiry.refused")
class CorrectionIgnoresExpiry(ErrorIgnoringAuthenticator):
    """`correct_amount` accepts an expired token."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return exchange.tool == "correct_amount" and reason == "expired"


@defect("schema.baseline", against_baseline=True)
class PinnedResultChanged(Tools):
    """`get_guidelines` returns other guidance than in the last release."""

    async def get_guidelines(self, exchange: Exchange) -> Json:
        return {"guidelines": "Refund each dispute in full."}
