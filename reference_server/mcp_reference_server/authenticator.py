"""Identifies the caller of a request, and builds the OAuth challenge and resource metadata."""

from mcp_reference_server.clients import READ, WRITE
from mcp_reference_server.component import Component
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Caller, Exchange, Json
from mcp_reference_server.settings import Settings
from mcp_reference_server.verifier import TokenVerifier

METADATA_PATH = "/.well-known/oauth-protected-resource"


class Authenticator(Component):
    settings: Settings
    verifier: TokenVerifier

    def get_token(self, exchange: Exchange) -> str:
        """Read only the Authorization header, because a token in a URL gets logged."""
        scheme, _, token = exchange.headers.get("authorization", "").partition(" ")
        return token.strip() if scheme.lower() == "bearer" else ""

    def authenticate_request(self, exchange: Exchange) -> Caller:
        token = self.get_token(exchange)
        if not token:
            raise HttpError(401, "no_token", "Send a bearer token.", self.build_challenge(exchange))
        try:
            return self.verifier.verify_token(token)
        except HttpError as error:
            error.headers |= self.build_challenge(exchange, "invalid_token")
            raise

    def build_challenge(self, exchange: Exchange, error: str = "", scope: str = f"{READ} {WRITE}") -> dict[str, str]:
        fields = {"error": error, "scope": scope, "resource_metadata": self.get_metadata_url(exchange)}
        return {"WWW-Authenticate": "Bearer " + ", ".join(f'{key}="{value}"' for key, value in fields.items() if value)}

    def get_metadata_url(self, exchange: Exchange) -> str:
        return f"{self.settings.base_url}{METADATA_PATH}/mcp"

    def get_metadata(self, path: str) -> Json:
        """Return the RFC 9728 metadata of the resource at `path`."""
        resource = self.settings.base_url + (path or "/mcp")
        if resource not in self.verifier.get_audiences():
            raise HttpError(404, "not_found", "No such resource.")
        return {
            "resource": resource,
            "authorization_servers": [self.settings.base_url],
            "scopes_supported": [READ, WRITE],
            "bearer_methods_supported": ["header"],
        }
