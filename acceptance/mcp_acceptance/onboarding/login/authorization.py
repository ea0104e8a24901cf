"""One authorization code flow with PKCE: client registration, the authorization request and the code exchange."""

import secrets
import time
from contextlib import suppress

from authlib.oauth2.rfc6749.parameters import prepare_grant_uri
from authlib.oauth2.rfc7636 import create_s256_code_challenge

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.discovery import parse_json_object
from mcp_acceptance.drivers.credentials.sign_ins import SignIn
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive, UsageError
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.origins import is_private_channel
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.transport.redaction import SENSITIVE_NAME

_OFFLINE_SCOPE = "offline_access"
_AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")


class AuthorizationFlow:
    def __init__(self, run: RunContext, source: TokenSource, redirect_uri: str, state: str) -> None:
        self._run = run
        self._redirect_uri = redirect_uri
        self._state = state
        self._verifier = secrets.token_urlsafe(48)
        run.secrets.hide_value(self._verifier)
        self._metadata = run.issuer.get_metadata()
        self._issuer = self._validate_metadata()
        self._endpoint = run.issuer.get_endpoint("authorization_endpoint") or ""
        if not self._endpoint or not is_private_channel(self._endpoint):
            raise UsageError("The issuer publishes no HTTPS authorization_endpoint; set oauth.authorization_endpoint.")
        self._scopes = self._select_scopes(source)
        self._client = {} if source.declared.client_id else self._register_client(source.name)
        self._source = source.with_client(self._client)

    def build_url(self, *, force_login: bool) -> str:
        identity = self._source.identity
        scopes, fields = self._scopes, {"resource": self._source.resource, "prompt": "login" if force_login else None}
        # OpenID Connect grants offline access only with consent, and Entra ID accepts only one `prompt` value.
        if _OFFLINE_SCOPE in scopes and not force_login:
            fields["prompt"] = "consent"
        elif _OFFLINE_SCOPE in scopes and "openid" in scopes + _get_strings(self._metadata, "scopes_supported"):
            # `max_age` is valid only with the openid scope.
            scopes = list(dict.fromkeys([*scopes, "openid"]))
            fields |= {"prompt": "consent", "max_age": "0"}
        fields["scope"] = " ".join(scopes)
        fields |= {name: value for name, value in identity.params.items() if not SENSITIVE_NAME.search(name)}
        fields |= {
            "client_id": identity.client_id,
            "response_type": "code",
            "redirect_uri": self._redirect_uri,
            "state": self._state,
            "code_challenge": create_s256_code_challenge(self._verifier),
            "code_challenge_method": "S256",
        }
        return str(prepare_grant_uri(self._endpoint, **{name: value for name, value in fields.items() if value}))

    def exchange_code(self, response: dict[str, str]) -> SignIn:
        """Exchange the code in the authorization response, and store the tokens."""
        source = self._source
        self._run.secrets.hide_value(response.get("code", ""))
        self._validate_response_issuer(response.get("iss"))
        if "error" in response or "code" not in response:
            error = ": ".join(filter(None, [response.get("error", "no code"), response.get("error_description")]))
            raise Inconclusive(f"The issuer did not sign in {source.name}: {format_excerpt(error)}.")
        form = {"code": response["code"], "code_verifier": self._verifier, "redirect_uri": self._redirect_uri}
        token = source.parse_token_response(source.request_token({"grant_type": "authorization_code", **form}))
        with source.sign_in_file.open_transaction() as sign_in:
            sign_in.client, sign_in.refresh_token = self._client, token.refresh_token
            sign_in.subject = self._get_subject(token)
            sign_in.access_token = None if token.refresh_token else token.value
            sign_in.expires_at = None if token.remaining_seconds is None else time.time() + token.remaining_seconds
        return sign_in

    def _validate_metadata(self) -> str:
        """Return the issuer identifier. There is no metadata if [oauth] names the endpoints and none is published."""
        assert self._run.profile.oauth
        expected = self._run.profile.oauth.issuer
        if not self._metadata:
            return expected
        published = str(self._metadata.get("issuer"))
        if published.rstrip("/") != expected.rstrip("/"):
            raise Inconclusive(f"The metadata's issuer is {format_excerpt(published)}, but oauth.issuer is {expected}.")
        if "S256" not in _get_strings(self._metadata, "code_challenge_methods_supported"):
            raise Inconclusive("The issuer's code_challenge_methods_supported lacks S256, and login requires PKCE.")
        return published

    def _select_scopes(self, source: TokenSource) -> list[str]:
        scope = source.declared.scope
        scopes = (self._run.get_challenge().get("scope", "") if scope is None else scope).split()
        if scope is None and not scopes:
            scopes = _get_strings(self._run.get_resource_metadata().document or {}, "scopes_supported")
        offline = [_OFFLINE_SCOPE] if _OFFLINE_SCOPE in _get_strings(self._metadata, "scopes_supported") else []
        return list(dict.fromkeys([*scopes, *offline]))

    def _register_client(self, identity_name: str) -> dict[str, str]:
        """Each sign-in gets its own client, so that no two share a grant."""
        supported = _get_strings(self._metadata, "token_endpoint_auth_methods_supported")
        grant_types = _get_strings(self._metadata, "grant_types_supported") or ["refresh_token"]
        request = {
            "client_name": f"mcp-acceptance ({identity_name})",
            "application_type": "native",
            "redirect_uris": [self._redirect_uri],
            "response_types": ["code"],
            "grant_types": ["authorization_code", *(["refresh_token"] if "refresh_token" in grant_types else [])],
            "token_endpoint_auth_method": next((method for method in _AUTH_METHODS if method in supported), "none"),
        }
        exchange = self._run.issuer.register_client(request, identity_name)
        document = parse_json_object(exchange) if exchange and exchange.outcome is Outcome.SERVED else {}
        client = {key: document[key] for key in ("client_id", "client_secret") if isinstance(document.get(key), str)}
        if not client.get("client_id"):
            cause = f"did not register a client: {exchange}" if exchange else "does not offer dynamic registration"
            remedy = f"Register a client with it, and give {identity_name} its client_id and redirect_uri"
            if self._metadata.get("client_id_metadata_document_supported"):
                remedy += "; the HTTPS URL of a client metadata document is a valid client_id"
            raise UsageError(f"The issuer {cause}. {remedy}.")
        if document.get("token_endpoint_auth_method") in _AUTH_METHODS:
            client["client_auth"] = document["token_endpoint_auth_method"]
        return client

    def _validate_response_issuer(self, issuer: str | None) -> None:
        """RFC 9207: a code from another issuer must not be sent to this one."""
        if issuer is None and self._metadata.get("authorization_response_iss_parameter_supported") is True:
            raise Inconclusive("The response lacks the `iss` that the metadata declares. Its code was not used.")
        if issuer not in (None, self._issuer):
            raise Inconclusive(
                f"The response is from {format_excerpt(issuer)}, not {self._issuer}. Its code was not used."
            )

    def _get_subject(self, token: Token) -> str | None:
        """The subject is only shown to the user, so a failed introspection must not lose the sign-in."""
        source, claims = self._source, token.claims or jwts.decode_part(token.id_token or "", 1)
        with suppress(Inconclusive):
            claims = claims or self._run.issuer.introspect_token(source.identity, token.value or "", source.name)
        subject = (claims or {}).get("sub")
        return subject if isinstance(subject, str) else None


def _get_strings(document: Json, key: str) -> list[str]:
    values = document.get(key)
    return [value for value in values if isinstance(value, str)] if isinstance(values, list) else []
