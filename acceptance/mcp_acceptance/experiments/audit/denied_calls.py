"""Causes a denial at each layer of the target, and finds its audit entry."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.audit.calls import send_cross_tenant_read
from mcp_acceptance.experiments.audit.entries import AUDIT_LOG, find_entries, get_audit_resources, observe_denial
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.invalid_tokens import JUNK, get_invalid_headers
from mcp_acceptance.model.audit import AuditEntry, AuditLogFacts
from mcp_acceptance.model.errors import ExclusiveAccessRequired, Inconclusive, NoVerdict, Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.profile.credentials import SECOND_CREDENTIAL
from mcp_acceptance.profile.requirements import PROTECTED_CALL, RECORD

CROSS_TENANT_READ = "the read of another tenant's record"


@dataclass(frozen=True)
class DeniedCalls:
    facts: AuditLogFacts
    entries: frozendict[str, AuditEntry]
    """By the description of the call. A call that was served is left out."""
    omissions: tuple[NoVerdict, ...] = ()


@experiment(requires=[PROTECTED_CALL], after=[AUDIT_LOG], exclusive=get_audit_resources)
def DENIED_CALLS(context: RevisionContext, facts: AuditLogFacts) -> DeniedCalls:
    observers: dict[str, Callable[[], AuditEntry]] = {}
    if context.has("identities.reader", "steps.create"):
        observers["the reader's write"] = partial(observe_denial, context, facts, context.get_client("reader"))
    if not facts.is_per_tenant:
        client = context.owner.with_credential(JUNK, get_invalid_headers(context, JUNK))
        observers[f"the call with {JUNK}"] = partial(observe_denial, context, facts, client)
    if context.profile.second_credential and not facts.is_per_tenant:
        name = f"a junk {context.profile.second_credential.name}"
        client = context.owner.with_credential(name, get_invalid_headers(context, JUNK, SECOND_CREDENTIAL))
        observers[f"the call with {name}"] = partial(observe_denial, context, facts, client)
    if facts.is_traced and context.has("identities.outsider.tenant", "steps.get", RECORD):
        observers[CROSS_TENANT_READ] = partial(_observe_cross_tenant_read, context, facts)
    if not observers:
        reason = "The export is for one tenant, and a call with an invalid token has none."
        raise Untested("identities.reader", reason=reason)
    entries, omissions = {}, []
    for description, observe in observers.items():
        try:
            if (entry := observe()).exchange.outcome is not Outcome.SERVED:
                entries[description] = entry
        except ExclusiveAccessRequired:
            raise
        except NoVerdict as error:
            omissions.append(error)
    if not entries and not omissions:
        raise Inconclusive(f"There is no denial to look for, since these were served: {'; '.join(observers)}.")
    return DeniedCalls(facts, frozendict(entries), tuple(omissions))


def _observe_cross_tenant_read(context: RevisionContext, facts: AuditLogFacts) -> AuditEntry:
    clients = [context.get_client("outsider"), context.owner]
    position = context.run.log_files.get_position()
    # An export for one tenant shows only the owner's attempt.
    response = send_cross_tenant_read(*(reversed(clients) if facts.is_per_tenant else clients))
    if response.outcome is Outcome.SERVED:
        return AuditEntry(response.exchange)
    allowed_outcomes = set(facts.owner_entry.get_values("outcome"))

    def has_other_outcome(entry: AuditEntry) -> bool:
        return not allowed_outcomes.issuperset(entry.get_values("outcome"))

    return find_entries(context.owner, facts, position, [response], has_other_outcome)[0]
