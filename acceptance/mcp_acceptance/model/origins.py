"""The origin of a URL, and whether a credential may be sent to it."""

import ipaddress
from functools import lru_cache

import httpx


@lru_cache
def parse_url(url: str) -> httpx.URL:
    """Cached, since a run parses the same URL thousands of times."""
    return httpx.URL(url)


@lru_cache
def get_origin(url: str) -> str:
    return f"{parse_url(url).scheme}://{parse_url(url).netloc.decode()}"


@lru_cache
def is_loopback(url: str) -> bool:
    host = parse_url(url).host
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_private_channel(url: str) -> bool:
    return parse_url(url).scheme == "https" or is_loopback(url)
