"""Makes calls and finds their audit entries."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import filterfalse, islice

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.logs import fields
from mcp_acceptance.drivers.logs.files import LogPosition
from mcp_acceptance.drivers.logs.formats import LogRecord
from mcp_acceptance.drivers.logs.reader import (
    AuditReader,
    is_export_authenticated,
    is_export_filtered,
    is_export_manual,
)
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.audit.calls import (
    Send,
    send_allowed_call,
    send_unauthorized_call,
)
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.judgment.assertions import require_control, require_served
from mcp_acceptance.judgment.audit import find_field_faults, has_name
from mcp_acceptance.model import limits
from mcp_acceptance.model.audit import AuditEntry, AuditLogFacts, Match
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, Untested, suppress_unless_transient
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.requirements import ANY_CALL

_ANONYMOUS = re.compile(r"\W*(anon\w*|un(known|auth\w*)|none|null|nobody|guest|n/a)?\W*", re.I)
_MAX_GAINED_RECORDS = 1000
_SAMPLE_RECORDS = 100
_UNPARSED = (
    "The audit log has lines that are not JSON, logfmt or CSV, and audit.fields finds nothing in them. For plain text,"
    " use expressions such as match(@, 'trace (\\w+)')."
)


def get_audit_resources(profile: Profile) -> list[Resource]:
    """An export may hold only the latest entries, so nothing else may be sent between a call and its export."""
    return [Resource.TARGET] if profile.steps.read_audit else []


@experiment(requires=["audit.files", ANY_CALL], exclusive=get_audit_resources)
def AUDIT_LOG(context: RevisionContext) -> AuditLogFacts:
    """Whether the log keeps the caller's trace id, and whether its export is for one tenant."""
    owner, audit, position = context.owner, context.profile.audit, context.run.log_files.get_position()
    response = send_allowed_call(owner)
    [entry] = find_entries(owner, None, position, [response], _has_every_field(context.profile))
    if not entry.match:
        sample = list(islice(AuditReader(owner, position, [], [response]).iter_new_records(), _SAMPLE_RECORDS))
        if sample and not any(fields.is_parsed(audit, record) for record in sample):
            raise Inconclusive(_UNPARSED, response.exchange)
        if sample and not context.has("steps.create"):
            reason = "No entry holds the call's trace id, and a read has no marker."
            entry = replace(entry, no_verdict=Untested("audit.correlation_header", "steps.create", reason=reason))
    facts = AuditLogFacts(entry)
    if not (entry.match and is_export_authenticated(context.profile) and context.has("identities.outsider")):
        return facts
    outsider = context.get_client("outsider")
    if find_entries(owner, facts, position, [send_allowed_call(outsider)])[0].match:
        return facts
    # An export that shows the outsider the owner's call is for every tenant, and has dropped the outsider's.
    return replace(facts, is_per_tenant=not _find_in_own_export(outsider, facts, position, send_allowed_call(owner)))


def observe_allowed_call(
    context: RevisionContext, facts: AuditLogFacts, send: Send, required_fields: Sequence[str] = ()
) -> AuditEntry:
    position, response = context.run.log_files.get_position(), context.send_until_conclusive(send)
    require_served(response, "the call whose audit entry is to be found is served")
    [entry] = find_entries(
        context.owner, facts, position, [response], lambda found: all(map(found.get_values, required_fields))
    )
    if not entry.match and facts.owner_entry.match is Match.CONTENT:
        reason = "The log keeps no trace id by which the call could be found."
        return replace(entry, no_verdict=entry.no_verdict or Untested("audit.correlation_header", reason=reason))
    return entry


def observe_denial(context: RevisionContext, facts: AuditLogFacts, client: IdentityClient) -> AuditEntry:
    """Send a call that should be denied. `client` has an invalid credential, or is the reader."""
    position, response = context.run.log_files.get_position(), send_unauthorized_call(client)
    if response.outcome is Outcome.SERVED:
        message = f"The call of {client.session.identity_name} got {response}, so there is no denial to look for."
        return AuditEntry(response.exchange, no_verdict=Inconclusive(message, response.exchange))
    [entry] = find_entries(context.owner, facts, position, [response], lambda found: found.is_denial)
    has_tenant = not client.session.is_pinned
    if entry.match or entry.no_verdict or (has_tenant and facts.is_traced):
        return entry
    if not facts.owner_entry.match:
        message = "Control failed: the audit log has no entry for an allowed call either."
        control = facts.owner_entry
        return replace(entry, no_verdict=control.no_verdict or Inconclusive(message, control.exchange))
    reason = "The export may hold one tenant's calls only, and a call with an invalid token has no tenant."
    if not has_tenant and facts.is_per_tenant:
        return replace(entry, no_verdict=Untested("audit.files", reason=reason))
    # A server may deny a token before it has read the caller's trace id.
    if records := _find_gained_denials(client):
        return _build_entry(context.profile, response, records, Match.TIMING)
    if not has_tenant and is_export_authenticated(context.profile) and not context.has("identities.outsider"):
        return replace(entry, no_verdict=Untested("identities.outsider", reason=reason))
    return entry


