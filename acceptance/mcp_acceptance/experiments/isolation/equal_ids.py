"""Overlapping calls of two tenants with the same JSON-RPC id."""

from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.profile.requirements import RECORD
from mcp_acceptance.protocol.session import generate_rpc_id
from mcp_acceptance.transport.concurrency import run_concurrently

_ROUNDS = 3


@dataclass(frozen=True)
class OverlappingCall:
    exchange: Exchange
    shows_own_data: bool
    shows_foreign_data: bool


@experiment(requires=["identities.outsider", "steps.get", RECORD])
def EQUAL_ID_CALLS(context: RevisionContext) -> tuple[OverlappingCall, ...]:
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    records = [client.get_readable_record("get") for client in (owner, outsider)]
    calls = list[OverlappingCall]()
    for _ in range(_ROUNDS):
        options = StepOptions(rpc_id=generate_rpc_id(), expects_denial=True)
        with context.reserve_calls(2):
            responses = run_concurrently(partial(record.creator.run_step, "get", record, options) for record in records)
        calls += [
            OverlappingCall(response.exchange, response.shows(record), response.shows(foreign))
            for response, record, foreign in zip(responses, records, reversed(records), strict=True)
        ]
    return tuple(calls)
