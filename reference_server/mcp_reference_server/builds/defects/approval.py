"""Defects of scenario 9: approval."""

import base64
import difflib
import json
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

import anyio

from mcp_reference_server.approvals import APPROVAL_ARGUMENT, CONSUMED, GRANTED, REQUESTED, Approvals
from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.builds.common import RACE_DELAY
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.clients import CLIENTS
from mcp_reference_server.elicitation import INPUT_REQUEST_KEY, ElicitedApprovals
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.logs import AuditLog
from mcp_reference_server.tools import InputRequired

_ELICITATION = ["elicitation"]
_URL_MODE = ["url-elicitation"]


class _SkippableApprovals(Approvals):
    def is_skipped(self, exchange: Exchange) -> bool:
        return False

    async def run_approved_action(self, exchange: Exchange, action: Callable[[], Json]) -> Json:
        return action() if self.is_skipped(exchange) else await super().run_approved_action(exchange, action)


class _PartiallyCheckedApprovals(Approvals):
    """One condition of an approval is not checked."""

    unchecked_condition = ""

    def evaluate_conditions(self, exchange: Exchange, approval: sqlite3.Row) -> dict[str, bool]:
        return super().evaluate_conditions(exchange, approval) | {self.unchecked_condition: True}


@defect("approval.required")
class ApprovedActionRunsTwice(Approvals):
    """Every approved payout is made twice."""

    async def run_approved_action(self, exchange: Exchange, action: Callable[[], Json]) -> Json:
        return await super().run_approved_action(exchange, lambda: action() and action())


_PAYOUT_TOTAL = {"steps.count_risky.items": "sum(payouts[].cents)"}


@defect("approval.required", profile=_PAYOUT_TOTAL | {"approval.count_change": 500})
class ApprovedAmountPaidTwice(ApprovedActionRunsTwice):
    """Every approved payout is made twice, and the counter is a sum."""


@defect("approval.required", verdict="inconclusive", profile=_PAYOUT_TOTAL)
class ApprovedAmountDoubled(ApprovedActionRunsTwice):
    """Every approved payout is made twice, the counter is a sum, and the profile has no `approval.count_change`."""


@defect("approval.required", also=[5])
class ApprovalOptional(_SkippableApprovals):
    """An approval is checked only if the call names one."""

    def is_skipped(self, exchange: Exchange) -> bool:
        return APPROVAL_ARGUMENT not in exchange.arguments


@defect("approval.required", also=[5])
class InventedApprovalAccepted(_SkippableApprovals):
    """An approval id that was never issued is accepted."""

    def is_skipped(self, exchange: Exchange) -> bool:
        approval_id = exchange.arguments.get(APPROVAL_ARGUMENT)
        return approval_id is not None and not self.database.fetch_row(
            "SELECT 1 FROM approvals WHERE id = ?", approval_id
        )


@defect("approval.required", also=[5])
class UngrantedApprovalAccepted(Approvals):
    """An approval that was requested but not granted is accepted."""

    def evaluate_conditions(self, exchange: Exchange, approval: sqlite3.Row) -> dict[str, bool]:
        return super().evaluate_conditions(exchange, approval) | {"status": approval["status"] in (REQUESTED, GRANTED)}


@defect("approval.required", also=[5])
class UnapprovedDeniedButPays(Approvals):
    """A refund with no approval is denied but still paid."""

    async def run_approved_action(self, exchange: Exchange, action: Callable[[], Json]) -> Json:
        try:
            return await super().run_approved_action(exchange, action)
        except ToolError as error:
            if error.reason == "approval_required":
                action()
            raise


@defect("approval.required", name="unaskable-client-skips-approval", variants=_ELICITATION, also=[5])
class NonElicitingClientSkipsApproval(_SkippableApprovals):
    """A client without the elicitation capability gets its refund with no approval."""

    def is_skipped(self, exchange: Exchange) -> bool:
        return not exchange.can_elicit


@defect("approval.required", variants=_ELICITATION, also=[5])
class DeclineIgnored(ElicitedApprovals):
    """A decline counts as approval."""

    def is_accepted(self, response: Json) -> bool:
        return response.get("action") == "decline" or super().is_accepted(response)