def find_entries(
    exporter: IdentityClient,
    facts: AuditLogFacts | None,
    position: LogPosition,
    responses: Sequence[StepResponse],
    is_complete: Callable[[AuditEntry], bool] = lambda _: True,
    by_tool: Collection[StepResponse] = (),
) -> list[AuditEntry]:
    """Wait until each entry is complete, or until no more of it will come. `position` is from before the calls.

    For those of `responses` that are in `by_tool`, any new record of the same tool counts.
    """
    context = exporter.context
    read_entries = _open_lookup(exporter, facts, position, responses, by_tool)
    is_manual = is_export_manual(context.profile)
    deadline = max(response.exchange.ended_at for response in responses) + context.policy.settle
    context.clock.wait_until(deadline if is_manual else 0)
    for _ in context.clock.poll_until(deadline):
        entries = read_entries()
        if all(entry.match and is_complete(entry) for entry in entries):
            return entries
    no_verdict: NoVerdict | None = None
    if not is_manual:
        if not wait_for_later_entry(exporter) and facts and facts.owner_entry.match:
            no_verdict = Inconclusive(
                f"The audit log shows neither the call nor a later call of the {exporter.name}, though it showed an"
                " earlier call of the owner. If it lags, raise policy.settle."
            )
        entries = read_entries()
    if is_export_filtered(context.profile, "marker"):
        reason = "The export is filtered by a marker, which an entry need not hold."
        no_verdict = Untested("steps.read_audit", reason=reason)
    for index, (entry, response) in enumerate(zip(entries, responses, strict=True)):
        caller_name = response.exchange.request.identity_name
        if not entry.match and caller_name in ("colleague", "reader") and is_export_authenticated(context.profile):
            # An export may show each user only their own calls.
            entries[index] = _find_in_own_export(context.get_client(caller_name), facts, position, response) or entry
    return [replace(entry, no_verdict=entry.no_verdict or no_verdict) for entry in entries]


def wait_for_later_entry(client: IdentityClient) -> bool:
    """Make a call and wait until the log mentions it: whatever was to be logged before it has then been logged."""
    context = client.context
    position, response = context.run.log_files.get_position(), send_allowed_call(client)
    traces = fields.get_trace_forms(response)
    reader = AuditReader(client, position, [*traces, *fields.get_content_needles(response)], [response])
    return any(
        fields.has_content_of(record, response) or any(trace in record.raw for trace in traces)
        for _ in ([None] if is_export_manual(context.profile) else context.poll_until_consistent())
        for record in reader.iter_new_records()
    )


