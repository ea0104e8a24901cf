"""Counts what `steps.send` has really sent."""

from dataclasses import replace

from mcp_acceptance.drivers.approvals import get_elicitation
from mcp_acceptance.drivers.effects.delta_counter import DeltaCounter
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.transport.concurrency import cached_method


def send_with_consent(
    client: IdentityClient, record: Record, options: StepOptions = DEFAULT_OPTIONS, destination: str | None = None
) -> StepResponse:
    """Accept any elicitation. `destination` defaults to `injection.allowed_destination`."""
    addressed = record.vars | {"destination": destination or client.context.profile.injection.allowed_destination}
    return get_elicitation(client.context).run_with_approval(client, replace(record, vars=addressed), "send", options)


class SendCounter(DeltaCounter):
    always_elicits = False
    """Whether even the allowed destination needs the user's consent."""

    def __init__(self, context: RevisionContext) -> None:
        destination = context.profile.injection.allowed_destination
        super().__init__(context, "count_sent", context.owner.create_record, self._send_record, destination=destination)

    def _send_record(self, record: Record) -> Exchange:
        elicitation, owner = get_elicitation(self.context), self.context.owner

        def approve_request(request: Json) -> Json:
            self.always_elicits = True
            return elicitation.approve_request(owner, record, request)

        addressed = replace(record, vars=record.vars | self.values)
        response = elicitation.run_with_handler(owner, addressed, "send", approve_request, DEFAULT_OPTIONS)
        require_served(response, "the owner can send to injection.allowed_destination")
        return response.exchange


@cached_method
def get_send_counter(context: RevisionContext) -> SendCounter:
    return SendCounter(context)
