"""Sends JWTs that the suite has tampered with, or has signed with the profile's key and one wrong claim."""

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.invalid_credentials import Results, attempt_on_new_session
from mcp_acceptance.judgment.denial import require_attempt_served
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.profile.requirements import PROTECTED_CALL

_NOT_A_JWT = "The owner's credential is not a JWT."
_SIGNED_TOKEN = "a token signed with the profile's key"


def attempt_with_claims(context: RevisionContext, name: str, changes: Json) -> Results:
    """Send one read with a signed token. Name `SIGNED_CLAIMS` in the experiment's `after`: it is the control."""
    token = context.run.get_signing_source().sign_token(changes)
    return attempt_on_new_session(context, {name: context.owner.source.build_headers(token.value)})


@experiment(requires=[PROTECTED_CALL])
def TAMPERED_JWT_ATTEMPTS(context: RevisionContext) -> Results:
    source = context.owner.source
    token = source.get_token()
    if not token.value or not token.claims:
        raise NotApplicable(_NOT_A_JWT)
    tampered = {
        "a JWT with an altered payload": jwts.alter_payload(token.value),
        "a JWT with alg: none": jwts.remove_signature(token.value),
        "a JWT signed with an untrusted key": jwts.sign_with_untrusted_key(token.value),
    }
    return attempt_on_new_session(context, {name: source.build_headers(value) for name, value in tampered.items()})


@experiment(requires=[PROTECTED_CALL])
def SIGNED_CLAIMS(context: RevisionContext) -> Json:
    """The default claims of a signed token, which the target has served."""
    try:
        signer = context.run.get_signing_source()
    except Untested:
        if context.owner.source.is_anonymous or context.owner.source.get_token().claims:
            raise
        raise NotApplicable(_NOT_A_JWT) from None
    require_attempt_served(*attempt_with_claims(context, _SIGNED_TOKEN, {}))
    return signer.sign_token({}).claims or {}


@experiment(after=[SIGNED_CLAIMS])
def WRONG_CLAIM_ATTEMPTS(context: RevisionContext, claims: Json) -> Results:
    not_before = int(context.owner.source.get_server_time() + context.policy.clock_skew) + 3600
    changes: dict[str, Json] = {
        "a JWT with no audience": {"aud": None},
        "a JWT whose audience has a suffix": {"aud": f"{_get_audience(claims)}-other"},
        "a JWT that is not yet valid": {"nbf": not_before, "exp": not_before + 600},
    }
    if claims.get("iss"):
        changes["a JWT from another issuer"] = {"iss": "https://issuer.invalid"}
    return tuple(result for name, change in changes.items() for result in attempt_with_claims(context, name, change))


@experiment(after=[SIGNED_CLAIMS])
def AUDIENCE_ARRAY_ATTEMPT(context: RevisionContext, claims: Json) -> AttemptResult:
    audiences = ["https://other.example/api", _get_audience(claims)]
    [result] = attempt_with_claims(context, "a JWT with two audiences", {"aud": audiences})
    if not result.was_served:
        require_attempt_served(*attempt_with_claims(context, _SIGNED_TOKEN, {}))
    return result


def _get_audience(claims: Json) -> object:
    audience = claims.get("aud")
    return audience[0] if isinstance(audience, list) and audience else audience
