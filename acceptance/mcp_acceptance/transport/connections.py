"""HTTP connections whose exchanges end by a deadline and within a size limit, whatever the server does."""

import socket
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from mcp_acceptance.model import limits
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.request_barrier import wait_at_barrier

# The expiry is shorter than any common server's, so that no request is sent on a connection that is being closed.
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=1.5)
_WATCHDOG_INTERVAL = 0.05
_HEADERS_SENT = ".send_request_body.started"
_BODY_SENT = ".receive_response_headers.started"


class TransportFailure(Exception):
    """No complete response arrived."""


class LimitExceeded(Exception):
    """The response is larger than a limit."""


@dataclass(eq=False)
class Connection:
    """It carries one exchange at a time, so that the watchdog can abort that exchange."""

    client: httpx.Client
    deadline: float = 0
    ignores_halt: bool = False
    was_aborted: bool = False
    raw_socket: socket.socket | None = None
    after_sending: Callable[[], None] | None = field(default=None, repr=False)

    def handle_trace_event(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self.raw_socket = info["return_value"].get_extra_info("socket")
        elif event.endswith(_HEADERS_SENT) and info["request"].method != b"CONNECT":
            wait_at_barrier()
        elif event.endswith(_BODY_SENT) and self.after_sending and info["request"].method != b"CONNECT":
            self.after_sending()

    def abort(self) -> None:
        self.was_aborted = True
        if self.raw_socket:
            with suppress(OSError):
                # `SSLSocket.shutdown` would race with the thread that is reading.
                socket.socket.shutdown(self.raw_socket, socket.SHUT_RDWR)


class ConnectionPool:
    def __init__(self, clock: Clock, create_client: Callable[[str, httpx.Limits], httpx.Client]) -> None:
        """`create_client` takes an origin."""
        self._clock = clock
        self._create_client = create_client
        self._lock = threading.Lock()
        self._idle: dict[str, list[Connection]] = {}
        self._busy: set[Connection] = set()
        self._closed = threading.Event()
        threading.Thread(target=self._enforce_deadlines, daemon=True).start()

    @contextmanager
    def send(
        self, request: httpx.Request, timeout: float, *, is_new: bool, after_sending: Callable[[], None] | None
    ) -> Iterator[tuple[httpx.Response, Connection]]:
        origin = get_origin(str(request.url))
        with self._lock:
            idle = self._idle.setdefault(origin, [])
            connection = idle.pop() if idle and not is_new else Connection(self._create_client(origin, _ONE_CONNECTION))
            connection.deadline, connection.ignores_halt = time.monotonic() + timeout, self._clock.ignores_interrupts
            connection.after_sending = after_sending
            self._busy.add(connection)
        # A read timeout would be reset by every byte of a slow response, so the watchdog ends reads.
        request.extensions = {"timeout": {"connect": timeout}, "trace": connection.handle_trace_event}
        is_reusable = False
        try:
            response = connection.client.send(request, stream=True)
            try:
                yield response, connection
            finally:
                response.close()
            is_reusable = not is_new
        except (httpx.HTTPError, httpx.InvalidURL, OSError, zlib.error) as error:
            is_late = time.monotonic() >= connection.deadline
            raise TransportFailure(
                f"no complete response within {timeout:g} s" if is_late else f"{type(error).__name__}: {error}"
            ) from None
        finally:
            with self._lock:
                self._busy.discard(connection)
                if is_reusable and not connection.was_aborted and not self._closed.is_set():
                    idle.append(connection)
                else:
                    connection.client.close()

    def close(self) -> None:
        self._closed.set()
        with self._lock:
            for connection in self._busy:
                connection.abort()
            for connections in self._idle.values():
                while connections:
                    connections.pop().client.close()

    def _enforce_deadlines(self) -> None:
        while not self._closed.wait(_WATCHDOG_INTERVAL):
            with self._lock:
                for connection in self._busy:
                    if time.monotonic() >= connection.deadline or (
                        self._clock.is_halted and not connection.ignores_halt
                    ):
                        connection.abort()


def iter_bounded_body(response: httpx.Response, connection: Connection) -> Iterator[bytes]:
    """Yield the decoded body, decompressing no more than `limits.RESPONSE_BYTES`."""
    encoding = response.headers.get("content-encoding", "").lower()
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32) if encoding in ("gzip", "deflate") else None
    remaining_bytes = limits.RESPONSE_BYTES
    for raw in response.iter_raw():
        chunk = decompressor.decompress(raw, remaining_bytes + 1) if decompressor else raw
        remaining_bytes -= max(limits.estimate_size(chunk), len(raw))
        if remaining_bytes < 0:
            raise LimitExceeded(limits.TOO_LARGE)
        yield chunk
    if connection.was_aborted:
        raise httpx.ReadError("the connection was aborted")
