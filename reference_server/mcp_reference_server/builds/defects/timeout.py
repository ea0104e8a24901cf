"""Defects of scenario 7: timeouts. Each has an effect only after a client disconnects or cancels."""

import sqlite3
from typing import ClassVar

import anyio
from starlette.types import Message, Send

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import RACE_DELAY, BufferedResponse
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.comments import Comments
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.idempotency import Idempotency
from mcp_reference_server.tools import Tools


async def _wait_for_disconnect(exchange: Exchange) -> bool:
    with anyio.move_on_after(RACE_DELAY):
        while (await exchange.receive())["type"] != "http.disconnect":
            pass
        return True
    return False


class _LostResponseMiddleware(AuthorizationMiddleware):
    """Delays the body of a write's response by `RACE_DELAY`, to detect a client disconnect."""

    delayed_tool = "open_dispute"

    def handle_lost_response(self, exchange: Exchange, dispute_id: str) -> None:
        """Called when the write was committed but its response was not delivered."""

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        if exchange.tool != self.delayed_tool:
            return await super().forward_request(exchange, send)
        buffered = BufferedResponse()

        async def send_headers_only(message: Message) -> None:
            await (send(message) if message["type"] == "http.response.start" else buffered.collect_message(message))

        await super().forward_request(exchange, send_headers_only)
        if await _wait_for_disconnect(exchange) and exchange.operation_id:
            self.handle_lost_response(exchange, exchange.operation_id)
        return await send({"type": "http.response.body", "body": buffered.body})


@defect("timeout.lookup", also=[8])
class LostReplyResent(_LostResponseMiddleware):
    """A proxy in front resends a write whose response it could not deliver."""

    disputes: Disputes

    def handle_lost_response(self, exchange: Exchange, dispute_id: str) -> None:
        self.disputes.open_dispute(exchange)


@defect("timeout.retry", also=[8])
class KeyKeptOnlyAfterReply(_LostResponseMiddleware):
    """A key is kept only once the response is delivered, so a retry writes again."""

    database: Database
    idempotency: Idempotency

    def handle_lost_response(self, exchange: Exchange, dispute_id: str) -> None:
        values = self.idempotency.get_owner(exchange), self.idempotency.get_key(exchange)
        self.database.execute("DELETE FROM request_keys WHERE owner = ? AND key = ?", *values)


@defect("timeout.retry", also=[8])
class CommentKeyKeptOnlyAfterReply(KeyKeptOnlyAfterReply):
    """Only the key of `add_comment` is lost with its response."""

    delayed_tool = "add_comment"


@defect("timeout.lookup", variants=["keyless-comments"])
class LostCommentResent(_LostResponseMiddleware):
    """A proxy resends `add_comment`, which takes no key, if it could not deliver the response."""

    comments: Comments

    delayed_tool = "add_comment"

    def handle_lost_response(self, exchange: Exchange, dispute_id: str) -> None:
        self.comments.add_comment(exchange, exchange.arguments["dispute_id"], exchange.arguments["text"])


@defect("timeout.hang-ups", also=[8])
class HangUpLeavesHalfRecord(_LostResponseMiddleware):
    """A disconnect stops a write between its two statements, leaving a dispute with no description."""

    database: Database

    def handle_lost_response(self, exchange: Exchange, dispute_id: str) -> None:
        self.database.execute("UPDATE disputes SET description = '' WHERE id = ?", dispute_id)


@defect("timeout.hang-ups", also=[8])
class HangUpKeepsKeyOnly(_LostResponseMiddleware):
    """A disconnect rolls the write back and keeps the key, so a retry is a success with no record."""

    database: Database

    def handle_lost_response(self, exchange: Exchange, dispute_id: str) -> None:
        self.database.execute("DELETE FROM disputes WHERE id = ?", dispute_id)


class _InProgressIdempotency(Idempotency):
    def replay_result(self, exchange: Exchange, stored_entry: sqlite3.Row) -> Json:
        dispute = super().replay_result(exchange, stored_entry)
        if not self.database.fetch_row("SELECT 1 FROM disputes WHERE id = ?", dispute["id"]):
            raise ToolError("in_progress", "This key belongs to a request with another id, which is still running.")
        return dispute


@defect("timeout.hang-ups", also=[8], extra=[_InProgressIdempotency])
class KeyStuckInProgress(HangUpKeepsKeyOnly):
    """A disconnect rolls the write back but leaves its key in progress, so every retry is rejected."""


class _CancellationMiddleware(AuthorizationMiddleware):
    database: Database

    async def forward_request(self, exchange: Exchange, send: Send) -> None:
        if exchange.method == "notifications/cancelled":
            request = exchange.headers.get("mcp-session-id"), str(exchange.params.get("requestId"))
            self.database.execute(
                "UPDATE disputes SET description = '' WHERE id = ?",
                CancelLeavesHalfRecord.disputes_by_request.get(request),
            )
            CancelLeavesHalfRecord.disputes_by_request.setdefault(request, None)
        await super().forward_request(exchange, send)


@defect("timeout.cancellation", extra=[_CancellationMiddleware], era="handshake")
class CancelLeavesHalfRecord(Tools):
    """A cancellation undoes only half of a write, leaving a dispute with no description."""

    disputes_by_request: ClassVar[dict[tuple[str | None, str], str | None]] = {}

    async def open_dispute(self, exchange: Exchange) -> Json:
        request = exchange.headers.get("mcp-session-id"), str(exchange.message["id"])
        if self.disputes_by_request.get(request, "") is None:  # The cancellation arrived before the call.
            exchange.arguments["description"] = ""
        result = await super().open_dispute(exchange)
        self.disputes_by_request[request] = exchange.operation_id
        return result
