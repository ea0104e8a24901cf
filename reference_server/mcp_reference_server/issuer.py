"""A small OAuth issuer: client credentials, resource indicators, refresh, revocation and introspection."""

import base64
import json
import math
import secrets
import time
from urllib.parse import unquote_plus

import jwt
from jwt.algorithms import ECAlgorithm

from mcp_reference_server.clients import APPROVE, OPERATE, READ, WRITE, Client, ClientRegistry
from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Json
from mcp_reference_server.keys import ALGORITHM, ISSUER_KEY, KeyStore
from mcp_reference_server.revocations import Revocations
from mcp_reference_server.settings import REFRESH_TOKEN_LIFETIME, Settings
from mcp_reference_server.verifier import TokenVerifier

Form = dict[str, str]


class Issuer(Component):
    settings: Settings
    database: Database
    keys: KeyStore
    clients: ClientRegistry
    revocations: Revocations
    verifier: TokenVerifier

    def get_metadata(self) -> Json:
        """RFC 8414."""
        base_url = self.settings.base_url
        return {
            "issuer": base_url,
            "token_endpoint": f"{base_url}/oauth/token",
            "revocation_endpoint": f"{base_url}/oauth/revoke",
            "introspection_endpoint": f"{base_url}/oauth/introspect",
            "jwks_uri": f"{base_url}/oauth/jwks",
            "grant_types_supported": ["client_credentials", "refresh_token"],
            "response_types_supported": [],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
            "scopes_supported": [READ, WRITE, APPROVE, OPERATE],
        }

    def get_jwks(self) -> Json:
        trusted = self.keys.trusted_keys
        return {"keys": [{**ECAlgorithm.to_jwk(key, as_dict=True), "kid": kid} for kid, key in trusted.items()]}

    def authenticate_client(self, authorization: str, form: Form) -> Client:
        client_id, secret = form.get("client_id", ""), form.get("client_secret", "")
        scheme, _, encoded = authorization.partition(" ")
        if scheme.lower() == "basic":
            try:
                client_id, secret = map(unquote_plus, base64.b64decode(encoded).decode().split(":", 1))
            except ValueError:
                client_id = ""
        client = self.clients.authenticate_client(client_id, secret)
        if client is None:
            challenge = {"WWW-Authenticate": 'Basic realm="issuer"'}
            raise HttpError(401, "invalid_client", "Unknown client or wrong secret.", challenge)
        return client

    def issue_token(self, client: Client, form: Form) -> Json:
        match form.get("grant_type"):
            case "client_credentials":
                grant = self.create_grant(client, form)
                refresh = {"refresh_token": self._create_refresh_token(grant)} if client.refreshes else {}
            case "refresh_token":
                grant = self.refresh_grant(client, form.get("refresh_token", ""))
                refresh = {"refresh_token": form["refresh_token"]}
            case _:
                raise HttpError(400, "unsupported_grant_type", "Use client_credentials or refresh_token.")
        now, lifetime = time.time(), self.get_token_lifetime(client)
        claims = {**grant, "iat": int(now), "exp": math.ceil(now) + lifetime, "jti": secrets.token_hex(12)}
        token = self.encode_token(claims)
        return {
            "access_token": token,
            "token_type": "Bearer",
            "expires_in": lifetime,
            "scope": grant["scope"],
        } | refresh

    def get_token_lifetime(self, client: Client) -> int:
        return self.settings.short_token_lifetime if client.short_lived else self.settings.token_lifetime

    def resolve_audience(self, form: Form) -> str:
        resource = form.get("resource", self.settings.url)
        if resource not in self.verifier.get_audiences() | {self.settings.billing_url}:
            raise HttpError(400, "invalid_target", "This issuer does not serve that resource.")
        return resource

    def create_grant(self, client: Client, form: Form) -> Json:
        requested_scopes = form.get("scope", "").split() or client.scopes
        scopes = [scope for scope in client.scopes if scope in requested_scopes]
        if not scopes:
            raise HttpError(400, "invalid_scope", "This client has none of those scopes.")
        return {
            "iss": self.settings.base_url,
            "aud": self.resolve_audience(form),
            "sub": client.actor,
            "tenant": client.tenant,
            "client_id": client.id,
            "scope": " ".join(scopes),
            "grant": secrets.token_hex(12),
        }

    def encode_token(self, claims: Json) -> str:
        return jwt.encode(claims, self.keys.signing_key, ALGORITHM, {"kid": ISSUER_KEY, "typ": "at+jwt"})

    def _create_refresh_token(self, grant: Json) -> str:
        token = f"rt_{secrets.token_urlsafe(32)}"
        digest, expires = self.keys.compute_digest("refresh", token), time.time() + REFRESH_TOKEN_LIFETIME
        self.database.execute("INSERT INTO refresh_tokens VALUES (?, ?, ?)", digest, json.dumps(grant), expires)
        return token

    def find_grant(self, refresh_token: str) -> Json | None:
        digest = self.keys.compute_digest("refresh", refresh_token)
        row = self.database.fetch_row(
            "SELECT claims FROM refresh_tokens WHERE digest = ? AND expires > ?", digest, time.time()
        )
        return json.loads(row["claims"]) if row else None

    def refresh_grant(self, client: Client, refresh_token: str) -> Json:
        grant = self.find_grant(refresh_token)
        if grant is None or grant["client_id"] != client.id or self.revocations.is_revoked(grant):
            raise HttpError(400, "invalid_grant", "The refresh token is unknown, expired or revoked.")
        return grant

    def revoke_token(self, client: Client, form: Form) -> Json:
        """RFC 7009. Revoking a refresh token also revokes every access token of its grant."""
        if "token" not in form:
            raise HttpError(400, "invalid_request", "Name the token to revoke.")
        try:
            claims = self.find_grant(form["token"]) or self.verifier.get_claims(form["token"])
        except HttpError:
            return {}  # RFC 7009: revoking an unknown token succeeds.
        if (claims.get("tenant"), claims.get("sub")) != (client.tenant, client.actor):
            raise HttpError(400, "unauthorized_client", "The token belongs to another account.")
        self.revocations.add_revocation(claims)
        return {}

    def introspect_token(self, client: Client, form: Form) -> Json:
        """RFC 7662, for tokens of the caller's own tenant."""
        verifier = self.verifier
        try:
            claims = verifier.get_claims(form.get("token", ""))
            verifier.check_active(claims)
        except HttpError:
            return {"active": False}
        return {"active": True, **claims} if claims.get("tenant") == client.tenant else {"active": False}
