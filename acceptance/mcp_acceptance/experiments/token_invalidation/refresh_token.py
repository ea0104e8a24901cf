"""Revokes a refresh token that has worked, and presents it to the issuer again."""

import time
from dataclasses import dataclass

from mcp_acceptance.drivers.credentials.discovery import parse_json_object
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.experiments.token_invalidation.revocation import (
    REVOCATION,
    Revocation,
    get_revocable_source,
    is_unsupported,
    post_revocation,
)
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome


@dataclass(frozen=True)
class RefreshAttempt:
    revocation: Exchange
    refresh: Exchange | None = None
    """None if the issuer does not revoke refresh tokens."""
    has_access_token: bool = False


def _refresh_after_revocation(context: RevisionContext, revocation: Revocation) -> RefreshAttempt:
    def request_refresh(value: str) -> Exchange:
        return source.request_token({"grant_type": "refresh_token", "refresh_token": value})

    source, window = get_revocable_source(context), context.policy.revocation_window
    if not (value := revocation.token.refresh_token or source.identity.refresh_token):
        raise NotApplicable("The issuer gives this client no refresh token.")
    has_client = context.profile.oauth and source.identity.client_id
    if not (has_client and context.run.issuer.get_endpoint("revocation_endpoint")):
        raise Untested("oauth.revocation_endpoint")
    if value == context.owner.source.get_refresh_token():
        raise Untested("tokens.revocable", reason="The only refresh token to revoke is the owner's own.")
    if not source.has_one_grant:
        # The first grant may have ended with its access token.
        value = source.issue_token().refresh_token or value
        value = source.parse_token_response(request_refresh(value)).refresh_token or value
    if is_unsupported(revoked := post_revocation(context, source, value, "refresh_token")):
        return RefreshAttempt(revoked)
    require_served(revoked, "the request to revoke the refresh token is served")
    deadline = time.monotonic() + window
    if _has_access_token(exchange := request_refresh(value)):
        value = source.parse_token_response(exchange).refresh_token or value
        context.clock.wait_until(deadline, "policy.revocation_window to pass")
        if _has_access_token(exchange := request_refresh(value)):
            # Parsing registers the new tokens for redaction.
            source.parse_token_response(exchange)
    return RefreshAttempt(revoked, exchange, _has_access_token(exchange))


def _has_access_token(exchange: Exchange) -> bool:
    """Some issuers deny with HTTP 200."""
    return exchange.outcome is Outcome.SERVED and bool(parse_json_object(exchange).get("access_token"))


# After the watch, since an issuer may end a client's earlier token when it issues another.
REVOKED_REFRESH_TOKEN = Experiment(_refresh_after_revocation, after=[REVOCATION], scope="run")
