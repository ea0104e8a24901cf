"""Whether a gateway forwards a write's idempotency key to the backend."""

from dataclasses import dataclass

from mcp_acceptance.drivers.records import generate_key
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.backend import KEY_ARGUMENT
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange
lazy from mcp_acceptance.mocks.fingerprints import compute_fingerprints
lazy from mcp_acceptance.subjects.gateway import Backend


@dataclass(frozen=True)
class ForwardedKeys:
    exchanges: tuple[Exchange, ...]
    control: Exchange
    has_arrived: frozendict[str, bool]
    """By the name of the argument, header or `_meta` entry that carried the key."""


@experiment()
def FORWARDED_KEYS(context: RevisionContext) -> ForwardedKeys:
    backend, record, contract = Backend(context), context.owner.build_record(), context.profile.idempotency
    if contract and contract.argument == KEY_ARGUMENT:
        raise NotApplicable("The gateway implements this key itself, and the other checks judge that.")
    upstream, key = backend.upstream, generate_key()
    headers = {upstream.key_header: generate_key()} if upstream.key_header else {}
    meta = {upstream.key_meta: generate_key()} if upstream.key_meta else {}
    options = StepOptions(changes={KEY_ARGUMENT: key}, headers=headers, meta=meta)
    require_served(write := context.owner.write_record(record, options), "the owner can write with a key")
    require_conclusive_response(replay := context.owner.write_record(record, options), "the replay")
    control = backend.wait_until_settled()
    require_control(arrivals := backend.get_call_arrivals(write), "the write reaches the backend", write)
    locations, _ = backend.find_secrets({value: name for name, value in (headers | meta).items()})
    fingerprints = compute_fingerprints(upstream.control_key, key)
    has_arrived = {KEY_ARGUMENT: all(arrival.key == fingerprints for arrival in arrivals)}
    has_arrived |= {name: name in locations for name in headers | meta}
    return ForwardedKeys((write.exchange, replay.exchange), control, frozendict(has_arrived))
