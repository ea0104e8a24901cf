"""A token verifier for either major version of the official Python SDK."""

import asyncio
import base64
import json
import urllib.request
from typing import Any
from urllib.parse import urlencode

from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from notes import CLIENT, INTROSPECTION, ISSUER, SCOPES, URL


class IntrospectedToken(AccessToken):
    claims: dict[str, Any] | None = None


class Verifier:
    """Compares a token's `aud` with `audience` if that is set; otherwise only reports it to the SDK."""

    def __init__(self, audience: str | None = None) -> None:
        self._audience = audience

    async def verify_token(self, token: str) -> AccessToken | None:
        claims = await asyncio.to_thread(_introspect_token, token)
        if not claims["active"] or "aud" not in claims or self._audience not in (None, claims["aud"]):
            return None
        return IntrospectedToken(
            token=token,
            client_id=claims["client_id"],
            scopes=claims.get("scope", "").split(),
            expires_at=claims["exp"],
            resource=claims["aud"],
            subject=claims.get("sub"),
            claims=claims,
        )


def build_auth_settings(**overrides: Any) -> AuthSettings:
    return AuthSettings(issuer_url=ISSUER, resource_server_url=URL, required_scopes=SCOPES, **overrides)


def _introspect_token(token: str) -> Any:
    headers = {"Authorization": f"Basic {base64.b64encode(':'.join(CLIENT).encode()).decode()}"}
    request = urllib.request.Request(INTROSPECTION, urlencode({"token": token or "none"}).encode(), headers)
    with urllib.request.urlopen(request, timeout=10) as response:
        return json.load(response)
