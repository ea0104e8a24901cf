"""The HTTP client that every request goes through: origin allow list, rate limit, retries and recording."""

import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import httpx

from mcp_acceptance import __version__
from mcp_acceptance.judgment.classification import classify_throttling
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Exchange, Outcome, Request
from mcp_acceptance.model.origins import get_origin, is_private_channel, parse_url
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.clock import Clock, get_jitter
from mcp_acceptance.transport.connections import (
    Connection,
    ConnectionPool,
    LimitExceeded,
    TransportFailure,
    iter_bounded_body,
)
from mcp_acceptance.transport.framing import Listener, ResponseReader
from mcp_acceptance.transport.rate_limiter import RateLimiter
from mcp_acceptance.transport.redaction import Secrets

_HEADERS = {"User-Agent": f"mcp-acceptance/{__version__}", "Accept-Encoding": "identity"}
_DRAIN_SECONDS = 0.1
_RETRY_DELAYS = (0.02, 0.1, 0.4)


class Disconnect(Enum):
    AFTER_SENDING = auto()
    AFTER_HEADERS = auto()


@dataclass(frozen=True, kw_only=True)
class SendOptions:
    is_repeatable: bool = False
    """Safe to send again after throttling, a connection failure or a 5xx."""
    expects_denial: bool = False
    """A dropped connection may be the denial, so it does not count towards an outage."""
    is_burst: bool = False
    """Meant to be throttled: it bypasses the rate limiter, and throttling causes no backoff."""
    new_connection: bool = False
    seconds: float | None = None
    """Overrides `policy.request_timeout`."""
    disconnect: Disconnect | None = None
    after_sending: Callable[[], None] | None = None
    listener: Listener | None = None
    on_stream: Callable[[Connection], None] | None = None


class ClientSettings(NamedTuple):
    target_origins: frozenset[str]
    """Where the declared rate limit applies, and where repeated failures are an outage."""
    other_origins: frozenset[str]
    request_timeout: float
    backoff_attempts: int
    backoff_within: float
    throttle_pattern: re.Pattern[str] | None = None
    limited_identity: str | None = None
    supports_url_elicitation: bool = False


type Interceptor = Callable[[Request, SendOptions, Callable[[], Exchange]], Exchange]
"""Gets the function that really sends the request. Calibration injects faults with one."""


