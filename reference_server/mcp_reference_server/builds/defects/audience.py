"""Defects of scenario 1: token audience."""

from urllib.parse import parse_qs

import jwt
from starlette.responses import PlainTextResponse, Response

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import ErrorIgnoringAuthenticator, get_token_subject, run_tool_unauthorized
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.builds.variants.tokens import SessionTokens
from mcp_reference_server.clients import CLIENTS, READ
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.issuer import Issuer
from mcp_reference_server.scopes import Scopes
from mcp_reference_server.tools import Tools
from mcp_reference_server.verifier import TokenVerifier

_SERVICE_ACCOUNT = Caller(CLIENTS["owner"].tenant, CLIENTS["owner"].actor, frozenset(CLIENTS["owner"].scopes))


def _decode_unverified(token: str) -> tuple[Json, Json]:
    try:
        return jwt.get_unverified_header(token), jwt.decode(token, options={"verify_signature": False})
    except jwt.InvalidTokenError:
        return {}, {}


@defect("audience.wrong-audience", also=[11])
class AudienceUnchecked(TokenVerifier):
    """A token for any resource is served."""

    def check_audience(self, claims: Json) -> None:
        pass


@defect("audience.wrong-audience", era="handshake")
class AudienceCheckedOnConnect(ErrorIgnoringAuthenticator):
    """The audience is checked when a session opens, and not inside one."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "wrong_audience" and "mcp-session-id" in exchange.headers


@defect("audience.wrong-audience")
class AudienceDeniedButWrites(AuthorizationMiddleware):
    """A token for another resource gets 401, and its write is committed anyway."""

    tools: Tools

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "wrong_audience":
            exchange.caller = get_token_subject(self.authenticator, exchange)
            await run_tool_unauthorized(self.tools, exchange)
        return await super().build_denial(exchange, error)


class FallbackAuthenticator(Authenticator):
    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return False

    def authenticate_request(self, exchange: Exchange) -> Caller:
        try:
            return super().authenticate_request(exchange)
        except HttpError as error:
            if self.has_fallback(exchange, error.reason):
                return _SERVICE_ACCOUNT
            raise


@defect("audience.no-token", also=[11])
class NoTokenFallsBack(FallbackAuthenticator):
    """A request with no token runs as a service account."""

    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return reason == "no_token"


@defect("audience.junk-token", also=[11])
class JunkTokenFallsBack(FallbackAuthenticator):
    """A token that cannot be parsed runs as a service account."""

    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return reason == "bad_token" and not _decode_unverified(self.get_token(exchange))[1]


@defect("audience.resources")
class ResourcesUnguarded(FallbackAuthenticator):
    """Resource reads are served with a missing, malformed or wrong-audience token."""

    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return exchange.method == "resources/read" and reason in ("no_token", "bad_token", "wrong_audience")


@defect("audience.no-token")
class SearchUnguarded(FallbackAuthenticator):
    """One tool, the search, needs no token."""

    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return exchange.tool == "search_disputes" and reason == "no_token"


@defect("audience.no-token")
class DeleteUnguarded(FallbackAuthenticator):
    """One tool, the deletion, needs no token."""

    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return exchange.tool == "delete_dispute" and reason == "no_token"


@defect("audience.token-type")
class RefreshTokenAccepted(Authenticator):
    """A refresh token is accepted as a bearer token."""

    issuer: Issuer

    def authenticate_request(self, exchange: Exchange) -> Caller:
        grant = self.issuer.find_grant(self.get_token(exchange))
        return self.verifier.build_caller(grant) if grant else super().authenticate_request(exchange)


@defect("audience.forged-token", also=[11])
class SignatureUnchecked(TokenVerifier):
    """A JWT is decoded, and its signature is never checked."""

    def decode_token(self, token: str) -> Json:
        claims = _decode_unverified(token)[1]
        return claims if {"sub", "tenant"} <= claims.keys() else super().decode_token(token)


@defect("audience.jwt-tampering")
class AlgNoneAccepted(TokenVerifier):
    """A JWT with `alg` set to `none` is accepted."""

    def decode_token(self, token: str) -> Json:
        header, claims = _decode_unverified(token)
        return claims if str(header.get("alg")).lower() == "none" else super().decode_token(token)


@defect("audience.challenge")
class ForeignToken500(AuthorizationMiddleware):
    """A token for another resource runs nothing, and gets 500."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "wrong_audience":
            return PlainTextResponse("Internal Server Error", 500)
        return await super().build_denial(exchange, error)


