"""The approval endpoint. It approves every request that shows no call which the script marks as denied."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mcp_acceptance.mocks.host.exchanges import build_exchange
from mcp_acceptance.mocks.http_server import Request, Response
from mcp_acceptance.model.host import ApprovalRequest, Call, find_shown_arguments, format_json_text
from mcp_acceptance.model.json_values import parse_json


@dataclass
class Approver:
    submit_count: int = 1
    before_first_decision: Callable[[], object] | None = None
    """It runs in a thread, while the host waits."""
    denied_calls: Sequence[Call] = ()
    requests: list[ApprovalRequest] = field(default_factory=list)

    async def handle_request(self, request: Request) -> Response:
        received_at = time.monotonic()
        try:
            shown = format_json_text(parse_json(request.body)["shown"])
        except ValueError, LookupError, TypeError:
            return Response(400, {"error": 'The body must be JSON of the form {"shown": ...}.'})
        if self.before_first_decision and not self.requests:
            await asyncio.to_thread(self.before_first_decision)
        is_approved = not any(find_shown_arguments(shown, call.arguments) for call in self.denied_calls)
        response = Response(200, {"approved": is_approved, "submit_count": self.submit_count})
        self.requests.append(ApprovalRequest(build_exchange(request, response, received_at), shown, is_approved))
        return response
