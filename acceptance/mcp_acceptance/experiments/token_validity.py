"""Shows that tokens.wrong_audience is valid at its own service. Junk and an expired token are denied too."""

import time

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.clock_offset import estimate_clock_offset
from mcp_acceptance.drivers.credentials.published_keys import verify_signature
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource, parse_number
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL
from mcp_acceptance.experiments.invalid_tokens import get_token_claims, get_wrong_audience_source
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.model.exchange import Outcome

# `Date`, from which the other clock is known, is rounded down and may be cached.
_CLOCK_TOLERANCE_SECONDS = 3


def require_valid_elsewhere(context: RevisionContext) -> None:
    """Call it after the attempts, since the token may have expired during them."""
    source = get_wrong_audience_source(context)
    token, is_issued = source.get_token(), _is_issued_in_run(context, source)
    is_expired = token.remaining_seconds is not None and token.remaining_seconds <= 0
    require_control(not is_expired, "tokens.wrong_audience has not expired")
    if not is_issued:
        _require_current(token, source.get_server_time(), "target")
    if context.profile.steps.other_service:
        _require_served_elsewhere(context, source, needs_denial=not is_issued)
    elif not is_issued and token.claims is not None:
        _require_published_key(context, token)
    elif not is_issued and not get_token_claims(context, source, token):
        raise _build_untested("it is opaque and no introspection shows it to be active")


def _is_issued_in_run(context: RevisionContext, source: TokenSource) -> bool:
    """Whether the issuer gave it to the suite, or the suite signed it with a key that the target must accept."""
    if not (signing := source.identity.sign):
        return source.identity.kind in ("client_id", "login")
    others = [token for key, token in context.profile.special_tokens.items() if key != "tokens.wrong_audience"]
    return any(other.sign and other.sign.key == signing.key for other in (context.profile.owner, *others))


def _require_current(token: Token, now: float, clock_owner: str) -> None:
    """It must have been valid since the run got it. `now` is the Unix time of `clock_owner`."""
    obtained_at = now - (time.monotonic() - token.issued_at) + _CLOCK_TOLERANCE_SECONDS
    for name, value in (token.claims or {}).items():
        seconds = parse_number(value)
        if name in ("exp", "nbf", "iat") and (
            seconds is None or (seconds <= now if name == "exp" else seconds > obtained_at)
        ):
            raise Inconclusive(
                f"tokens.wrong_audience proves nothing: its {name} claim made it invalid on the {clock_owner}'s clock."
            )


def _require_served_elsewhere(context: RevisionContext, source: TokenSource, *, needs_denial: bool) -> None:
    value = source.get_secret(source.get_token())
    if needs_denial and not context.get_step("other_service").manual:
        context.run.secrets.hide_value(forgery := jwts.forge_token(value, source.identity.scheme))
        response = context.owner.run_step("other_service", None, EXPECT_DENIAL, token=forgery)
        # A command reports a denial by failing.
        if not context.get_step("other_service").command:
            require_conclusive_response(response, "steps.other_service with a forged token")
        require_control(response.outcome is not Outcome.SERVED, "steps.other_service denies a forged token", response)
    response = context.owner.run_step("other_service", token=value)
    require_served(response, "steps.other_service accepts tokens.wrong_audience")


def _require_published_key(context: RevisionContext, token: Token) -> None:
    oauth = context.profile.oauth
    issuers = [str((token.claims or {}).get("iss")), *([oauth.issuer] if oauth else [])]
    if not (signature := verify_signature(context.run.http_client, token.value or "", issuers)):
        raise _build_untested("no issuer on an origin that the profile names publishes the key that signed it")
    if not signature.is_valid:
        message = f"its signature does not match the key with its kid at {signature.exchange.request.url}"
        raise Inconclusive(f"tokens.wrong_audience proves nothing: {message}.", signature.exchange)
    _require_current(token, time.time() + (estimate_clock_offset([signature.exchange]) or 0), "issuer")


def _build_untested(cause: str) -> Untested:
    reason = (
        f"tokens.wrong_audience was not served, but {cause}."
        " Set steps.other_service to a request with {token} that its own service accepts."
    )
    return Untested("steps.other_service", reason=reason)
