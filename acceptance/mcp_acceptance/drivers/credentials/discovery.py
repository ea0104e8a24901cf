"""Fetches the metadata that a protected resource and its issuer publish."""

from dataclasses import dataclass

import httpx

from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json, try_parse_json
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.transport.client import HttpClient


@dataclass(frozen=True)
class MetadataLookup:
    document: Json | None
    exchanges: tuple[Exchange, ...]


def parse_json_object(exchange: Exchange) -> Json:
    return value if isinstance(value := try_parse_json(exchange.body), dict) else {}


def is_unretried_failure(exchange: Exchange) -> bool:
    """The HTTP client does not repeat a request that may be denied after a timeout."""
    return exchange.outcome is Outcome.UNAVAILABLE and exchange.failure_count < 2


def fetch_resource_metadata(http_client: HttpClient, url: str, metadata_url: str | None) -> MetadataLookup:
    """Fetch `metadata_url` if the challenge gave one, else the well-known URLs of `url`."""
    if metadata_url and not http_client.is_allowed_url(metadata_url):
        raise Inconclusive(
            f"The resource metadata, {metadata_url}, is on another origin. To trust it, set oauth.resource_metadata."
        )
    base = f"{get_origin(url)}/.well-known/oauth-protected-resource"
    urls = [metadata_url] if metadata_url else [base + httpx.URL(url).path.rstrip("/"), base]
    return fetch_first_document(http_client, urls, "resource")


def fetch_issuer_metadata(http_client: HttpClient, issuer: str) -> MetadataLookup:
    origin, path = get_origin(issuer), httpx.URL(issuer).path.rstrip("/")
    urls = [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
        f"{origin}{path}/.well-known/oauth-authorization-server",
    ]
    return fetch_first_document(http_client, urls, "token_endpoint")


def fetch_first_document(http_client: HttpClient, urls: list[str], required_key: str) -> MetadataLookup:
    exchanges = []
    for url in dict.fromkeys(urls):
        if is_unretried_failure(exchange := http_client.fetch_document(url)):
            exchange = http_client.fetch_document(url)
        exchanges.append(exchange)
        if exchange.status == 200 and required_key in (document := parse_json_object(exchange)):
            return MetadataLookup(document, tuple(exchanges))
    return MetadataLookup(None, tuple(exchanges))
