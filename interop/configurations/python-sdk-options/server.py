"""Notes on either major version of the official Python SDK, with the transport options that the arguments name."""

import sys
import uuid
from importlib.metadata import version

from introspection import Verifier, build_auth_settings
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.streamable_http import EventMessage, EventStore
from notes import PORT, URL, Note, Notes


class InMemoryEventStore(EventStore):
    """A minimal implementation. The SDK shares it among all sessions, and uses request ids as stream ids."""

    def __init__(self):
        self._events = {}

    async def store_event(self, stream_id, message):
        self._events[event_id := uuid.uuid4().hex] = (stream_id, message)
        return event_id

    async def replay_events_after(self, last_event_id, send_callback):
        if last_event_id not in self._events:
            return None
        stream_id, event_ids = self._events[last_event_id][0], list(self._events)
        for event_id in event_ids[event_ids.index(last_event_id) + 1 :]:
            stream, message = self._events[event_id]
            if stream == stream_id and message:
                await send_callback(EventMessage(message, event_id))
        return stream_id


auth_options = {"token_verifier": Verifier(audience=URL), "auth": build_auth_settings()}
transport = {
    "port": PORT,
    "stateless_http": "stateless" in sys.argv,
    "json_response": "json" in sys.argv,
    "event_store": InMemoryEventStore() if "event-store" in sys.argv else None,
}
if version("mcp").startswith("1."):
    from mcp.server.fastmcp import FastMCP

    server, transport = FastMCP("notes", **auth_options, **transport), {}
else:
    from mcp.server import MCPServer

    server = MCPServer("notes", **auth_options)


def get_caller_notes() -> Notes:
    return Notes(get_access_token().claims, LookupError)


@server.tool()
async def add_note(title: str, body: str, request_key: str | None = None) -> Note:
    return get_caller_notes().add(title, body, request_key)


@server.tool()
async def get_note(note_id: str) -> Note:
    return get_caller_notes().get(note_id)


@server.tool()
async def search_notes(query: str = "") -> list[Note]:
    return get_caller_notes().search(query)


server.run("streamable-http", **transport)
