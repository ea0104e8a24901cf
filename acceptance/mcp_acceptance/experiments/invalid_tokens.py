"""Builds credentials that were never valid for this target, each wrong in one respect."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.tokens import (
    CredentialRejected,
    Token,
    TokenSource,
    get_key_headers,
    get_tokenless_headers,
)
from mcp_acceptance.drivers.records import generate_canary
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.model.errors import (
    Inconclusive,
    NotApplicable,
    NoVerdict,
    Untested,
    suppress_unless_transient,
)
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.profile import credentials
from mcp_acceptance.protocol.session import CredentialProvider
from mcp_acceptance.transport.concurrency import cached_method

NO_TOKEN, JUNK, FORGED = "a call with no token", "a junk token", "a forged token"
WRONG_AUDIENCE = "a token for another resource"
_OTHER_RESOURCE = "https://other-service.example/api"
_CLIENT_AND_SCOPE_CLAIMS = ("client_id", "azp", "cid", "appid", "scope", "scp")


def get_invalid_headers(
    context: RevisionContext, kind: str, role: str = "owner"
) -> Mapping[str, str] | CredentialProvider:
    """A junk or forged credential has the format of that of `role`."""
    source = context.run.get_token_source(role)
    if kind == WRONG_AUDIENCE:
        for candidate in _get_wrong_audience_candidates(context):
            require_concurrent_use(context, candidate)
        # Renewed like any other, since an expired one would be denied for that.
        return get_wrong_audience_source(context).get_headers
    if kind == NO_TOKEN:
        return get_tokenless_headers(source.identity)

    def invalidate_token(token: str, scheme: str) -> str:
        invalid = jwts.forge_token(token, scheme) if kind == FORGED else generate_canary("junk-", 20)
        context.run.secrets.protect_value(invalid, f"{kind} that the suite sent")
        return invalid

    if (token := source.get_token().value) or source.is_anonymous:
        return source.build_headers(invalidate_token(token or generate_canary("", 40), source.identity.scheme))
    headers = dict(source.identity.headers)
    for name, value in get_key_headers(source.identity).items():
        scheme, _, key = value.rpartition(" ")
        headers[name] = f"{scheme} {invalidate_token(key, scheme)}".strip()
    return headers


def get_usable_kinds(context: RevisionContext) -> Iterator[str]:
    """Leave out an unusable tokens.wrong_audience: audience.wrong-audience reports the cause."""
    yield from (NO_TOKEN, JUNK, FORGED)
    with suppress_unless_transient(NoVerdict):
        get_invalid_headers(context, WRONG_AUDIENCE)
        yield WRONG_AUDIENCE


def require_concurrent_use(context: RevisionContext, source: TokenSource) -> None:
    """Sources that revoke each other's tokens renew them in turn, so nothing else may be in flight."""
    if source.is_displacing_owner:
        context.require_exclusive_access(f"A new token for {source.name} revokes the owner's.")


def is_oauth_target(context: RevisionContext) -> bool:
    return bool(context.profile.oauth) or context.has_oauth_metadata()


def get_token_claims(context: RevisionContext, source: TokenSource, token: Token) -> Json:
    """Decode the token, or introspect it if it is opaque."""
    with suppress(Untested):
        if not token.claims and token.value:
            return context.run.issuer.introspect_token(source.identity, token.value, source.name)
    return token.claims or {}


def find_wrong_audience_error(context: RevisionContext, source: TokenSource | None = None) -> str | None:
    """Return why tokens.wrong_audience would prove nothing, as far as its claims can be read."""
    source, owner = source or context.run.get_special_token_source("wrong_audience"), context.owner.source
    claims = get_token_claims(context, source, token := source.get_token())
    owner_token = owner.get_token()
    if source.build_headers(token.value) == owner.build_headers(owner_token.value):
        return "it is the owner's own credential"
    if source.identity.kind in ("client_id", "login") and _get_token_request(source) == _get_token_request(owner):
        return "its token request is the same as the owner's"
    is_jwt_pair = token.claims and owner_token.claims
    if is_jwt_pair and str(token.value).split(".")[2] == str(owner_token.value).split(".")[2]:
        return "it is an edited copy of the owner's token, which tests only the signature"
    if token.remaining_seconds is not None and token.remaining_seconds <= 0:
        return "it has expired"
    owner_claims = get_token_claims(context, owner, owner_token) if claims else {}
    audiences, owner_audiences = _get_audiences(claims), _get_audiences(owner_claims)
    url = context.owner.session.url.partition("?")[0].rstrip("/")
    parents = {value for value in audiences if url.startswith(f"{value}/")} - {str(claims.get("iss")).rstrip("/")}
    if url in audiences or parents or (owner_audiences and owner_audiences <= audiences):
        return f"its audience, {', '.join(sorted(audiences))}, includes this target"
    # Some issuers, such as Cognito, set no `aud` and tell services apart by client and scope.
    is_same_grant = all(claims.get(name) == owner_claims.get(name) for name in ("iss", *_CLIENT_AND_SCOPE_CLAIMS))
    if is_jwt_pair and not audiences and not owner_audiences and is_same_grant:
        return "it has no audience, and the issuer, client and scope of the owner's token"
    return None


@cached_method
def get_wrong_audience_source(context: RevisionContext) -> TokenSource:
    if not context.profile.single_audience:
        if reason := find_wrong_audience_error(context):
            raise Inconclusive(f"tokens.wrong_audience proves nothing: {reason}.")
        return context.run.get_special_token_source("wrong_audience")
    for source in _get_wrong_audience_candidates(context):
        with suppress(CredentialRejected):
            # An issuer may ignore `resource`, so the token counts only if its audience can be read.
            has_audience = _get_audiences(get_token_claims(context, source, source.get_token()))
            if has_audience and not find_wrong_audience_error(context, source):
                return source
    raise NotApplicable("single_audience = true, and the suite could neither obtain nor sign a token for another one.")


@cached_method
def _get_wrong_audience_candidates(context: RevisionContext) -> list[TokenSource]:
    """`single_audience` is only a declaration, so the issuer and the signing key are tried all the same."""
    run, profile, owner = context.run, context.profile, context.owner.source
    if not profile.single_audience:
        return [run.get_special_token_source("wrong_audience")]
    # A refresh with another `resource` could end a sign-in.
    bases = [owner.identity] if owner.identity.kind == "client_id" and not owner.has_one_grant else []
    with suppress(Untested):
        bases.append(run.get_signing_source().identity)
    sources = []
    for base in bases:
        params = dict.fromkeys(base.params.keys() & {"audience", "resource"}, _OTHER_RESOURCE)
        changes = credentials.Credential(resource=_OTHER_RESOURCE, params=params)
        sources.append(TokenSource(run, "wrong_audience", base.with_changes(changes)))
    return sources


def _get_token_request(source: TokenSource) -> tuple[object, ...]:
    client = source.identity
    return str(source.resource).rstrip("/"), client.client_id, client.scope, client.params, client.refresh_token


def _get_audiences(claims: Json) -> set[str]:
    audience = claims.get("aud") or claims.get("resource") or []
    return {str(value).rstrip("/") for value in (audience if isinstance(audience, list) else [audience])}
