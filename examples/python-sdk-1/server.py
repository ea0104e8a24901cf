"""Notes on version 1 of the official Python SDK. Up to 1.27.1, a session serves anyone who has a token and its id."""

from introspection import Verifier, build_auth_settings
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.fastmcp import FastMCP
from mcp.server.fastmcp.exceptions import ToolError
from notes import PORT, URL, Note, Notes

server = FastMCP("notes", port=PORT, token_verifier=Verifier(audience=URL), auth=build_auth_settings())


def get_caller_notes() -> Notes:
    sender = server.get_context().request_context.request.user.access_token.claims
    return Notes(get_access_token().claims, ToolError, sent_by=sender["tenant"])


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


server.run("streamable-http")
