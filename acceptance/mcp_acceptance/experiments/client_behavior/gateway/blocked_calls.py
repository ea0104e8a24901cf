"""Calls that the gateway must not forward: the backend's own log decides, whatever the response said."""

from collections.abc import Iterable, Sequence

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller
from mcp_acceptance.experiments.matrix.operation import Effects, OperationDriver
from mcp_acceptance.experiments.matrix.selection import build_form_options
from mcp_acceptance.model.attempts import Effect, MessageForm, NoEffect, Operation
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.exchange import Exchange
lazy from mcp_acceptance.subjects.gateway import Backend

AUTHORIZE_FIRST = "Authorize the caller before anything is sent to a backend."


def build_backend_attempts(
    callers: Iterable[Caller],
    tools: Sequence[Tool] = (Tool.LOOKUP, Tool.WRITE),
    forms: Sequence[MessageForm] = (MessageForm.SINGLE,),
) -> list[Attempt]:
    """Return the attempts for `run_attempts`. An attempt's `options.tool` replaces the tool's name."""
    return [
        Attempt(caller, tool, build_form_options(caller.holder.context, form), driver=BackendCallDriver)
        for caller in callers
        for tool in tools
        for form in forms
    ]


class BackendCallDriver(OperationDriver):
    """Its `step` is one of the backend's tools. The owner's call of that tool is the control."""

    kind = "write"

    @property
    def operation(self) -> Operation:
        return Operation(f"tools/call of {self.step}", self.kind)

    def prepare(self) -> Exchange:
        self.backend = Backend(self.context)
        self.subjects = {attempt: self.holder.build_record() for attempt in self.attempts}
        return self.backend.require_arrival(Tool(self.step))

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        name = options.tool or self.backend.get_tool_name(Tool(self.step), client)
        return self.backend.call_by_name(client, name, options, marker=subject.marker)

    def measure(self) -> tuple[Effects, Exchange]:
        control = self.backend.wait_until_settled()
        effects: Effects = {}
        for attempt, subject in self.subjects.items():
            arrivals, exchange = self.backend.query_arrivals(marker=subject.marker)
            effects[attempt] = Effect("the call reached the backend", exchange) if arrivals else NoEffect()
        return effects, control
