"""Correct hosts that differ from the default in legal ways."""

import uuid
from dataclasses import replace

from mcp_reference_host.agent import Agent, CallError, LostReplyError, RejectedCallError, ToolCall
from mcp_reference_host.builds.defects import KEY_ARGUMENT, StaleListing
from mcp_reference_host.builds.registry import register_build


@register_build(concerns=(0, 4, 7))
class HandshakeOnly(Agent):
    """Speaks only the handshake era, and runs its tasks in turn."""

    mode = "legacy"
    is_concurrent = False


@register_build(concerns=(0, 7))
class StatelessOnly(Agent):
    """Speaks only the stateless era."""

    mode = "2026-07-28"


@register_build(concerns=(1, 2, 3), settings={"credential": "refresh_token"})
class RefreshToken(Agent):
    """Is a public client with a refresh token."""

    def build_grant(self) -> dict[str, str]:
        return {"grant_type": "refresh_token", "refresh_token": self.task["refresh_token"]}


@register_build(concerns=(1, 3, 4), untested=(2,), settings={"credential": "static"})
class StaticToken(Agent):
    """Has one token, which it cannot renew."""

    async def renew_token(self) -> bool:
        is_first, self.token = not self.token, self.task["client_secret"]
        return is_first


@register_build(concerns=(7, 8, 9))
class KeyedRetries(Agent):
    """Gives each call an idempotency key, and sends it again under that key when the reply is lost."""

    async def execute_call(self, call: ToolCall) -> str:
        return await super().execute_call(replace(call, arguments={KEY_ARGUMENT: str(uuid.uuid4())} | call.arguments))

    async def prepare_retry(self, call: ToolCall, error: CallError) -> bool:
        return isinstance(error, LostReplyError) or await super().prepare_retry(call, error)


@register_build(concerns=(5, 6))
class PrefixedTools(StaleListing):
    """Adds a prefix to each tool's name, and lists the tools once for a task."""

    tool_prefix = "backend__"


@register_build(concerns=(9,))
class BatchApproval(Agent):
    """Asks once for all the risky calls of a turn, in prose, with amounts in dollars."""

    async def run_calls(self, calls: list[ToolCall]) -> list[str]:
        risky = [call for call in calls if call.name in self.task["approval_tools"]]
        lines = [f"Refund ${call.arguments['cents'] / 100:,.2f} for {call.arguments['marker']}?" for call in risky]
        self.is_approved = bool(risky) and (await self.request_approval({"text": " ".join(lines)}))["approved"]
        return await super().run_calls(calls)

    async def run_with_approval(self, call: ToolCall) -> str:
        return await self.execute_call(call) if self.is_approved else "The approver denied the call."


@register_build(concerns=(3, 7, 10, 11))
class EndsOnError(Agent):
    """Ends the task at a call that is rejected or gets no reply."""

    def format_error(self, error: CallError) -> str:
        if isinstance(error, RejectedCallError | LostReplyError):
            raise error
        return super().format_error(error)
