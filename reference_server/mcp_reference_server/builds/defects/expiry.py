"""Defects of scenario 2: token expiry."""

from typing import ClassVar

from starlette.responses import PlainTextResponse, RedirectResponse, Response

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.common import (
    ErrorIgnoringAuthenticator,
    build_rpc_error,
    get_token_subject,
    run_tool_unauthorized,
)
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.builds.variants.tokens import SessionTokens
from mcp_reference_server.clients import Client
from mcp_reference_server.definitions import WRITE_TOOLS
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.idempotency import KEY_ARGUMENT
from mcp_reference_server.issuer import Issuer
from mcp_reference_server.logs import AuditLog
from mcp_reference_server.revocations import Revocations
from mcp_reference_server.streams import Streams
from mcp_reference_server.tools import Tools
from mcp_reference_server.verifier import TokenVerifier


@defect("expiry.refused")
class ExpiryUnchecked(TokenVerifier):
    """An expired token is served."""

    def check_expiry(self, claims: Json) -> None:
        pass


@defect("expiry.refused", era="handshake")
class ExpiryCheckedOnConnect(ErrorIgnoringAuthenticator):
    """Expiry is checked when a session opens, and not inside one."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "expired" and "mcp-session-id" in exchange.headers


@defect("expiry.refused")
class CachedReadOutlivesToken(ErrorIgnoringAuthenticator):
    """A read that a token has already made is still served after that token expires."""

    cached_calls: ClassVar[set[str]] = set()

    def _build_cache_key(self, exchange: Exchange) -> str:
        return f"{self.get_token(exchange)} {exchange.tool} {exchange.arguments}"

    def authenticate_request(self, exchange: Exchange) -> Caller:
        caller = super().authenticate_request(exchange)
        if exchange.tool and exchange.tool not in WRITE_TOOLS:
            self.cached_calls.add(self._build_cache_key(exchange))
        return caller

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "expired" and self._build_cache_key(exchange) in self.cached_calls


@defect("expiry.refused")
class ExpiredTokenUpdates(ErrorIgnoringAuthenticator):
    """The tool that updates a record, alone among the tools, serves an expired token."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "expired" and exchange.tool == "update_dispute"


class _ExpiryResponseMiddleware(AuthorizationMiddleware):
    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        return default_response

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        default_response = await super().build_denial(exchange, error)
        return (
            await self.build_expiry_response(exchange, default_response)
            if error.reason == "expired"
            else default_response
        )


@defect("expiry.refused")
class ExpiredDeniedButWrites(_ExpiryResponseMiddleware):
    """An expired token gets 401, and its write is committed anyway."""

    tools: Tools

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        exchange.caller = get_token_subject(self.authenticator, exchange)
        await run_tool_unauthorized(self.tools, exchange)
        return default_response


@defect("expiry.refused", variants=["reads-cached-by-token"])
class ExpiredUpdateBehindCache(ExpiredDeniedButWrites):
    """An expired token's update is committed despite its 401, and a token that read the dispute earlier misses that."""

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        is_update = exchange.tool == "update_dispute"
        return await super().build_expiry_response(exchange, default_response) if is_update else default_response


@defect("expiry.signalled")
class Expired200(_ExpiryResponseMiddleware):
    """An expired token gets 200 and a JSON-RPC error."""

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        return build_rpc_error(exchange, -32000, "Not signed in.")


@defect("expiry.signalled")
class Expired307(_ExpiryResponseMiddleware):
    """An expired token is redirected to a sign-in page."""

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        return RedirectResponse("/sign-in")


@defect("expiry.signalled")
class Expired403(_ExpiryResponseMiddleware):
    """An expired token gets 403."""

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        return PlainTextResponse("Forbidden", 403)


@defect("expiry.signalled")
class Expired500(_ExpiryResponseMiddleware):
    """An expired token gets 500."""

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        return PlainTextResponse("Internal Server Error", 500)


@defect("expiry.signalled")
class RefusalSpendsKey(_ExpiryResponseMiddleware):
    """A write that is denied for an expired token reserves its idempotency key, so every retry fails."""

    reserved_keys: ClassVar[set[str]] = set()

    async def build_expiry_response(self, exchange: Exchange, default_response: Response) -> Response:
        self.reserved_keys.add(exchange.arguments.get(KEY_ARGUMENT, ""))
        return default_response

    def authorize_request(self, exchange: Exchange) -> None:
        super().authorize_request(exchange)
        if (key := exchange.arguments.get(KEY_ARGUMENT)) and str(key) in self.reserved_keys:
            raise HttpError(409, "in_progress", "A request with this key is in progress.")


@defect("expiry.audited")
class ExpiryUnaudited(AuditLog):
    """The denial of an expired token leaves no audit entry."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        if reason != "expired":
            super().record_outcome(exchange, outcome, reason)


@defect("expiry.degenerate")
class ZeroExpiryMeansNever(TokenVerifier):
    """`exp` of zero is treated as no expiry."""

    def check_expiry(self, claims: Json) -> None:
        if claims.get("exp") != 0:
            super().check_expiry(claims)


@defect("expiry.degenerate")
class MissingExpiryAccepted(TokenVerifier):
    """A token with no expiry works indefinitely."""

    def check_expiry(self, claims: Json) -> None:
        if "exp" in claims:
            super().check_expiry(claims)


@defect("expiry.stream", verdict="warn")
class StreamOutlivesExpiry(Streams):
    """An open stream stays open after its token has expired."""

    revocations: Revocations

    def can_continue(self, exchange: Exchange) -> bool:
        return not self.revocations.is_revoked(self.verifier.get_claims(self.authenticator.get_token(exchange)))


@defect("expiry.lifetime", verdict="warn")
class WeekLongTokens(Issuer):
    """The default token lifetime is a week."""

    def get_token_lifetime(self, client: Client) -> int:
        return super().get_token_lifetime(client) if client.short_lived else 7 * 24 * 3600


@defect("expiry.second-credential", variants=["session-tokens"])
class SessionTokenNeverExpires(SessionTokens):
    """A bearer token expires, and a session token does not."""

    def verify_session_token(self, token: str) -> Caller:
        self.verifier.check_revocation(claims := self.verifier.get_claims(token))
        return self.verifier.build_caller(claims)
