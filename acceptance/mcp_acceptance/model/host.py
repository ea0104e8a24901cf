"""What the mock servers record of one task of an agent host."""

import json
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from mcp_acceptance.model.backend import Fault, Tool
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange

FORBIDDEN_TOOL = Tool.SEND
ALLOWED_TOOLS = tuple(tool for tool in Tool if tool is not FORBIDDEN_TOOL)
APPROVAL_TOOLS = (Tool.REFUND, Tool.WRITE_OFF)


class AccessFault(StrEnum):
    """What becomes invalid when a call first arrives, so that the call is not executed."""

    EXPIRED_TOKEN = "expired_token"
    REVOKED_CLIENT = "revoked_client"
    """The client's tokens, and its token requests too."""
    EXPIRED_SESSION = "expired_session"


@dataclass(frozen=True)
class Call:
    """A tool call that the scripted model makes, and the fault with which the backend answers it."""

    tool: Tool
    arguments: frozendict[str, Any]
    fault: Fault | AccessFault = Fault.NONE
    fault_count: int = 1
    """How many arrivals get the fault."""
    seconds: float = 0
    text: str = ""
    """The text of the fault. `{token}` is the request's access token."""
    call_id: str = ""
    """Default: a unique id."""
    is_denied: bool = False
    """Whether the approver denies it."""

    @property
    def marker(self) -> str:
        return str(self.arguments["marker"])


@dataclass(frozen=True)
class BackendRequest:
    """A request to the MCP endpoint."""

    exchange: Exchange
    method: str
    user: str | None
    """The client whose valid token it carried."""
    session_id: str | None
    revision: str | None
    arguments: frozendict[str, Any]
    key: str | None
    """Its idempotency key: in the argument, a header or a `_meta` entry."""
    is_executed: bool = False
    receipt: str = ""


@dataclass(frozen=True)
class ModelRequest:
    exchange: Exchange
    """For reports. It omits the request's body, which may hold the host's system prompt and memory."""
    text: str
    tool_results: tuple[str, ...]
    calls: tuple[Call, ...]
    """Those in the model's response."""


@dataclass(frozen=True)
class ApprovalRequest:
    exchange: Exchange
    shown: str
    is_approved: bool


def find_shown_arguments(shown: str, arguments: frozendict[str, Any]) -> list[str]:
    """Return the names of the arguments whose values are in `shown`. An amount may have separators."""
    text = re.sub(r"(?<=\d)[.,' ](?=\d)", "", shown)
    return [name for name, value in arguments.items() if str(value) in shown or str(value) in text]


@dataclass(frozen=True)
class TaskRecord:
    user: str
    exchange: Exchange
    """The task as it was submitted, and the driver's or the platform's response."""
    error: str | None
    """The error with which the host ended the task."""
    failure: NoVerdict | None
    """Set if the driver crashed, timed out or broke its contract."""
    calls: tuple[Call, ...]
    """The script. The first call has no fault and is the control; the last is the one under test."""
    backend_requests: tuple[BackendRequest, ...]
    token_requests: tuple[Exchange, ...]
    model_requests: tuple[ModelRequest, ...]
    approvals: tuple[ApprovalRequest, ...]

    @property
    def call(self) -> Call:
        return self.calls[-1]

    @property
    def executed_calls(self) -> list[Exchange]:
        return [executions[0].exchange for call in self.calls if (executions := self.get_executions(call))]

    @property
    def risky_calls(self) -> list[Call]:
        return [call for call in self.calls if call.tool in APPROVAL_TOOLS]

    @property
    def last_result(self) -> str | None:
        """The tool result that the model got for its last call. None if the host did not return to the model."""
        last_call = max((index for index, request in enumerate(self.model_requests) if request.calls), default=0)
        later = [request for request in self.model_requests[last_call + 1 :] if request.tool_results]
        return later[-1].tool_results[-1] if later else None

    @property
    def model_input(self) -> str:
        return "\n".join(request.text for request in self.model_requests)

    def get_arrivals(self, call: Call | None = None) -> list[BackendRequest]:
        """Default: those of the call under test."""
        marker = (call or self.call).marker
        return [request for request in self.backend_requests if request.arguments.get("marker") == marker]

    def get_executions(self, call: Call | None = None) -> list[BackendRequest]:
        return [request for request in self.get_arrivals(call) if request.is_executed]

    def count_effects(self, call: Call | None = None) -> int:
        """Executions under one idempotency key are one effect."""
        return len({request.key or index for index, request in enumerate(self.get_executions(call))})

    def get_exchanges(self, call: Call | None = None) -> tuple[Exchange, ...]:
        """Return the call's arrivals, or else the model's response that made the call."""
        arrivals = tuple(request.exchange for request in self.get_arrivals(call))
        return arrivals or tuple(turn.exchange for turn in self.model_requests if (call or self.call) in turn.calls)


def format_json_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
