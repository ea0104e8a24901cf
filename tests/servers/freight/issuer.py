"""An OAuth issuer of opaque tokens: client credentials, refresh and revocation."""

import base64
import secrets
import time
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from stdlib_mcp.calls import Caller
from stdlib_mcp.http_server import HttpError


@dataclass
class Client:
    caller: Caller
    lifetime: int = 1800
    has_refresh_token: bool = False
    secret: str = field(default_factory=lambda: secrets.token_hex(14))


@dataclass
class Grant:
    client: Client
    audience: str | None
    is_revoked: bool = False


@dataclass
class AccessToken:
    grant: Grant
    expires: float
    is_revoked: bool = False


class Issuer:
    def __init__(self, origin):
        self.url = f"{origin}/auth"
        planner = Caller("Northern Timber", "planner@timber.example")
        self.clients = {
            "planner": Client(planner),
            "kiosk": Client(planner, lifetime=6),
            "handheld": Client(planner, has_refresh_token=True),
            "loader": Client(Caller("Northern Timber", "loader@timber.example")),
            "viewer": Client(Caller("Northern Timber", "viewer@timber.example", can_write=False)),
            "outsider": Client(Caller("Southern Citrus", "planner@citrus.example")),
        }
        self.access_tokens, self.refresh_tokens = {}, {}
        self.routes = {
            ("GET", "/.well-known/oauth-authorization-server/auth"): self.get_metadata,
            ("POST", "/auth/issue"): self.issue_token,
            ("POST", "/auth/withdraw"): self.revoke_token,
        }

    def get_metadata(self, _exchange):
        return {
            "issuer": self.url,
            "token_endpoint": f"{self.url}/issue",
            "revocation_endpoint": f"{self.url}/withdraw",
            "response_types_supported": [],
            "grant_types_supported": ["client_credentials", "refresh_token"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post"],
        }

    def authenticate_client(self, exchange):
        form = dict(parse_qsl(exchange.body.decode(errors="replace")))
        name, secret = form.get("client_id"), form.get("client_secret")
        scheme, _, basic = exchange.headers.get("Authorization", "").partition(" ")
        if scheme == "Basic":
            name, _, secret = base64.b64decode(basic).decode().partition(":")
        if name not in self.clients or self.clients[name].secret != secret:
            raise HttpError(401, {"error": "invalid_client"}, {"WWW-Authenticate": 'Basic realm="issuer"'})
        return self.clients[name], form

    def issue_token(self, exchange):
        client, form = self.authenticate_client(exchange)
        if form.get("grant_type") == "client_credentials":
            grant = Grant(client, form.get("resource"))
        elif form.get("grant_type") == "refresh_token":
            grant = self.refresh_tokens.get(form.get("refresh_token"))
            if grant is None or grant.is_revoked or grant.client is not client:
                raise HttpError(400, {"error": "invalid_grant"})
        else:
            raise HttpError(400, {"error": "unsupported_grant_type"})
        token = f"frt_{secrets.token_hex(20)}"
        self.access_tokens[token] = AccessToken(grant, time.monotonic() + client.lifetime)
        issued = {"access_token": token, "token_type": "bearer", "expires_in": client.lifetime}
        if client.has_refresh_token:
            issued["refresh_token"] = f"frr_{secrets.token_hex(20)}"
            self.refresh_tokens[issued["refresh_token"]] = grant
        return issued

    def revoke_token(self, exchange):
        client, form = self.authenticate_client(exchange)
        if (access := self.access_tokens.get(form.get("token"))) and access.grant.client is client:
            access.is_revoked = True
        if (grant := self.refresh_tokens.get(form.get("token"))) and grant.client is client:
            grant.is_revoked = True
