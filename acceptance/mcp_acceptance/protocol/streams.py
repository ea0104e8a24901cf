"""A long-lived stream of notifications: a GET in the handshake era, `subscriptions/listen` in the stateless one."""

import threading
from collections.abc import Mapping
from contextlib import suppress

from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.protocol.session import RequestOptions, Session
from mcp_acceptance.transport.concurrency import run_in_background
from mcp_acceptance.transport.connections import Connection
from mcp_acceptance.transport.framing import Listener

HEADERS_SECONDS = 2
"""How long to wait for a stream to open. Some servers send its headers only with its first event."""


class Stream:
    def __init__(
        self,
        session: Session,
        seconds: float,
        headers: Mapping[str, str] | None = None,
        listener: Listener | None = None,
        notifications: Json | None = None,
    ) -> None:
        self._notifications = notifications or {"toolsListChanged": True}
        self._listener = listener
        self.messages: list[Json] = []
        self.exchange: Exchange | None = None
        self._connection: Connection | None = None
        self._responded = threading.Event()
        self._ended = threading.Event()
        options = RequestOptions(
            is_repeatable=True,
            expects_denial=True,
            new_connection=True,
            seconds=seconds,
            headers=headers or {},
            listener=self._handle_message,
            on_stream=self._handle_open,
        )
        self._is_stateless = session.is_stateless
        run_in_background(lambda: self._read_stream(session, options))
        self._responded.wait(session.http_client.settings.request_timeout)

    @property
    def was_opened(self) -> bool:
        return self._connection is not None

    @property
    def is_open(self) -> bool:
        return self.was_opened and not self._ended.is_set()

    def wait_for_end(self, seconds: float) -> bool:
        return self._ended.wait(max(0, seconds))

    def close(self) -> None:
        if self._connection and self.is_open:
            self._connection.abort()
            self._ended.wait(1)

    def _read_stream(self, session: Session, options: RequestOptions) -> None:
        try:
            # Reserved, so that it does not hold one of the few slots for requests in flight.
            with suppress(NoVerdict), session.http_client.rate_limiter.reserve_calls(0):
                if session.is_stateless:
                    params = {"notifications": self._notifications}
                    self.exchange = session.request("subscriptions/listen", params, options)
                else:
                    self.exchange = session.open() or session.send("GET", b"", options)
        finally:
            self._ended.set()
            self._responded.set()

    def _handle_open(self, connection: Connection) -> None:
        self._connection = connection
        if not self._is_stateless:
            self._responded.set()

    def _handle_message(self, message: Json) -> None:
        self.messages.append(message)
        self._responded.set()
        if self._listener:
            self._listener(message)
