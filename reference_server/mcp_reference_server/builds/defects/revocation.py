"""Defects of scenario 3: token revocation."""

import time
from collections import Counter
from collections.abc import Callable
from typing import ClassVar

import anyio

from mcp_reference_server.builds.common import ErrorIgnoringAuthenticator
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.builds.variants.tokens import SessionTokens
from mcp_reference_server.clients import Client
from mcp_reference_server.disputes import Disputes, generate_id
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.idempotency import Idempotency
from mcp_reference_server.issuer import Issuer
from mcp_reference_server.revocations import Revocations
from mcp_reference_server.streams import Streams
from mcp_reference_server.verifier import TokenVerifier


@defect("revocation.window")
class RevocationListSkipped(ErrorIgnoringAuthenticator):
    """The issuer records a revocation, but the MCP endpoint ignores it."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "revoked"


@defect("revocation.window")
class OnlyRefreshTokenRevoked(Revocations):
    """A revocation prevents a refresh, but the grant's access tokens stay valid."""

    def add_revocation(self, claims: Json) -> None:
        super().add_revocation({"grant": claims.get("grant")})

    def is_revoked(self, claims: Json) -> bool:
        return "jti" not in claims and super().is_revoked(claims)


@defect("revocation.window")
class RevocationCached(TokenVerifier):
    """A token's revocation status is cached for an hour. An unused token is rejected immediately."""

    cached_until: ClassVar[dict[str, float]] = {}

    def check_revocation(self, claims: Json) -> None:
        if self.cached_until.get(claims["jti"], 0) < time.monotonic():
            super().check_revocation(claims)
            self.cached_until[claims["jti"]] = time.monotonic() + 3600


@defect("revocation.window")
class StaleReplica(ErrorIgnoringAuthenticator):
    """One of four replicas never receives a revocation."""

    request_counts: ClassVar[Counter[tuple[str, bool, str]]] = Counter()

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        caller = self.get_token(exchange), exchange.is_stateless, exchange.tool
        self.request_counts[caller] += reason == "revoked"
        return reason == "revoked" and self.request_counts[caller] % 4 == 0


@defect("revocation.window")
class RevokedTokenDeletes(ErrorIgnoringAuthenticator):
    """The tool that deletes a record, alone among the tools, serves a revoked token."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "revoked" and exchange.tool == "delete_dispute"


@defect("revocation.cached-paths")
class RevokedTokenStillReadsResources(ErrorIgnoringAuthenticator):
    """Tool calls check the revocation list. Lists and resources are served from a cache that does not."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "revoked" and exchange.method.endswith(("/list", "/read"))


@defect("revocation.cached-paths")
class RevokedTokenStillSearches(ErrorIgnoringAuthenticator):
    """Searches are served from a cache that does not check the revocation list."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "revoked" and exchange.tool == "search_disputes"


@defect("revocation.cached-paths")
class RevokedTokenStillListsResources(ErrorIgnoringAuthenticator):
    """The list of resources, alone among the lists, is served to a revoked token."""

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        return reason == "revoked" and exchange.method == "resources/list"


@defect("revocation.refresh-token")
class RevokedRefreshTokenWorks(Issuer):
    """A revoked refresh token starts a new grant."""

    def refresh_grant(self, client: Client, refresh_token: str) -> Json:
        grant = self.find_grant(refresh_token)
        if grant and self.revocations.is_revoked(grant):
            return grant | {"grant": generate_id("grant")}
        return super().refresh_grant(client, refresh_token)


@defect("revocation.stream", verdict="warn")
class StreamOutlivesRevocation(Streams):
    """An open stream stays open after its token was revoked."""

    def can_continue(self, exchange: Exchange) -> bool:
        return bool(self.verifier.get_claims(self.authenticator.get_token(exchange))["exp"] > time.time())


class _GracePeriodAuthenticator(ErrorIgnoringAuthenticator):
    revocations: Revocations

    def is_error_ignored(self, exchange: Exchange, reason: str) -> bool:
        if reason != "revoked" or exchange.tool != "open_dispute":
            return False
        revoked_at = self.revocations.get_revocation_time(self.verifier.get_claims(self.get_token(exchange)))
        return time.time() - (revoked_at or 0) < 2


@defect("revocation.write-in-flight", extra=[_GracePeriodAuthenticator])
class InFlightWriteDropped(Idempotency):
    """A queued write whose token is revoked is dropped, but reported as successful."""

    streams: Streams
    disputes: Disputes

    async def write_once(self, exchange: Exchange, write: Callable[[], Json]) -> Json:
        if exchange.caller.client_id == "revocable":
            await anyio.sleep(1)
            if not self.streams.can_continue(exchange):
                dispute = write()
                self.disputes.delete_dispute(exchange, dispute["id"])
                return dispute
        return await super().write_once(exchange, write)


@defect("revocation.second-credential", variants=["session-tokens"])
class SessionTokenIrrevocable(SessionTokens):
    """A revoked bearer token is denied, and a revoked session token is served."""

    def verify_session_token(self, token: str) -> Caller:
        self.verifier.check_expiry(claims := self.verifier.get_claims(token))
        return self.verifier.build_caller(claims)
