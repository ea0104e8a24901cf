"""Variants of the issuer and the token verifier."""

import json
import secrets
import time

from mcp_reference_server.authenticator import METADATA_PATH, Authenticator
from mcp_reference_server.builds.registry import variant
from mcp_reference_server.clients import Client
from mcp_reference_server.database import Database
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.issuer import Form, Issuer
from mcp_reference_server.profile import ProfileWriter
from mcp_reference_server.verifier import TokenVerifier


class _OpaqueTokenVerifier(TokenVerifier):
    database: Database

    def decode_token(self, token: str) -> Json:
        stored = self.database.get_state(f"token:{self.keys.compute_digest('token', token)}")
        return json.loads(stored) if stored else super().decode_token(token)


@variant(1, 2, 3, 11, extra=[_OpaqueTokenVerifier])
class OpaqueTokens(Issuer):
    """Access tokens are random strings, which only the issuer can read."""

    def encode_token(self, claims: Json) -> str:
        token = secrets.token_urlsafe(32)
        self.database.set_state(f"token:{self.keys.compute_digest('token', token)}", json.dumps(claims))
        return token


@variant(2, profile={"policy.clock_skew": "4s"})
class Leeway(TokenVerifier):
    """A token works for 3 seconds past its expiry, inside the policy's clock skew."""

    leeway = 3.0


@variant(1)
class AudienceArrays(Issuer):
    """`aud` is an array, which also names the issuer."""

    def encode_token(self, claims: Json) -> str:
        return super().encode_token(claims | {"aud": [self.settings.base_url + "/userinfo", claims["aud"]]})


class _AbstractAudienceVerifier(TokenVerifier):
    def get_audiences(self) -> set[str]:
        return super().get_audiences() | {"disputes-api"}


@variant(1, extra=[_AbstractAudienceVerifier])
class AbstractAudience(Issuer):
    """`aud` is the server's client id, not its URL."""

    def resolve_audience(self, form: Form) -> str:
        resource = super().resolve_audience(form)
        return "disputes-api" if resource == self.settings.url else resource


class _AudienceParameterProfile(ProfileWriter):
    def build_identity(self, name: str) -> Json:
        return super().build_identity(name) | {"resource": False, "params": {"audience": self.settings.url}}

    def build_tokens(self) -> Json:
        return super().build_tokens() | {"wrong_audience": {"params": {"audience": self.settings.billing_url}}}


@variant(1, extra=[_AudienceParameterProfile])
class AudienceParameter(Issuer):
    """The issuer rejects `resource` and requires `audience`."""

    def resolve_audience(self, form: Form) -> str:
        if "resource" in form or "audience" not in form:
            raise HttpError(400, "invalid_request", "Send audience, not resource.")
        return super().resolve_audience({"resource": form["audience"]})


@variant(3)
class RevocationByRefreshToken(Issuer):
    """The issuer revokes only refresh tokens, each with the access tokens of its grant."""

    def revoke_token(self, client: Client, form: Form) -> Json:
        if not self.find_grant(form.get("token", "")):
            raise HttpError(400, "unsupported_token_type", "Revoke the refresh token.")
        return super().revoke_token(client, form)


@variant(3)
class RotatingRefreshTokens(Issuer):
    """A refresh token works once, and is replaced by another."""

    def issue_token(self, client: Client, form: Form) -> Json:
        issued = super().issue_token(client, form)
        if form["grant_type"] == "refresh_token":
            grant = self.refresh_grant(client, form["refresh_token"])
            digest = self.keys.compute_digest("refresh", form["refresh_token"])
            self.database.execute("DELETE FROM refresh_tokens WHERE digest = ?", digest)
            issued["refresh_token"] = self._create_refresh_token(grant)
        return issued


@variant(1)
class RootMetadata(Authenticator):
    """Resource metadata is only at the root well-known URL."""

    def get_metadata_url(self, exchange: Exchange) -> str:
        return self.settings.base_url + METADATA_PATH

    def get_metadata(self, path: str) -> Json:
        if path:
            raise HttpError(404, "not_found", "No such resource.")
        return super().get_metadata(path)


@variant(3)
class SlowRevocation(TokenVerifier):
    """A revocation takes 2 seconds to reach the server, inside the policy's window."""

    def check_revocation(self, claims: Json) -> None:
        revoked_at = self.revocations.get_revocation_time(claims)
        if revoked_at is not None and time.time() - revoked_at > min(2, self.settings.revocation_window / 2):
            super().check_revocation(claims)


class _SessionTokenProfile(ProfileWriter):
    def build_document(self) -> Json:
        tokens = {name: token for name, token in self.build_tokens().items() if name in ("short_lived", "revocable")}
        credential = {"name": "session token", "scheme": "Session", "scope": self.build_identity("owner")["scope"]}
        return super().build_document() | {"second_credential": credential | self.build_credential("owner") | tokens}


@variant(1, 2, 3, 11, extra=[_SessionTokenProfile])
class SessionTokens(Authenticator):
    """A second type of credential, in the `Session` scheme, has a verification path of its own."""

    def authenticate_request(self, exchange: Exchange) -> Caller:
        scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
        if scheme != "Session":
            return super().authenticate_request(exchange)
        try:
            return self.verify_session_token(token)
        except HttpError as error:
            error.headers |= self.build_challenge(exchange, "invalid_token")
            raise

    def verify_session_token(self, token: str) -> Caller:
        return self.verifier.verify_token(token)