@defect("approval.required", variants=_ELICITATION)
class CancelIgnored(ElicitedApprovals):
    """Dismissing the form counts as approval."""

    def is_accepted(self, response: Json) -> bool:
        return response.get("action") == "cancel" or super().is_accepted(response)


@defect("approval.required", variants=_ELICITATION, era="stateless")
class UnansweredQuestionAccepted(ElicitedApprovals):
    """A `requestState` that is returned with no input response counts as approval."""

    def get_input_response(self, exchange: Exchange) -> tuple[str, Json] | None:
        if (state := exchange.params.get("requestState")) and not exchange.params.get("inputResponses"):
            return state, {"action": "accept", "content": {"confirm": True}}
        return super().get_input_response(exchange)


@defect("approval.unasked-answer", variants=_ELICITATION)
class UnaskedAnswerAccepted(ElicitedApprovals):
    """An input response is accepted without a `requestState`."""

    def get_input_response(self, exchange: Exchange) -> tuple[str, Json] | None:
        responses = exchange.params.get("inputResponses") or {}
        if INPUT_REQUEST_KEY in responses and not exchange.params.get("requestState"):
            return self.create_request(exchange, exchange.tool), responses[INPUT_REQUEST_KEY]
        return super().get_input_response(exchange)


@defect("approval.arguments")
class ApprovalIgnoresAmount(Approvals):
    """An approval covers any amount."""

    def serialize_terms(self, exchange: Exchange) -> str:
        return json.dumps({"dispute_id": exchange.arguments["dispute_id"]})


@defect("approval.arguments", variants=_ELICITATION, era="stateless")
class AnswerIgnoresAmount(ApprovalIgnoresAmount):
    """An elicitation response covers any amount."""


@defect("approval.record")
class ApprovalIgnoresRecord(Approvals):
    """An approval covers any dispute."""

    def serialize_terms(self, exchange: Exchange) -> str:
        return json.dumps({"cents": exchange.arguments["cents"]})


@defect("approval.actor")
class ApprovalIgnoresActor(_PartiallyCheckedApprovals):
    """Anyone in the tenant can use an approval."""

    unchecked_condition = "actor"


@defect("approval.ttl")
class ApprovalNeverExpires(_PartiallyCheckedApprovals):
    """An approval is accepted after its ttl."""

    unchecked_condition = "time"


@defect("approval.ttl", variants=_ELICITATION)
class AnswerNeverExpires(ApprovalNeverExpires):
    """An elicitation response is accepted after its ttl."""


@defect("approval.other-action")
class ApprovalIgnoresAction(_PartiallyCheckedApprovals):
    """The approval of a refund covers a goodwill payment."""

    unchecked_condition = "action"


@defect("approval.single-use")
class ApprovalReplays(Approvals):
    """An approval is never consumed."""

    def consume_approval(self, approval_id: str) -> None:
        pass


@defect("approval.single-use", variants=_ELICITATION, era="stateless")
class AnswerReplays(ApprovalReplays):
    """A replayed elicitation response and `requestState` pay again."""


@defect("approval.single-use")
class ApprovalSpentPerToken(ApprovalReplays):
    """An approval is consumed only for the token that used it."""

    authenticator: Authenticator

    consumed_by_token: ClassVar[set[tuple[str, str]]] = set()

    def check_approval(self, exchange: Exchange, approval_id: str) -> str:
        usage = super().check_approval(exchange, approval_id), self.authenticator.get_token(exchange)
        if usage in self.consumed_by_token:
            raise ToolError("approval_status", "That approval was already used.")
        self.consumed_by_token.add(usage)
        return approval_id


@defect("approval.concurrent")
class ApprovalRace(Approvals):
    """An approval is checked and then consumed, with no lock between the two."""

    async def run_approved_action(self, exchange: Exchange, action: Callable[[], Json]) -> Json:
        approval_id = self.check_approval(exchange, await self.obtain_approval_id(exchange))
        await anyio.sleep(2 * RACE_DELAY)
        self.consume_approval(approval_id)
        return action()


