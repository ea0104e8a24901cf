"""A handshake-era server may send an elicitation on the session's GET stream, where nothing names the call."""

import threading
from concurrent.futures import Future, wait

from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.protocol.session import READ, RequestOptions, Session
from mcp_acceptance.protocol.streams import HEADERS_SECONDS, Stream
from mcp_acceptance.transport.concurrency import run_in_background

_STREAM_SECONDS = 24 * 3600


class GetStreamListener:
    """Keeps that stream open and sends one call at a time, so that any elicitation belongs to that call."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._stream: Future[Stream] | None = None
        self._options = READ
        self._messages: list[Json] = []

    def request(self, method: str, params: Json, options: RequestOptions) -> tuple[Exchange, list[Json]]:
        """Return the exchange, and the messages that arrived on the stream meanwhile."""
        with self._lock:
            if failed_handshake := self._session.open(options):
                return failed_handshake, []
            self._open_stream()
            self._options, self._messages = options, []
            try:
                return self._session.request(method, params, options), list(self._messages)
            finally:
                self._options = READ

    def _open_stream(self) -> None:
        previous = self._stream.result() if self._stream and self._stream.done() else None
        if self._session.id and (not self._stream or (previous and previous.was_opened and not previous.is_open)):
            self._stream = run_in_background(
                lambda: Stream(self._session, _STREAM_SECONDS, listener=self._handle_message)
            )
            wait([self._stream], HEADERS_SECONDS)

    def _handle_message(self, message: Json) -> None:
        self._messages.append(message)
        self._session.build_request_handler(self._options)(message)
