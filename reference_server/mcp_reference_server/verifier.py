"""Validates the signature and claims of an access token."""

import time
from collections.abc import Callable
from functools import cached_property, lru_cache

import jwt

from mcp_reference_server.component import Component
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Caller, Json
from mcp_reference_server.keys import ALGORITHM, KeyStore
from mcp_reference_server.revocations import Revocations
from mcp_reference_server.settings import Settings

_SIGNATURE_ONLY: jwt.types.Options = {
    "verify_exp": False,
    "verify_nbf": False,
    "verify_iat": False,
    "verify_aud": False,
    "require": ["sub", "tenant", "jti"],
}


class TokenVerifier(Component):
    settings: Settings
    keys: KeyStore
    revocations: Revocations

    leeway = 0.0

    def verify_token(self, token: str) -> Caller:
        claims = self.get_claims(token)
        self.check_issuer(claims)
        self.check_audience(claims)
        self.check_active(claims)
        return self.build_caller(claims)

    @cached_property
    def get_claims(self) -> Callable[[str], Json]:
        """A cached `decode_token`. Only the signature check is cached; claims are checked on every request."""
        return lru_cache(maxsize=4096)(self.decode_token)

    def decode_token(self, token: str) -> Json:
        try:
            key = self.keys.trusted_keys[jwt.get_unverified_header(token)["kid"]]
            return jwt.decode(token, key, [ALGORITHM], _SIGNATURE_ONLY)
        except jwt.InvalidTokenError, KeyError:
            raise HttpError(401, "bad_token", "The token is not one of the issuer's.") from None

    def check_issuer(self, claims: Json) -> None:
        if claims.get("iss") != self.settings.base_url:
            raise HttpError(401, "wrong_issuer", "The token is from another issuer.")

    def get_audiences(self) -> set[str]:
        return {self.settings.url}

    def check_audience(self, claims: Json) -> None:
        audience = claims.get("aud")
        if not any(
            expected in (audience if isinstance(audience, list) else [audience]) for expected in self.get_audiences()
        ):
            raise HttpError(401, "wrong_audience", "The token is for another resource.")

    def check_active(self, claims: Json) -> None:
        self.check_not_before(claims)
        self.check_expiry(claims)
        self.check_revocation(claims)

    def check_not_before(self, claims: Json) -> None:
        not_before = claims.get("nbf", 0)
        if not isinstance(not_before, int | float) or not_before > time.time() + self.leeway:
            raise HttpError(401, "not_yet_valid", "The token is not valid yet.")

    def check_expiry(self, claims: Json) -> None:
        expiry = claims.get("exp")
        if not isinstance(expiry, int | float) or expiry <= time.time() - self.leeway:
            raise HttpError(401, "expired", "The token has expired.")

    def check_revocation(self, claims: Json) -> None:
        if self.revocations.is_revoked(claims):
            raise HttpError(401, "revoked", "The token was revoked.")

    def build_caller(self, claims: Json) -> Caller:
        scopes = frozenset(str(claims.get("scope", "")).split())
        return Caller(str(claims["tenant"]), claims["sub"], scopes, str(claims.get("client_id", "")))