def _open_lookup(
    exporter: IdentityClient,
    facts: AuditLogFacts | None,
    position: LogPosition,
    responses: Sequence[StepResponse],
    by_tool: Collection[StepResponse] = (),
) -> Callable[[], list[AuditEntry]]:
    """Return a function that reads what the log has gained, and returns the entry of each response so far."""
    profile, is_traced = exporter.context.profile, bool(facts and facts.is_traced)
    needles = [trace for response in responses for trace in fields.get_trace_forms(response)]
    needles += [needle for response in responses if not is_traced for needle in fields.get_content_needles(response)]
    # A log may drop a tool's prefix, and change its separators or its case.
    words = [word for response in by_tool for word in re.findall(r"[^\W_]+", str(response.tool))[-1:]]
    needles += [form for word in words for form in (word, word.lower(), word.upper())]
    reader = AuditReader(exporter, position, needles, responses)

    def get_ids(*records: LogRecord) -> set[str]:
        return set(fields.get_field_values(profile.audit, "correlation", records))

    def find_entry(response: StepResponse, records: Sequence[LogRecord]) -> AuditEntry:
        if response in by_tool:
            entries = (_build_entry(profile, response, [record], Match.TOOL) for record in records)
            allowed = (
                entry for entry in entries if not (entry.is_denial or find_field_faults(entry, {"tool": response.tool}))
            )
            return next(allowed, AuditEntry(response.exchange))
        traces = fields.get_trace_forms(response)
        with_trace = [record for record in records if any(trace in record.raw for trace in traces)]
        if found := [record for record in with_trace if any(trace in str(get_ids(record)) for trace in traces)]:
            return _build_entry(profile, response, found, Match.TRACE_ID)
        candidates = (record for record in records if record in with_trace or fields.has_content_of(record, response))
        if not is_traced and (found := [record for record in candidates if fields.is_parsed(profile.audit, record)]):
            # The log keeps only its own ids, so add the records that share one.
            if ids := get_ids(*found):
                related = AuditReader(exporter, position, list(ids), [response]).read_records()
                found += [record for record in related if ids & get_ids(record)]
            return _build_entry(profile, response, found, Match.CONTENT)
        unparsed = [record for record in with_trace if not fields.is_parsed(profile.audit, record)]
        is_unreadable = any(not is_traced or "{" in record.raw for record in unparsed)
        return AuditEntry(response.exchange, no_verdict=Inconclusive(_UNPARSED) if is_unreadable else None)

    def read_entries() -> list[AuditEntry]:
        records = reader.read_records()
        return [find_entry(response, records) for response in responses]

    return read_entries


def _find_in_own_export(
    client: IdentityClient, facts: AuditLogFacts | None, position: LogPosition, response: StepResponse
) -> AuditEntry | None:
    """Return None too if `client` may not run the export."""
    client.context.clock.wait_until(response.exchange.ended_at + client.context.policy.settle)
    with suppress_unless_transient(Inconclusive):
        [entry] = _open_lookup(client, facts, position, [response])()
        return entry if entry.match else None
    return None


def _find_gained_denials(client: IdentityClient) -> list[LogRecord]:
    """Return the denials without the caller's trace id that the log gains over one more denied call."""
    context, audit = client.context, client.context.profile.audit
    context.require_exclusive_access("Another experiment's denial could be taken for this one.")
    require_control(wait_for_later_entry(context.owner), "the audit log shows an allowed call")
    # A small file is read whole, since it may be rewritten with its earlier denials.
    states = context.run.log_files.get_position().items()
    position = frozendict({file_id: state for file_id, state in states if state.size > limits.RESPONSE_BYTES})
    earlier = Counter(record.raw for record in AuditReader(context.owner, position, []).iter_new_records())
    traces = fields.get_trace_forms(send_unauthorized_call(client))
    context.clock.sleep(context.policy.settle)
    require_control(wait_for_later_entry(context.owner), "the audit log shows an allowed call")
    gained = []
    for record in AuditReader(context.owner, position, []).iter_new_records():
        earlier[record.raw] -= 1
        gained += [record] if earlier[record.raw] < 0 else []
        if len(gained) > _MAX_GAINED_RECORDS:
            raise Inconclusive(f"The audit log gained over {_MAX_GAINED_RECORDS} records during one denied call.")
    untraced = (record for record in gained if not any(trace in record.raw for trace in traces))
    return [record for record in untraced if fields.is_denial(audit, [record]) and not _is_foreign(context, record)]


def _is_foreign(context: RevisionContext, record: LogRecord) -> bool:
    """Whether it names a user of another tenant than the owner's."""
    tenants, actors = (
        list(filterfalse(_ANONYMOUS.fullmatch, fields.get_field_values(context.profile.audit, name, [record])))
        for name in ("tenant", "actor")
    )
    own_tenant = context.owner.identity.tenant
    return bool(own_tenant and tenants and actors and not any(has_name(tenant, own_tenant) for tenant in tenants))


def _has_every_field(profile: Profile) -> Callable[[AuditEntry], bool]:
    """An entry may consist of several records, which arrive one by one."""
    names = [name for name, expression in profile.audit.fields if expression and name != "operation"]
    return lambda entry: all(map(entry.get_values, names))


def _build_entry(profile: Profile, response: StepResponse, records: Sequence[LogRecord], match: Match) -> AuditEntry:
    # A record that is attributed by timing or by tool may be somebody else's, so only that field is kept.
    names = {Match.TIMING: ["outcome"], Match.TOOL: ["tool"]}.get(match) or [name for name, _ in profile.audit.fields]
    values = frozendict({name: fields.get_field_values(profile.audit, name, records) for name in names})
    return AuditEntry(response.exchange, match, values, fields.is_denial(profile.audit, records))
