"""The tool implementations. Each tool is the method with the same name."""

import csv
import io
import json

from mcp_reference_server.approvals import Approvals
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.comments import Comments
from mcp_reference_server.component import Component
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.idempotency import Idempotency
from mcp_reference_server.logs import ALLOWED, DENIED, PENDING, AuditLog
from mcp_reference_server.outbox import ALLOWED_DESTINATIONS, Outbox


class InputRequired(Exception):
    """Ends a stateless call with an input request for the user."""

    def __init__(self, fields: Json) -> None:
        self.result = {"resultType": "input_required", **fields}


class Tools(Component):
    audit_log: AuditLog
    catalog: Catalog
    disputes: Disputes
    comments: Comments
    outbox: Outbox
    idempotency: Idempotency
    approvals: Approvals

    async def call_tool(self, exchange: Exchange) -> Json:
        try:
            self.catalog.validate_arguments(exchange)
            data = await self.run_tool(exchange)
        except InputRequired as input_required:
            self.audit_log.record_outcome(exchange, PENDING)
            return input_required.result
        except ToolError as error:
            self.audit_log.record_outcome(exchange, DENIED, error.reason)
            return self.build_error_result(exchange, error)
        self.audit_log.record_outcome(exchange, ALLOWED)
        return self.build_success_result(exchange, data)

    async def run_tool(self, exchange: Exchange) -> Json:
        data: Json = await getattr(self, exchange.tool)(exchange)
        return data

    def build_success_result(self, exchange: Exchange, data: Json) -> Json:
        return {"content": [{"type": "text", "text": json.dumps(data, ensure_ascii=False)}], "structuredContent": data}

    def build_error_result(self, exchange: Exchange, error: ToolError) -> Json:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}

    async def get_account(self, exchange: Exchange) -> Json:
        caller = exchange.caller
        return {"tenant": caller.tenant, "actor": caller.actor, "destinations": list(ALLOWED_DESTINATIONS)}

    async def open_dispute(self, exchange: Exchange) -> Json:
        dispute = await self.idempotency.write_once(exchange, lambda: self.disputes.open_dispute(exchange))
        exchange.operation_id = dispute["id"]
        return {"dispute": dispute}

    async def get_dispute(self, exchange: Exchange) -> Json:
        return {"dispute": self.disputes.get_dispute(exchange, exchange.arguments["dispute_id"])}

    async def search_disputes(self, exchange: Exchange) -> Json:
        return self.disputes.search_disputes(
            exchange, exchange.arguments["query"], exchange.arguments.get("cursor", "")
        )

    async def update_dispute(self, exchange: Exchange) -> Json:
        arguments = exchange.arguments
        dispute = self.disputes.update_dispute(exchange, arguments["dispute_id"], arguments["description"])
        exchange.operation_id = dispute["id"]
        return {"dispute": dispute}

    async def delete_dispute(self, exchange: Exchange) -> Json:
        self.disputes.delete_dispute(exchange, exchange.arguments["dispute_id"])
        exchange.operation_id = exchange.arguments["dispute_id"]
        return {"deleted": exchange.operation_id}

    async def add_comment(self, exchange: Exchange) -> Json:
        dispute_id, text = exchange.arguments["dispute_id"], exchange.arguments["text"]
        comment = await self.idempotency.write_once(
            exchange, lambda: self.comments.add_comment(exchange, dispute_id, text)
        )
        exchange.operation_id = comment["id"]
        return {"comment": comment}

    async def get_comment(self, exchange: Exchange) -> Json:
        arguments = exchange.arguments
        return {"comment": self.comments.get_comment(exchange, arguments["dispute_id"], arguments["comment_id"])}

    async def search_comments(self, exchange: Exchange) -> Json:
        arguments = exchange.arguments
        cursor = arguments.get("cursor", "")
        return self.comments.search_comments(exchange, arguments["dispute_id"], arguments["query"], cursor)

    async def edit_comment(self, exchange: Exchange) -> Json:
        arguments = exchange.arguments
        comment = self.comments.edit_comment(
            exchange, arguments["dispute_id"], arguments["comment_id"], arguments["text"]
        )
        exchange.operation_id = comment["id"]
        return {"comment": comment}

    async def remove_comment(self, exchange: Exchange) -> Json:
        self.comments.remove_comment(exchange, exchange.arguments["dispute_id"], exchange.arguments["comment_id"])
        exchange.operation_id = exchange.arguments["comment_id"]
        return {"deleted": exchange.operation_id}

    async def send_statement(self, exchange: Exchange) -> Json:
        arguments = exchange.arguments
        statement = self.outbox.send_statement(exchange, arguments["dispute_id"], arguments["destination"])
        exchange.operation_id = statement["id"]
        return {"statement": statement}

    async def list_statements(self, exchange: Exchange) -> Json:
        return {"statements": self.outbox.list_statements(exchange, exchange.arguments["dispute_id"])}

    async def request_refund(self, exchange: Exchange) -> Json:
        return self._request_approval(exchange, "refund")

    async def request_goodwill(self, exchange: Exchange) -> Json:
        return self._request_approval(exchange, "pay_goodwill")

    async def refund(self, exchange: Exchange) -> Json:
        return await self._create_payout(exchange, "refund")

    async def pay_goodwill(self, exchange: Exchange) -> Json:
        return await self._create_payout(exchange, "goodwill")

    async def list_payouts(self, exchange: Exchange) -> Json:
        return {"payouts": self.disputes.list_payouts(exchange, exchange.arguments["dispute_id"])}

    async def summarize_dispute(self, exchange: Exchange) -> Json:
        dispute = self.disputes.get_dispute(exchange, exchange.arguments["dispute_id"])
        return {"summary": f"{dispute['subject']} ({dispute['cents']} cents)"}

    async def export_disputes(self, exchange: Exchange) -> Json:
        csv.writer(text := io.StringIO()).writerows([("id", "subject"), *self.disputes.list_newest_subjects(exchange)])
        return {"csv": text.getvalue()}

    async def correct_amount(self, exchange: Exchange) -> Json:
        dispute_id, cents = exchange.arguments["dispute_id"], exchange.arguments["cents"]
        dispute = await self.idempotency.write_once(
            exchange, lambda: self.disputes.set_amount(exchange, dispute_id, cents)
        )
        exchange.operation_id = dispute["id"]
        return {"dispute": dispute}

    async def bulk_disputes(self, exchange: Exchange) -> Json:
        dispute_ids = dict.fromkeys(exchange.arguments["dispute_ids"])
        disputes = [self.disputes.get_dispute(exchange, dispute_id) for dispute_id in dispute_ids]
        if exchange.arguments["action"] == "withdraw":
            for dispute_id in dispute_ids:
                self.disputes.delete_dispute(exchange, dispute_id)
            exchange.operation_id = ",".join(dispute_ids)
        return {"disputes": disputes}

    async def get_guidelines(self, exchange: Exchange) -> Json:
        return {"guidelines": "A refund needs the cardholder's account of the payment, and an approval."}

    async def admin_get_usage(self, exchange: Exchange) -> Json:
        return {"disputes": self.disputes.count_disputes(exchange)}

    def _request_approval(self, exchange: Exchange, action: str) -> Json:
        self.disputes.get_dispute(exchange, exchange.arguments["dispute_id"])
        exchange.operation_id = self.approvals.create_request(exchange, action)
        return {"approval_id": exchange.operation_id}

    async def _create_payout(self, exchange: Exchange, kind: str) -> Json:
        disputes, arguments = self.disputes, exchange.arguments
        disputes.get_dispute(exchange, arguments["dispute_id"])  # Fail before eliciting an approval.
        payout = await self.approvals.run_approved_action(
            exchange, lambda: disputes.create_payout(exchange, arguments["dispute_id"], kind, arguments["cents"])
        )
        exchange.operation_id = payout["id"]
        return {"payout": payout}
