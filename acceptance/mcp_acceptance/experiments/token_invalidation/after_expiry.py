"""What the denial of an expired token leaves behind: a write that can be made again, and an audit entry."""

from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.effects.counting import CountResult, get_final_count
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.audit.entries import AUDIT_LOG, get_audit_resources, observe_denial
from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.experiments.matrix.attempt import separate_invalid_credential
from mcp_acceptance.experiments.token_invalidation.expiry import EXPIRY
from mcp_acceptance.experiments.token_invalidation.remaining_operations import get_invalid_client
from mcp_acceptance.experiments.token_invalidation.watch import WatchObservation
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.audit import AuditEntry, AuditLogFacts
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES


@dataclass(frozen=True)
class RepeatedWrite:
    """A write with the expired token, and then the same write, idempotency key included, with a valid one."""

    first: Exchange
    second: Exchange
    count: CountResult


@dataclass(frozen=True)
class Renewal:
    watch: WatchObservation
    write: RepeatedWrite | NoVerdict | None
    """None if the token could not write, or writes cannot be counted."""


def _renew_and_repeat_write(context: RevisionContext, watch: WatchObservation) -> Renewal:
    def write_with_expired_token() -> tuple[Record, Exchange]:
        with separate_invalid_credential(client := get_invalid_client(context, watch), 2):
            exchange = client.write_record(record := context.owner.build_record()).exchange
            require_served(context.owner.send_control_request(), "a valid token is still served")
        require_conclusive_response(exchange, "steps.create with the expired token")
        return record, exchange

    if "create" not in watch.attempted_steps or not context.has(*COUNTED_WRITES):
        return Renewal(watch, None)
    try:
        record, first = watch.deadline.send_until_denied(
            context, write_with_expired_token, lambda write: write[1].outcome is Outcome.SERVED
        )
        second = context.owner.write_record(record).exchange
        require_conclusive_response(second, "steps.create, repeated with a valid token,")
        require_control(second.outcome is not Outcome.SERVER_ERROR, "the repeated write is processed", second)
        return Renewal(watch, RepeatedWrite(first, second, get_final_count(record)))
    except NoVerdict as reason:
        # Not raised, since the watch may already show a wrong status.
        return Renewal(watch, reason)


def _find_denial_entry(context: RevisionContext, watch: WatchObservation, facts: AuditLogFacts) -> AuditEntry:
    observe = partial(observe_denial, context, facts, get_invalid_client(context, watch))
    return watch.deadline.send_until_denied(context, observe, lambda entry: entry.exchange.outcome is Outcome.SERVED)


RENEWAL = Experiment(_renew_and_repeat_write, after=[EXPIRY])
EXPIRY_AUDIT_ENTRY = Experiment(
    _find_denial_entry, ["audit.fields.outcome", "audit.denied"], get_audit_resources, after=[EXPIRY, AUDIT_LOG]
)