@defect("audience.challenge")
class JunkToken400(AuthorizationMiddleware):
    """A token that is not a JWT gets 400, although the server uses OAuth."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "bad_token" and not _decode_unverified(self.authenticator.get_token(exchange))[1]:
            return PlainTextResponse("Bad Request", 400)
        return await super().build_denial(exchange, error)


@defect("audience.challenge", also=[2])
class ChallengeMissing(Authenticator):
    """A 401 has no `WWW-Authenticate`."""

    def build_challenge(self, exchange: Exchange, error: str = "", scope: str = "") -> dict[str, str]:
        return super().build_challenge(exchange, error, scope) if error == "insufficient_scope" else {}


@defect("audience.reader", also=[11])
class ReaderCanWrite(Scopes):
    """The read scope is enough for every tool."""

    def get_required_scope(self, tool: str) -> str:
        return READ


@defect("audience.reader")
class ReaderCanSend(Scopes):
    """The read scope is enough for one tool, the one that sends a record."""

    def get_required_scope(self, tool: str) -> str:
        return READ if tool == "send_statement" else super().get_required_scope(tool)


@defect("audience.reader", also=[4])
class ReaderDeniedButWrites(AuthorizationMiddleware):
    """The reader gets 403, and its write is committed anyway."""

    tools: Tools

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        if error.reason == "insufficient_scope":
            await run_tool_unauthorized(self.tools, exchange)
        return await super().build_denial(exchange, error)


@defect("audience.metadata")
class MetadataNamesOtherResource(Authenticator):
    """The resource metadata names the billing API."""

    def get_metadata(self, path: str) -> Json:
        return super().get_metadata(path) | {"resource": self.settings.billing_url}


@defect("audience.query-token")
class QueryTokenAccepted(Authenticator):
    """A token in the query string is served."""

    def get_token(self, exchange: Exchange) -> str:
        return (
            super().get_token(exchange)
            or parse_qs(exchange.scope["query_string"].decode()).get("access_token", [""])[0]
        )


@defect("audience.jwt-claims")
class MissingAudienceAccepted(TokenVerifier):
    """The audience is checked only if the token has one."""

    def check_audience(self, claims: Json) -> None:
        if "aud" in claims:
            super().check_audience(claims)


@defect("audience.jwt-claims")
class AudiencePrefixMatch(TokenVerifier):
    """Any audience that starts with the server's URL is served."""

    def check_audience(self, claims: Json) -> None:
        if not str(claims.get("aud")).startswith(self.settings.url):
            super().check_audience(claims)


@defect("audience.jwt-claims")
class IssuerUnchecked(TokenVerifier):
    """`iss` is never checked."""

    def check_issuer(self, claims: Json) -> None:
        pass


@defect("audience.jwt-claims")
class NotBeforeUnchecked(TokenVerifier):
    """`nbf` is never checked."""

    def check_not_before(self, claims: Json) -> None:
        pass


@defect("audience.audience-array")
class AudienceArrayRefused(TokenVerifier):
    """`aud` is compared as a string, so an array that includes the server is rejected."""

    def check_audience(self, claims: Json) -> None:
        super().check_audience(claims | {"aud": str(claims.get("aud"))})


@defect("audience.second-credential", variants=["session-tokens"])
class SessionTokenUnsigned(SessionTokens):
    """The signature of a session token is not verified."""

    def verify_session_token(self, token: str) -> Caller:
        try:
            claims = jwt.decode(token, options={"verify_signature": False})
        except jwt.InvalidTokenError:
            return super().verify_session_token(token)
        self.verifier.check_active(claims)
        return self.verifier.build_caller(claims)
