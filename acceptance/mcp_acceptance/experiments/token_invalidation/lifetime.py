"""How long the owner's token lives, and whether a JWT with no usable `exp` is served."""

from dataclasses import dataclass

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.experiments.invalid_tokens import get_token_claims
from mcp_acceptance.experiments.signed_tokens import SIGNED_CLAIMS, attempt_with_claims
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json


@dataclass(frozen=True)
class TokenLifetime:
    seconds: int | None
    """None if the token never expires."""
    exchange: Exchange
    """A request that was served with the token."""


def _measure_lifetime(context: RevisionContext) -> TokenLifetime:
    source = context.owner.source
    if source.is_anonymous:
        raise Untested("identities.owner")
    if source.identity.sign:
        raise NotApplicable("The suite signs the owner's tokens, and so chooses their lifetime itself.")
    token = source.get_token()
    if token.lifetime is None and (not (claims := get_token_claims(context, source, token)) or "exp" in claims):
        raise Untested("identities.owner.lifetime", reason="The owner's credential does not state its lifetime.")
    require_served(exchange := context.owner.send_control_request(), "the owner's token is served")
    context.run.measurements.token_lifetime = seconds = None if token.lifetime is None else round(token.lifetime)
    return TokenLifetime(seconds, exchange)


def _attempt_degenerate_expiries(context: RevisionContext, _claims: Json) -> tuple[AttemptResult, ...]:
    with_zero = attempt_with_claims(context, "a JWT with `exp` 0", {"exp": 0})
    return with_zero + attempt_with_claims(context, "a JWT with no `exp`", {"exp": None})


TOKEN_LIFETIME = Experiment(_measure_lifetime)
DEGENERATE_EXPIRY_ATTEMPTS = Experiment(_attempt_degenerate_expiries, after=[SIGNED_CLAIMS])
