"""Notes on version 2 of the official Python SDK. It checks a token's audience only with --validate-resource."""

import sys
from typing import Annotated

from introspection import Verifier, build_auth_settings
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import Elicit, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from notes import PORT, Note, Notes
from pydantic import BaseModel

settings = {"validate_token_resource": True} if "--validate-resource" in sys.argv else {}
server = MCPServer("notes", token_verifier=Verifier(), auth=build_auth_settings(**settings))


class Consent(BaseModel):
    confirm: bool


def get_caller_notes() -> Notes:
    return Notes(get_access_token().claims, ToolError)


def request_consent(note_id: str, channel: str) -> Elicit[Consent]:
    return Elicit(f"Publish note {note_id} on {channel}?", Consent)


@server.tool()
async def add_note(title: str, body: str) -> Note:
    """Add a note."""
    return get_caller_notes().add(title, body)


@server.tool()
async def get_note(note_id: str) -> Note:
    """Read one note."""
    return get_caller_notes().get(note_id)


@server.tool()
async def search_notes(query: str = "") -> list[Note]:
    """Find notes by title."""
    return get_caller_notes().search(query)


@server.tool()
async def publish_note(note_id: str, channel: str, consent: Annotated[Consent, Resolve(request_consent)]) -> Note:
    """Publish a note, after the user approves."""
    if not consent.confirm:
        raise ToolError("The user did not approve.")
    return get_caller_notes().publish(note_id, channel=channel)


server.run("streamable-http", host="127.0.0.1", port=PORT)
