"""Tries every operation with credentials that are not valid for this target."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.credentials.credential_types import SECOND
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Experiment, Resource, experiment
from mcp_acceptance.experiments.invalid_tokens import (
    FORGED,
    JUNK,
    NO_TOKEN,
    WRONG_AUDIENCE,
    get_invalid_headers,
    get_usable_kinds,
    is_oauth_target,
)
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller, build_credential_caller
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import (
    ALL_FORMS,
    READS,
    WRITES,
    build_attempts,
    get_executed_forms,
    select_operations,
    select_resource_reads,
)
from mcp_acceptance.experiments.token_validity import require_valid_elsewhere
from mcp_acceptance.judgment.denial import require_attempt_served
from mcp_acceptance.model.attempts import NO_SESSION, AttemptResult, MessageForm, Operation, Unverified
from mcp_acceptance.model.errors import NoVerdict, Transient
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.profile.requirements import PROTECTED_CALL
from mcp_acceptance.protocol.session import CredentialProvider

type Headers = Mapping[str, str] | CredentialProvider
type Results = tuple[AttemptResult, ...]


def get_primary_step(context: RevisionContext) -> str:
    return "read" if context.has("steps.read") else "get"


def build_credential_attempts(
    context: RevisionContext,
    name: str,
    headers: Headers,
    *,
    steps: Sequence[str] | None = None,
    forms: Sequence[MessageForm] | None = None,
    on_new_sessions: bool = True,
) -> list[Attempt]:
    """Cover `steps` (by default all) in the owner's session in each form, on new sessions, and with no session."""
    owner = context.owner
    steps = select_operations(context, (*READS, *WRITES)) if steps is None else steps
    in_session = build_credential_caller(owner, name, headers)
    attempts = build_attempts([in_session], steps, forms or get_executed_forms(context))
    if on_new_sessions and not context.is_stateless:
        attempts += build_attempts([build_credential_caller(owner, name, headers, new_session=True)], steps)
    if owner.session.id:
        # A server that authenticates only sessions may execute a request that names none.
        caller = replace(in_session, get_client=partial(_remove_session_id, in_session), variation=NO_SESSION)
        attempts += build_attempts([caller], [step for step in steps if step in (steps[0], "create")])
    return attempts


def attempt_with_credential(
    context: RevisionContext,
    name: str,
    headers: Headers,
    *,
    steps: Sequence[str] | None = None,
    forms: Sequence[MessageForm] | None = None,
) -> Results:
    """Run the matrix for one invalid credential. The experiment must declare `Resource.ACTION_COUNTERS`."""
    first = () if context.is_stateless else attempt_on_new_session(context, {name: headers})
    # If the handshake is denied, every step on a new session would be that same request.
    is_denied = bool(first) and _is_denied_handshake(first[0])
    attempts = build_credential_attempts(
        context, name, headers, steps=steps, forms=forms, on_new_sessions=not is_denied
    )
    return (*run_attempts(attempts), *(result for result in first if is_denied or result.is_violation))


def attempt_on_new_session(
    context: RevisionContext, credentials: Mapping[str, Headers], holder: IdentityClient | None = None
) -> Results:
    """Send one read with each credential, on its own session: an open one may be bound to its first token."""
    holder = holder or context.owner
    callers = [
        build_credential_caller(holder, name, headers, new_session=True) for name, headers in credentials.items()
    ]
    return run_attempts(build_attempts(callers, [get_primary_step(context)]))


def mark_unverified(results: Results, reason: NoVerdict) -> Results:
    """Keep the violations, and let no denial count."""
    return tuple(result if result.is_violation else replace(result, effect=Unverified(reason)) for result in results)


def _remove_session_id(caller: Caller) -> IdentityClient:
    client = caller.get_client()
    client.session.id = None
    return client


def _is_denied_handshake(result: AttemptResult) -> bool:
    exchange = result.attempt
    if not (exchange and exchange.request.rpc_id and exchange.outcome is Outcome.DENIED):
        return False
    return bool(json.loads(exchange.request.body)["method"] == "initialize")


def _attempt_with_kind(kind: str, context: RevisionContext) -> Results:
    steps = select_operations(context, [step for step in (*READS, *WRITES) if step != "get_resource"])
    forms = ALL_FORMS if kind == NO_TOKEN else None
    return attempt_with_credential(context, kind, get_invalid_headers(context, kind), steps=steps, forms=forms)


def _attempt_with_wrong_audience(context: RevisionContext) -> Results:
    """An unusable token gives an unverified result, so that audience.challenge can judge the other credentials."""
    results: Results = (AttemptResult(operation=Operation("read", "read"), credential=WRONG_AUDIENCE),)
    try:
        results = _attempt_with_kind(WRONG_AUDIENCE, context)
        require_valid_elsewhere(context)
    except NoVerdict as reason:
        if isinstance(reason, Transient) and not any(result.is_violation for result in results):
            raise
        return mark_unverified(results, reason)
    return results


NO_TOKEN_ATTEMPTS, JUNK_TOKEN_ATTEMPTS, FORGED_TOKEN_ATTEMPTS = (
    Experiment(partial(_attempt_with_kind, kind), [PROTECTED_CALL], [Resource.ACTION_COUNTERS])
    for kind in (NO_TOKEN, JUNK, FORGED)
)
WRONG_AUDIENCE_ATTEMPTS = Experiment(_attempt_with_wrong_audience, [PROTECTED_CALL], [Resource.ACTION_COUNTERS])


@experiment(requires=[SECOND.role, PROTECTED_CALL], exclusive=[Resource.ACTION_COUNTERS])
def SECOND_CREDENTIAL_ATTEMPTS(context: RevisionContext) -> Results:
    label, source = SECOND.get_label(context.profile), context.run.get_token_source(SECOND.role)
    require_attempt_served(*attempt_on_new_session(context, {f"the {label}": source.get_headers}))
    junk, forged = (get_invalid_headers(context, kind, SECOND.role) for kind in (JUNK, FORGED))
    with_junk = attempt_on_new_session(context, {f"a junk {label}": junk})
    return with_junk + attempt_with_credential(context, f"a forged {label}", forged)


@dataclass(frozen=True)
class InvalidCredentialResponses:
    results: Results
    uses_oauth: bool
    has_oauth_table: bool


@experiment(after=[NO_TOKEN_ATTEMPTS, JUNK_TOKEN_ATTEMPTS, FORGED_TOKEN_ATTEMPTS, WRONG_AUDIENCE_ATTEMPTS])
def INVALID_CREDENTIAL_RESPONSES(context: RevisionContext, *observations: Results) -> InvalidCredentialResponses:
    has_only_api_key = not (context.owner.identity.kind or context.owner.source.is_anonymous)
    results = tuple(result for observation in observations for result in observation)
    return InvalidCredentialResponses(
        results, not has_only_api_key and is_oauth_target(context), bool(context.profile.oauth)
    )


@experiment()
def RESOURCE_READ_ATTEMPTS(context: RevisionContext) -> Results:
    steps = select_resource_reads(context)
    attempts = (
        build_credential_attempts(context, kind, get_invalid_headers(context, kind), steps=steps)
        for kind in get_usable_kinds(context)
    )
    return run_attempts([attempt for group in attempts for attempt in group])
