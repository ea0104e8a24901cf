"""Builds the HTTP client for a target from what its profile allows."""

import re
import ssl
import sys
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, override
lazy import urllib.request

import httpx
lazy import truststore

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.origins import get_origin, is_loopback
from mcp_acceptance.profile.model import Network, Profile
from mcp_acceptance.transport.client import ClientSettings, HttpClient
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.concurrency import Once
from mcp_acceptance.transport.connections import ConnectionPool
from mcp_acceptance.transport.rate_limiter import RateLimiter
from mcp_acceptance.transport.redaction import Secrets

_PEM_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


class ProxySettings(TypedDict):
    proxy: str | None
    trust_env: bool


class _DiscardingCookies(httpx.Cookies):
    @override
    def extract_cookies(self, response: httpx.Response) -> None:
        pass


class _CookielessClient(httpx.Client):
    """A cookie would be a second credential, shared by every identity that uses the connection."""

    cookies: Any = _DiscardingCookies()


def build_http_client(profile: Profile, clock: Clock, secrets: Secrets) -> HttpClient:
    endpoints = [profile.endpoint, *(identity.url for identity in profile.identities.values())]
    others = [url for _, url in profile.oauth or ()]
    others += [step.request_line[1] for step in profile.all_steps.values() if step.http]
    limit, network = profile.rate_limit, profile.network
    settings = ClientSettings(
        target_origins=frozenset(get_origin(url) for url in endpoints if url),
        other_origins=frozenset(get_origin(url) for url in others if url),
        request_timeout=profile.policy.request_timeout,
        backoff_attempts=profile.policy.backoff.attempts,
        backoff_within=profile.policy.backoff.within,
        throttle_pattern=re.compile(limit.refusal, re.I) if limit and limit.refusal else None,
        limited_identity=limit.identity if limit else None,
        supports_url_elicitation=profile.approval_style == "elicitation" and bool(profile.steps.grant_approval),
    )
    get_tls_context = Once(partial(build_tls_context, network))
    if network.ca or network.certificate:
        get_tls_context()
    # Never used for a handshake. With it, a run over plain HTTP loads no trust store.
    empty_tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for origin in settings.target_origins | settings.other_origins:
        _validate_proxy(get_proxy_settings(network, origin), empty_tls_context, secrets)

    def create_client(origin: str, limits: httpx.Limits) -> httpx.Client:
        verify = get_tls_context() if origin.startswith("https") else empty_tls_context
        return _CookielessClient(verify=verify, http2=True, limits=limits, **get_proxy_settings(network, origin))

    rate_limiter = (
        RateLimiter(clock, limit.calls, limit.per, is_per_tenant=limit.separate_budgets)
        if limit
        else RateLimiter(clock)
    )
    return HttpClient(settings, ConnectionPool(clock, create_client), rate_limiter, clock, secrets)


def build_tls_context(network: Network) -> ssl.SSLContext:
    """A private authority is trusted beside the system's: a private server often has a public issuer."""
    # truststore serializes handshakes, which spaces out calls that are meant to race. Linux does not need it.
    if sys.platform == "linux":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
    else:
        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if network.ca:
            content = Path(network.ca).read_bytes()
            pem = b"\n".join(_PEM_CERTIFICATE.findall(content)).decode("ascii")
            context.load_verify_locations(cadata=pem or content)
    except OSError, ValueError:
        raise UsageError(f"network.ca, {network.ca}, cannot be read as a certificate in PEM or DER.") from None
    try:
        if network.certificate:
            context.load_cert_chain(network.certificate, network.key, password="")
    except OSError:
        raise UsageError(
            "network.certificate and network.key must be a PEM certificate and its own key, with no passphrase."
        ) from None
    return context


def get_proxy_settings(network: Network, origin: str) -> ProxySettings:
    """The profile's proxy, else the environment's. Loopback goes only through a profile's proxy on loopback."""
    if not network.proxy:
        return {"proxy": None, "trust_env": not is_loopback(origin)}
    proxy = _add_scheme(network.proxy)
    try:
        return {"proxy": None if is_loopback(origin) and not is_loopback(proxy) else proxy, "trust_env": False}
    except httpx.InvalidURL:
        raise UsageError("network.proxy is not a proxy's URL, as in http://proxy.example:3128.") from None


def _validate_proxy(settings: ProxySettings, tls_context: ssl.SSLContext, secrets: Secrets) -> None:
    """Find an unusable proxy URL before the first request, and hide its password."""
    proxies = urllib.request.getproxies() if settings["trust_env"] else {"": settings["proxy"] or ""}
    try:
        for name in (name for name in ("", "http", "https", "all") if proxies.get(name)):
            secrets.hide_value(httpx.URL(_add_scheme(proxies[name])).password)
            httpx.Client(verify=tls_context, **settings).close()
    except ValueError, httpx.InvalidURL:
        source = "network.proxy" if settings["proxy"] else "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY"
        raise UsageError(f"{source} is not an HTTP or SOCKS 5 proxy's URL, as in http://proxy.example:3128.") from None


def _add_scheme(proxy: str) -> str:
    return proxy.strip() if "://" in proxy else f"http://{proxy.strip()}"
