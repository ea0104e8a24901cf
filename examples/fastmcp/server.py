"""Notes on FastMCP, with opaque tokens that it introspects and caches."""

from fastmcp import FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import RemoteAuthProvider
from fastmcp.server.auth.providers.introspection import IntrospectionTokenVerifier
from fastmcp.server.dependencies import get_access_token, get_http_headers
from notes import CLIENT, INTROSPECTION, ISSUER, PORT, SCOPES, URL, Note, Notes

verifier = IntrospectionTokenVerifier(
    introspection_url=INTROSPECTION,
    client_id=CLIENT[0],
    client_secret=CLIENT[1],
    required_scopes=SCOPES,
    audience=URL,
    cache_ttl_seconds=3,
)
server = FastMCP("notes", auth=RemoteAuthProvider(verifier, [ISSUER], base_url=URL.removesuffix("/mcp")))


def get_caller_notes() -> Notes:
    return Notes(get_access_token().claims, ToolError, trace=get_http_headers().get("traceparent"))


@server.tool
async def add_note(title: str, body: str, request_key: str | None = None) -> Note:
    """Add a note. A repeated request_key returns the original note."""
    return get_caller_notes().add(title, body, request_key)


@server.tool(annotations={"readOnlyHint": True})
async def get_note(note_id: str) -> Note:
    """Read one note."""
    return get_caller_notes().get(note_id)


@server.tool(annotations={"readOnlyHint": True})
async def search_notes(query: str = "") -> list[Note]:
    """Find notes by title."""
    return get_caller_notes().search(query)


@server.tool
async def edit_note(note_id: str, body: str) -> Note:
    """Replace a note's body."""
    return get_caller_notes().edit(note_id, body)


@server.tool(annotations={"destructiveHint": True})
async def delete_note(note_id: str) -> Note:
    """Delete a note."""
    return get_caller_notes().delete(note_id)


@server.resource("notes://{note_id}", name="note")
async def read_note(note_id: str) -> str:
    """A note as text."""
    return "{title}\n\n{body}".format_map(get_caller_notes().get(note_id))


server.run(transport="http", host="127.0.0.1", port=PORT, show_banner=False)
