"""Sends valid tokens in the wrong role: an access token in the URL, or another type of token as the bearer."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import httpx

from mcp_acceptance.drivers.credentials.tokens import TokenSource, get_tokenless_headers
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.invalid_credentials import Headers, Results, attempt_on_new_session, get_primary_step
from mcp_acceptance.experiments.matrix.attempt import build_credential_caller
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import build_attempts
from mcp_acceptance.judgment.denial import require_attempt_served
from mcp_acceptance.model.errors import (
    Inconclusive,
    NotApplicable,
    NoVerdict,
    Transient,
    Untested,
    suppress_unless_transient,
)
from mcp_acceptance.profile.requirements import PROTECTED_CALL
from mcp_acceptance.transport.concurrency import cached_method


@experiment(requires=[PROTECTED_CALL])
def QUERY_TOKEN_ATTEMPTS(context: RevisionContext) -> Results:
    for holder, source in _iter_disposable_sources(context):
        is_in_use = source.get_token().value in (holder.source.get_token().value, None)
        if is_in_use or not _is_served(holder, source):
            continue
        caller = build_credential_caller(holder, "a token in the query string", {}, new_session=True)
        caller = replace(caller, get_client=partial(_build_query_token_client, holder, source, caller.name))
        results = run_attempts(build_attempts([caller], [get_primary_step(context)]))
        # The run may have revoked the token meanwhile.
        if results[0].is_violation or _is_served(holder, source):
            return results
    reason = (
        "A URL gets logged, so it must hold a disposable token. No identity can issue one, and the target serves none"
        " of tokens.signed, tokens.short_lived and tokens.revocable."
    )
    raise Untested("identities.owner.client_id", reason=reason)


@experiment(requires=[PROTECTED_CALL])
def TOKEN_TYPE_ATTEMPTS(context: RevisionContext) -> Results:
    for holder, source in _iter_disposable_sources(context):
        token, credentials = source.get_token(), dict[str, Headers]()
        if token.refresh_token not in (None, token.value):
            credentials["a refresh token"] = partial(_build_refresh_token_headers, source)
        if token.id_token not in (None, token.value):
            credentials["an ID token"] = source.build_headers(token.id_token)
        results = attempt_on_new_session(context, credentials, holder)
        if any(result.is_violation for result in results) or (results and _is_served(holder, source)):
            return results
    raise NotApplicable("The suite holds no refresh token or ID token of an active grant.")


def _iter_disposable_sources(context: RevisionContext) -> Iterator[tuple[IdentityClient, TokenSource]]:
    """Yield the sources whose tokens no other experiment depends on, each with the identity that it stands for."""
    run = context.run
    roles = [("owner", "owner")]
    roles += [("owner", name) for name in ("signed", "short_lived", "revocable") if getattr(run.profile.tokens, name)]
    if get_primary_step(context) == "read" and "id" not in context.get_placeholders("read"):
        roles += [(name, name) for name in ("outsider", "colleague", "reader") if name in run.profile.identities]
    for role, name in roles:
        source = _get_disposable_source(run, role, name)
        # A refresh would rotate a token that scenarios 2 and 3 are about to present.
        if source.has_one_grant if name != role else not source.can_issue:
            continue
        if run.has_one_token_per_client:
            context.require_exclusive_access(f"A new token for {name} revokes the previous one.")
        with suppress_unless_transient(NoVerdict):
            source.get_token()
            yield context.get_client(role), source


@cached_method
def _get_disposable_source(run: RunContext, role: str, name: str) -> TokenSource:
    original = run.get_token_source(role) if name == role else run.get_special_token_source(name)
    return TokenSource(run, name, original.declared)


def _is_served(holder: IdentityClient, source: TokenSource) -> bool:
    try:
        credentials = {"a disposable token": source.get_headers}
        require_attempt_served(*attempt_on_new_session(holder.context, credentials, holder))
    except Inconclusive as reason:
        # Only a token from [tokens] is expected to end during the run.
        if isinstance(reason, Transient) or source.name == holder.name:
            raise
        return False
    return True


def _build_query_token_client(holder: IdentityClient, source: TokenSource, name: str) -> IdentityClient:
    token = source.get_token().value or ""
    holder.context.run.secrets.exempt_value(token)
    client = holder.with_credential(name, get_tokenless_headers(holder.identity), new_session=True)
    client.session.url = str(httpx.URL(holder.session.url).copy_add_param("access_token", token))
    return client


def _build_refresh_token_headers(source: TokenSource) -> dict[str, str]:
    return source.build_headers(source.get_refresh_token())
