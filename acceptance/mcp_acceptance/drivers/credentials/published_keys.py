"""Verifies a JWT's signature with the keys that its issuer publishes on an origin that the profile names."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

lazy import jwt

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.discovery import fetch_first_document, fetch_issuer_metadata
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.exchange import TRANSIENT, Exchange
from mcp_acceptance.model.json_values import Json, get_nested, get_objects
from mcp_acceptance.transport.client import HttpClient


@dataclass(frozen=True)
class SignatureCheck:
    is_valid: bool
    exchange: Exchange
    """The response that holds the key."""


def verify_signature(http_client: HttpClient, token: str, issuers: Iterable[str]) -> SignatureCheck | None:
    """Return None if none of `issuers` publishes a key that verifies `token`, or that has its `kid`."""
    header, mismatch = jwts.decode_part(token, 0) or {}, None
    for issuer in filter(http_client.is_allowed_url, dict.fromkeys(issuers)):
        lookup = fetch_issuer_metadata(http_client, issuer)
        if http_client.is_allowed_url(url := str(get_nested(lookup.document, "jwks_uri"))):
            lookup = fetch_first_document(http_client, [url], "keys")
        for exchange in () if lookup.document else lookup.exchanges:
            if exchange.outcome in TRANSIENT:
                require_conclusive_response(exchange, f"GET {exchange.request.url}")
        for key in get_objects(get_nested(lookup.document, "keys")):
            if _is_signed_with(token, key, str(header.get("alg"))):
                return SignatureCheck(True, lookup.exchanges[-1])
            if "kid" in key and key["kid"] == header.get("kid"):
                mismatch = SignatureCheck(False, lookup.exchanges[-1])
    return mismatch


def _is_signed_with(token: str, key: Json, algorithm: str) -> bool:
    with suppress(jwt.PyJWTError, ValueError, TypeError, KeyError):
        jwt.PyJWS().decode(token, jwt.PyJWK(key, algorithm), [algorithm])
        return True
    return False