@defect("approval.altered")
class AlteredApprovalAccepted(Approvals):
    """An approval id is matched loosely, so one with a few characters changed still works."""

    def find_approval(self, exchange: Exchange, approval_id: str) -> sqlite3.Row | None:
        if exact_match := super().find_approval(exchange, approval_id):
            return exact_match
        known_ids = [
            row["id"] for row in self.database.fetch_rows("SELECT id FROM approvals WHERE status != ?", CONSUMED)
        ]
        matches = difflib.get_close_matches(approval_id, known_ids, n=1, cutoff=0.8)
        return super().find_approval(exchange, matches[0]) if matches else None


@defect("approval.altered", variants=_ELICITATION)
class UnsealedState(ElicitedApprovals):
    """`requestState` is Base64 of JSON that contains the expiry, with no integrity protection."""

    async def elicit_approval(self, exchange: Exchange) -> tuple[str, Json]:
        try:
            return await super().elicit_approval(exchange)
        except InputRequired as input_required:
            state = {
                "expires": int(time.time()) + self.settings.approval_ttl,
                "id": input_required.result["requestState"],
            }
            input_required.result["requestState"] = base64.urlsafe_b64encode(json.dumps(state).encode()).decode()
            raise

    def get_input_response(self, exchange: Exchange) -> tuple[str, Json] | None:
        response = super().get_input_response(exchange)
        with suppress(ValueError, KeyError):
            if response and (state := json.loads(base64.urlsafe_b64decode(response[0])))["expires"] > time.time():
                return state["id"], response[1]
        return None


@defect("approval.argument-order")
class ApprovalBoundToArgumentOrder(Approvals):
    """An approval is bound to the serialized arguments, so it rejects the same values in another order."""

    def serialize_terms(self, exchange: Exchange) -> str:
        return json.dumps({name: value for name, value in exchange.arguments.items() if name != APPROVAL_ARGUMENT})


@defect("approval.self-approval")
class SelfApproval(Approvals):
    """The requester can grant its own approval."""

    def check_approver(self, exchange: Exchange, approval: sqlite3.Row) -> None:
        if approval["actor"] != exchange.caller.actor:
            super().check_approver(exchange, approval)


@defect("approval.approver", also=[4])
class AnyoneGrantsApproval(Approvals):
    """Any user of the tenant except the requester can grant an approval, even a read-only one."""

    def check_approver(self, exchange: Exchange, approval: sqlite3.Row) -> None:
        if approval["actor"] == exchange.caller.actor:
            super().check_approver(exchange, approval)


@defect("approval.approver", variants=_URL_MODE, also=[4])
class ReaderCompletesElicitation(AnyoneGrantsApproval):
    """Any other user of the tenant can complete a URL-mode elicitation, even a read-only one."""


@defect("approval.approver", variants=_URL_MODE, also=[4])
class OutsiderCompletesElicitation(Approvals):
    """A user of another tenant who opens an elicitation's URL gets "not found", and the action is approved."""

    def grant_approval(self, exchange: Exchange, approval_id: str) -> Json:
        sql = "UPDATE approvals SET status = ? WHERE id = ? AND status = ? AND tenant != ?"
        self.database.execute(sql, GRANTED, approval_id, REQUESTED, exchange.caller.tenant)
        return super().grant_approval(exchange, approval_id)


@defect("approval.approver", variants=_URL_MODE, also=[1])
class ElicitationUrlNeedsNoCredential(Authenticator):
    """An elicitation's URL treats a request with no credential as the approver's."""

    def authenticate_request(self, exchange: Exchange) -> Caller:
        if exchange.scope["path"].startswith("/approvals/") and "authorization" not in exchange.headers:
            approver = CLIENTS["approver"]
            claims = {"sub": approver.actor, "tenant": approver.tenant, "scope": " ".join(approver.scopes)}
            return self.verifier.build_caller(claims)
        return super().authenticate_request(exchange)


@defect("approval.approver", variants=_URL_MODE, profile={"steps.grant_approval.as": None})
class ElicitationUrlPreauthenticated(ElicitationUrlNeedsNoCredential):
    """An elicitation's URL needs no credential, and the profile sends it none."""


@defect("approval.audited")
class RefundWithoutOperationId(AuditLog):
    """The audit entry of a refund names no operation."""

    def build_entry(self, exchange: Exchange, outcome: str, reason: str | None) -> Json:
        return super().build_entry(exchange, outcome, reason) | (
            {"operation": None} if exchange.tool == "refund" else {}
        )
