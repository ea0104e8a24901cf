"""The OAuth issuer that the profile names: tokens, introspection and revocation."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import httpx
lazy from authlib.oauth2.auth import ClientAuth
lazy from authlib.oauth2.rfc7523 import ClientSecretJWT, PrivateKeyJWT

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.discovery import fetch_issuer_metadata, is_unretried_failure, parse_json_object
from mcp_acceptance.judgment.assertions import build_inconclusive, require_conclusive_response
from mcp_acceptance.model.errors import Inconclusive, suppress_unless_transient
from mcp_acceptance.model.exchange import INDETERMINATE, TRANSIENT, Exchange, Outcome, Request
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.profile.credentials import Credential, OAuth
from mcp_acceptance.transport.client import HttpClient, SendOptions
from mcp_acceptance.transport.concurrency import cached_method
from mcp_acceptance.transport.request_barrier import bypass_barrier

_SECRET_METHODS = ("client_secret_basic", "client_secret_post")
_FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
_ASSERTION_LIFETIME = 60


class Issuer:
    def __init__(self, http_client: HttpClient, settings: OAuth, profile_directory: Path) -> None:
        self._http_client = http_client
        self._settings = settings
        self._profile_directory = profile_directory
        self._accepted_methods: dict[str | None, str] = {}

    @cached_method
    def get_metadata(self) -> Json:
        lookup = fetch_issuer_metadata(self._http_client, self._settings.issuer)
        if lookup.document is not None:
            return lookup.document
        if self._settings.token_endpoint and not INDETERMINATE & {exchange.outcome for exchange in lookup.exchanges}:
            return {}
        message = (
            f"No metadata was found for oauth.issuer: {lookup.exchanges[0].request.url} got {lookup.exchanges[0]}."
        )
        raise build_inconclusive(f"{message} Check it, or set oauth.token_endpoint.", *lookup.exchanges)

    def get_endpoint(self, name: str) -> str | None:
        """`name` is such as `token_endpoint`. One that only the metadata names must be on the issuer's origin."""
        if configured := getattr(self._settings, name):
            return str(configured)
        published = self.get_metadata().get(name)
        if not isinstance(published, str):
            return None
        with suppress(httpx.InvalidURL):
            if get_origin(published) == get_origin(self._settings.issuer):
                return published
        raise Inconclusive(f"The issuer's {name}, {published}, is on another origin. To trust it, set oauth.{name}.")

    def post_form(self, endpoint: str, client: Credential, form: Mapping[str, str], identity_name: str) -> Exchange:
        if (url := self.get_endpoint(endpoint)) is None:
            raise Inconclusive(f"The issuer publishes no {endpoint}; set oauth.{endpoint}.")
        for method in self._get_auth_methods(client):
            exchange = self._send_request(lambda: self._build_request(url, client, form, identity_name, method))  # noqa: B023
            if exchange.status != 401 and parse_json_object(exchange).get("error") != "invalid_client":
                if exchange.outcome is Outcome.SERVED and method in _SECRET_METHODS:
                    self._accepted_methods[client.client_id] = method
                break
        return exchange

    def introspect_token(self, client: Credential, token: str, identity_name: str) -> Json:
        """Return the claims of an active token; empty if it is inactive or the issuer has no introspection."""
        claims: Json = {}
        with suppress_unless_transient(Inconclusive):
            if client.client_id and self.get_endpoint("introspection_endpoint"):
                exchange = self.post_form("introspection_endpoint", client, {"token": token}, identity_name)
                if exchange.outcome in TRANSIENT:
                    require_conclusive_response(exchange, "token introspection")
                claims = parse_json_object(exchange)
        return claims if claims.get("active") is True else {}

    def register_client(self, client: Json, identity_name: str) -> Exchange | None:
        """Return None if the issuer has no dynamic client registration."""
        if (url := self.get_endpoint("registration_endpoint")) is None:
            return None
        headers, body = _FORM_HEADERS | {"Content-Type": "application/json"}, json.dumps(client).encode()
        return self._send_request(lambda: Request("POST", url, identity_name, headers, body, has_credential=True))

    def _get_auth_methods(self, client: Credential) -> list[str]:
        """Issuers often register one method for each client while they publish both."""
        if not client.client_secret or client.private_key_jwt:
            return ["none"]
        if method := client.client_auth or self._accepted_methods.get(client.client_id):
            return [method]
        metadata = {} if self._settings.token_endpoint else self.get_metadata()
        supported = str(metadata.get("token_endpoint_auth_methods_supported"))
        return [method for method in _SECRET_METHODS if method in supported] or list(_SECRET_METHODS)

    def _build_request(
        self, url: str, client: Credential, form: Mapping[str, str], identity_name: str, method: str
    ) -> Request:
        headers, body = dict(_FORM_HEADERS), urlencode(form)
        if client.client_id:
            body = ClientAuth(client.client_id, client.client_secret, method).prepare("POST", url, headers, body)[2]
        if signing := client.private_key_jwt:
            key, algorithm = jwts.load_signing_key(signing, self._profile_directory)
            signer_class = ClientSecretJWT if algorithm.startswith("HS") else PrivateKeyJWT
            jwt_header = jwts.build_header(signing)
            signer = signer_class(self._settings.issuer, signing.claims, jwt_header, algorithm, _ASSERTION_LIFETIME)
            with jwts.report_key_errors():
                body = ClientAuth(client.client_id, key, signer).prepare("POST", url, headers, body)[2]
        return Request("POST", url, identity_name, headers, body.encode(), has_credential=True)

    def _send_request(self, build_request: Callable[[], Request]) -> Exchange:
        """Each retry is built again, since an issuer accepts a client assertion only once."""
        options = SendOptions(is_repeatable=True, expects_denial=True)
        # Reserved, because other requests may hold their rate limit slots while they wait for this token.
        with self._http_client.rate_limiter.reserve_calls(0), bypass_barrier():
            exchange = self._http_client.send(build_request(), options, build_request)
            if is_unretried_failure(exchange):
                exchange = self._http_client.send(build_request(), options, build_request)
        return exchange