class HttpClient:
    def __init__(
        self, settings: ClientSettings, pool: ConnectionPool, rate_limiter: RateLimiter, clock: Clock, secrets: Secrets
    ) -> None:
        self.settings = settings
        self.rate_limiter = rate_limiter
        self.clock = clock
        self.secrets = secrets
        self.history: list[Exchange] = []
        self.interceptor: Interceptor | None = None
        self._pool = pool
        self._lock = threading.Lock()
        self._received_bytes = 0
        self._unavailable_count = 0
        self._throttled_rounds = 0

    def is_allowed_url(self, url: str) -> bool:
        with suppress(httpx.InvalidURL):
            return get_origin(url) in self.settings.target_origins | self.settings.other_origins
        return False

    def send(self, request: Request, options: SendOptions, rebuild: Callable[[], Request] | None = None) -> Exchange:
        """`rebuild` is called after the wait for the rate limit, during which a token may have expired."""
        if not self.is_allowed_url(request.url):
            raise Inconclusive(f"Not sent: {request.url} is on an origin that the profile does not name.")
        if request.has_credential and not is_private_channel(request.url):
            raise Inconclusive(f"Not sent: a credential would travel over plain HTTP to {get_origin(request.url)}.")
        is_target = get_origin(request.url) in self.settings.target_origins
        is_limited = is_target and self._is_limited(request.identity_name)
        throttled_count = failure_count = 0
        while True:
            if is_limited and options.is_burst:
                self.rate_limiter.count_unlimited_call()
            is_counted, is_outsider = is_limited and not options.is_burst, request.identity_name == "outsider"
            with self.rate_limiter.acquire_slot(counted=is_counted, is_other_tenant=is_outsider):
                self.clock.raise_if_halted()
                exchange = self._send_once(rebuild() if rebuild else request, options, failure_count)
                if exchange.outcome is Outcome.THROTTLED and not options.is_burst:
                    self.back_off(exchange)
            self.clock.raise_if_halted()
            failure_count = exchange.failure_count
            throttled_count += exchange.outcome is Outcome.THROTTLED
            if not options.is_repeatable or options.disconnect or options.is_burst:
                break
            if exchange.outcome is Outcome.THROTTLED and throttled_count < self.settings.backoff_attempts:
                if self.clock.is_halted:
                    break
                self.wait_for_backoff()
            elif 0 < failure_count <= self._get_retry_limit(exchange, options):
                self.clock.sleep(_RETRY_DELAYS[failure_count - 1])
            else:
                break
        if is_target and not (options.expects_denial or options.disconnect or options.is_burst):
            self._track_availability(exchange)
        return exchange

    def fetch_document(self, url: str) -> Exchange:
        """GET a public document, following redirects on the allowed origins only."""
        for _ in range(limits.REDIRECTS + 1):
            request = Request("GET", url, "nobody", {"Accept": "application/json"})
            exchange = self.send(request, SendOptions(is_repeatable=True, expects_denial=True))
            if not exchange.is_redirect or not (location := get_redirect_url(url, exchange)):
                break
            url = location
        return exchange

    def reserve_external_calls(self, identity_name: str, call_count: int) -> None:
        """Count requests that another HTTP client is about to send against the rate limit."""
        for _ in range(call_count):
            with self.rate_limiter.acquire_slot(counted=self._is_limited(identity_name)):
                self.clock.raise_if_halted()

    def is_throttling_text(self, error_text: str) -> bool:
        exchange = Exchange(Request("POST", "", ""), 0, body=error_text)
        return classify_throttling(exchange, self.settings.throttle_pattern).outcome is Outcome.THROTTLED

    def back_off(self, exchange: Exchange) -> None:
        """Pause all requests. Those that were already in flight belong to the same round."""
        # A handshake or an issuer may have a limit of its own.
        if "MCP-Protocol-Version" in exchange.request.headers and self._is_limited(exchange.request.identity_name):
            self.rate_limiter.count_throttled_response()
        with self._lock:
            if exchange.sent_at >= self.rate_limiter.paused_until:
                self._throttled_rounds += 1
            default_delay = 2.0 ** (self._throttled_rounds - 1)
            delay = (exchange.wait_hint or exchange.guessed_wait or default_delay) + get_jitter(0.05, 0.25)
            if self._throttled_rounds > self.settings.backoff_attempts or delay > self.settings.backoff_within:
                self.clock.declare_outage(
                    f"The target keeps throttling the suite: {exchange}. Declare its limit in [rate_limit]."
                )
            else:
                self.rate_limiter.pause(delay)

    def wait_for_backoff(self) -> None:
        self.clock.wait_until(self.rate_limiter.paused_until, "the target's throttling to end")

    def close(self) -> None:
        self._pool.close()

    def _is_limited(self, identity_name: str) -> bool:
        return self.settings.limited_identity in (None, identity_name)

    def _get_retry_limit(self, exchange: Exchange, options: SendOptions) -> int:
        if exchange.status == 200 or (self.clock.is_halted and not self.clock.ignores_interrupts):
            # A malformed body would be malformed again, and an interrupted stream is resumed by its session.
            return 0
        if exchange.seconds >= (options.seconds or self.settings.request_timeout):
            return int(not options.expects_denial)
        return len(_RETRY_DELAYS) if exchange.outcome is Outcome.UNAVAILABLE else 1

    def _send_once(self, request: Request, options: SendOptions, failure_count: int) -> Exchange:
        transmit = partial(self._transmit, request, options)
        exchange = self.interceptor(request, options, transmit) if self.interceptor else transmit()
        if session_id := exchange.headers.get("mcp-session-id"):
            self.secrets.hide_value(session_id)
        if exchange.outcome is not Outcome.SERVED:
            exchange = classify_throttling(exchange, self.settings.throttle_pattern)
        if exchange.outcome in (Outcome.UNAVAILABLE, Outcome.SERVER_ERROR):
            exchange = replace(exchange, failure_count=failure_count + 1)
        if self._received_bytes <= limits.RUN_BYTES:
            self.history.append(exchange)
        recording.record_exchanges([exchange])
        # One emoji makes Python store the whole text at four bytes a character.
        body = exchange.body
        self._received_bytes += max(limits.estimate_size(body.encode(errors="replace")), sys.getsizeof(body))
        if self._received_bytes > limits.RUN_BYTES:
            self.clock.declare_outage(f"The target sent more than the limit of {limits.RUN_BYTES // limits.MIB} MiB.")
        return exchange

    def _transmit(self, request: Request, options: SendOptions) -> Exchange:
        def after_sending() -> None:
            if options.after_sending:
                options.after_sending()
            if options.disconnect is Disconnect.AFTER_SENDING:
                raise TransportFailure("the suite disconnected after sending")

        reader = ResponseReader(request, options.listener)
        headers = {
            name.encode(): value.encode(errors="replace") for name, value in {**_HEADERS, **request.headers}.items()
        }
        outgoing = httpx.Request(request.method, parse_url(request.url), headers=headers, content=request.body or None)
        timeout = options.seconds or self.settings.request_timeout
        is_new = options.new_connection or options.disconnect is not None
        sending = self._pool.send(outgoing, timeout, is_new=is_new, after_sending=after_sending)
        try:
            with sending as (response, connection):
                reader.status, reader.headers = response.status_code, response.headers
                if options.disconnect is Disconnect.AFTER_HEADERS and response.is_success:
                    raise TransportFailure("the suite disconnected after the response headers")
                _read_response(reader, response, connection, options)
        except (TransportFailure, LimitExceeded) as failure:
            reader.failure = str(failure)
        return reader.build_exchange()

    def _track_availability(self, exchange: Exchange) -> None:
        if self.clock.is_halted or exchange.is_resumable or exchange.outcome is Outcome.THROTTLED:
            return
        with self._lock:
            self._unavailable_count = self._unavailable_count + 1 if exchange.outcome is Outcome.UNAVAILABLE else 0
            is_served = exchange.outcome is Outcome.SERVED and exchange.message is not None
            if is_served and exchange.sent_at >= self.rate_limiter.paused_until:
                self._throttled_rounds = 0
            if self._unavailable_count >= limits.FAILURES_BEFORE_OUTAGE:
                self.clock.declare_outage(f"The target stopped responding during the run: {exchange}.")


def get_redirect_url(url: str, exchange: Exchange) -> str | None:
    with suppress(httpx.InvalidURL, KeyError):
        return str(httpx.URL(url).join(exchange.headers["location"]))
    return None


def _read_response(
    reader: ResponseReader, response: httpx.Response, connection: Connection, options: SendOptions
) -> None:
    chunks = iter_bounded_body(response, connection)
    if not reader.is_event_stream:
        reader.read_body(chunks)
        return
    if options.on_stream:
        options.on_stream(connection)
    reader.read_events(chunks)
    # Most servers end the stream here. Reading to its end keeps the connection, and shows frames after the response.
    connection.deadline = reader.sent_at + reader.seconds + _DRAIN_SECONDS
    with suppress(httpx.HTTPError, LimitExceeded):
        reader.body += b"".join(chunks).decode(errors="replace").strip()
