"""Bearer token validation and protected resource metadata."""

import time

from stdlib_mcp.http_server import HttpError

METADATA_PATH = "/.well-known/oauth-protected-resource/mcp"


class Authenticator:
    def __init__(self, issuer, origin, url):
        self.issuer, self.origin, self.url = issuer, origin, url

    def get_metadata(self, _exchange):
        return {"resource": self.url, "authorization_servers": [self.issuer.url]}

    def authenticate(self, call):
        if not call.get_credential():
            raise self.build_challenge(401)
        token = self.issuer.access_tokens.get(call.get_credential())
        if (
            token is None
            or self.has_wrong_audience(call, token)
            or self.is_expired(call, token)
            or self.is_revoked(call, token)
        ):
            raise self.build_challenge(401, 'error="invalid_token"')
        return token.grant.client.caller

    def has_wrong_audience(self, call, token):
        return token.grant.audience != self.url

    def is_expired(self, call, token):
        return time.monotonic() >= token.expires

    def is_revoked(self, call, token):
        return token.is_revoked or token.grant.is_revoked

    def build_challenge(self, status, *details):
        parameters = ", ".join(['realm="freight"', *details, f'resource_metadata="{self.origin}{METADATA_PATH}"'])
        return HttpError(status, headers={"WWW-Authenticate": f"Bearer {parameters}"})
