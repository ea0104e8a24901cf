"""The OAuth issuer of one backend, with the client credentials and refresh token grants."""

import base64
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote_plus

from mcp_acceptance.mocks.host.exchanges import build_exchange
from mcp_acceptance.mocks.http_server import Request, Response
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json

_TOKEN_LIFETIME = 3600


@dataclass(eq=False, repr=False)
class OAuthClient:
    """One user of the host."""

    id: str
    secret: str
    refresh_token: str
    access_tokens: list[str] = field(default_factory=list)
    expired_tokens: set[str] = field(default_factory=set)
    remaining_denials: int = 0
    """How many more requests are denied after a revocation. It is finite, so that a retry loop ends."""

    def consume_denial(self) -> bool:
        is_denied = self.remaining_denials > 0
        self.remaining_denials -= is_denied
        return is_denied


class Issuer:
    def __init__(self, url: str, generate_secret: Callable[[], str], *, accepts_static_tokens: bool) -> None:
        """With `accepts_static_tokens`, a client's secret is itself an access token."""
        self.url = url
        self.clients: dict[str, OAuthClient] = {}
        self.token_requests: list[Exchange] = []
        self._generate_secret = generate_secret
        self._accepts_static_tokens = accepts_static_tokens

    @property
    def metadata(self) -> Json:
        return {
            "issuer": self.url,
            # Clients require this field, even for grants that do not use it.
            "authorization_endpoint": f"{self.url}/authorize",
            "token_endpoint": f"{self.url}/token",
            "response_types_supported": ["code"],
            "grant_types_supported": ["client_credentials", "refresh_token"],
            "token_endpoint_auth_methods_supported": ["client_secret_basic", "client_secret_post", "none"],
            "code_challenge_methods_supported": ["S256"],
        }

    def register_client(self, client_id: str, secret: str | None = None) -> OAuthClient:
        """A given `secret` is the refresh token too, so that a platform can be configured before the run."""
        client = OAuthClient(client_id, secret or self._generate_secret(), secret or self._generate_secret())
        client.access_tokens += [client.secret] if self._accepts_static_tokens else []
        self.clients[client_id] = client
        return client

    def find_client(self, token: str) -> OAuthClient | None:
        """Return the client to which `token` was issued, even if it has expired."""
        return next((client for client in list(self.clients.values()) if token in client.access_tokens), None)

    def handle_token_request(self, request: Request) -> Response:
        received_at, response = time.monotonic(), self._issue_token(request)
        self.token_requests.append(build_exchange(request, response, received_at))
        return response

    def _issue_token(self, request: Request) -> Response:
        form = dict(parse_qsl(request.body.decode(errors="replace")))
        client_id, secret = _parse_basic_credentials(request) or (form.get("client_id"), form.get("client_secret"))
        match form.get("grant_type"):
            case "client_credentials":
                client = self.clients.get(client_id or "")
                if not client or secret != client.secret or client.consume_denial():
                    return Response(401, {"error": "invalid_client"})
                extra_fields = {}
            case "refresh_token":
                token = form.get("refresh_token")
                client = next((other for other in list(self.clients.values()) if other.refresh_token == token), None)
                if not client or client.consume_denial():
                    return Response(400, {"error": "invalid_grant"})
                extra_fields = {"refresh_token": client.refresh_token}
            case _:
                return Response(400, {"error": "unsupported_grant_type"})
        client.access_tokens.append(access_token := self._generate_secret())
        document = {"access_token": access_token, "token_type": "Bearer", "expires_in": _TOKEN_LIFETIME}
        return Response(200, document | extra_fields, {"Cache-Control": "no-store"})


def _parse_basic_credentials(request: Request) -> tuple[str, str] | None:
    if encoded := request.get_credential("basic"):
        with suppress(ValueError):
            client_id, _, secret = base64.b64decode(encoded).decode().partition(":")
            return unquote_plus(client_id), unquote_plus(secret)
    return None
