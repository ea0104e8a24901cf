"""Notes on FastMCP, with the options and middleware named on the command line."""

import asyncio
import json
import logging
import os
import sys
import uuid
from pathlib import Path

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.server.auth import RemoteAuthProvider, require_scopes
from fastmcp.server.auth.providers.introspection import IntrospectionTokenVerifier
from fastmcp.server.auth.providers.jwt import JWTVerifier
from fastmcp.server.dependencies import get_access_token, get_http_headers
from fastmcp.server.event_store import EventStore
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.server.middleware.error_handling import ErrorHandlingMiddleware
from fastmcp.server.middleware.logging import StructuredLoggingMiddleware
from fastmcp.server.middleware.rate_limiting import RateLimitingMiddleware
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from notes import CLIENT, INTROSPECTION, ISSUER, PORT, URL, Note, Notes
from starlette.responses import Response

OPTIONS = set(sys.argv[1:])
WRITE = require_scopes("notes:write")
FORM = {"type": "object", "properties": {"value": {"type": "boolean"}}, "required": ["value"]}
consumed_states = set()

if "shared-key" in OPTIONS:
    verifier = JWTVerifier(public_key=os.environ["EXAMPLE_SECRET"], algorithm="HS256", issuer=ISSUER, audience=URL)
else:
    verifier = IntrospectionTokenVerifier(
        introspection_url=INTROSPECTION,
        client_id=CLIENT[0],
        client_secret=CLIENT[1],
        audience=None if "any-audience" in OPTIONS else URL,
        cache_ttl_seconds=next((int(name.partition("=")[2]) for name in OPTIONS if "token-cache=" in name), None),
    )

logging.basicConfig(filename="middleware.log")
(logger := logging.getLogger("requests")).setLevel(logging.INFO)
MIDDLEWARE = {
    "errors": ErrorHandlingMiddleware(logger=logger),
    "log": StructuredLoggingMiddleware(logger=logger),
    "log-payloads": StructuredLoggingMiddleware(logger=logger, include_payloads=True),
    "one-bucket": RateLimitingMiddleware(5, 20),
    "tenant-buckets": RateLimitingMiddleware(5, 20, lambda _: get_access_token().claims["tenant"]),
    "response-cache": ResponseCachingMiddleware(),
}
server = FastMCP(
    "notes",
    auth=RemoteAuthProvider(verifier, [ISSUER], base_url=URL.removesuffix("/mcp")),
    middleware=[middleware for name, middleware in MIDDLEWARE.items() if name in OPTIONS],
    mask_error_details="mask-errors" in OPTIONS,
    list_page_size=2 if "pages" in OPTIONS else None,
)


def get_caller_notes() -> Notes:
    return Notes(get_access_token().claims, ToolError, trace=get_http_headers().get("traceparent"))


@server.tool(auth=WRITE)
async def add_note(title: str, body: str, rank: int = 1, request_key: str | None = None) -> Note:
    await asyncio.sleep(0.3 if "slow" in OPTIONS else 0)
    return get_caller_notes().add(title, body, None if "ignore-keys" in OPTIONS else request_key)


@server.tool
async def get_note(note_id: str) -> Note:
    return get_caller_notes().get(note_id)


@server.tool
async def search_notes(query: str = "") -> list[Note]:
    return get_caller_notes().search(query)


@server.tool(auth=WRITE)
async def edit_note(note_id: str, body: str) -> Note:
    return get_caller_notes().edit(note_id, body)


@server.tool(auth=WRITE)
async def delete_note(note_id: str) -> Note:
    return get_caller_notes().delete(note_id)


@server.tool(auth=WRITE)
async def publish_note(note_id: str, channel: str, ctx: Context) -> Note | InputRequiredResult:
    message = f"Publish note {note_id} on {channel}?"
    if ctx.request_context.protocol_version < "2026":
        is_approved = getattr(await ctx.elicit(message, bool), "data", False)
    elif ctx.input_responses and (ctx.request_state or "trust-responses" in OPTIONS):
        response = ctx.input_responses["consent"]
        is_approved = (
            response.action == "accept" and response.content["value"] and ctx.request_state not in consumed_states
        )
        consumed_states.update([ctx.request_state] if "consume-approvals" in OPTIONS else [])
    else:
        request = ElicitRequest(params=ElicitRequestFormParams(message=message, requested_schema=FORM))
        return InputRequiredResult(input_requests={"consent": request}, request_state=uuid.uuid4().hex)
    if not is_approved:
        raise ToolError("The user did not approve.")
    return get_caller_notes().publish(note_id, channel=channel)


@server.resource("notes://{note_id}", name="note")
async def read_note(note_id: str) -> str:
    return "{title}\n\n{body}".format_map(get_caller_notes().get(note_id))


@server.custom_route("/edit-tool", ["PUT", "DELETE"])
async def toggle_edit_tool(request):
    (server.enable if request.method == "PUT" else server.disable)(names={"edit_note"})
    return Response(status_code=204)


def audit_denials(app):
    async def serve(scope, receive, send):
        async def send_and_audit(message):
            if message.get("status") in (401, 403):
                trace = dict(scope["headers"]).get(b"traceparent", b"").decode()
                with Path("audit.jsonl").open("a") as log:
                    print(json.dumps({"outcome": "denied", "trace": trace}), file=log)
            await send(message)

        await app(scope, receive, send_and_audit)

    return serve


if __name__ == "__main__":
    events = EventStore() if "event-store" in OPTIONS else None
    app = server.http_app(stateless_http="stateless" in OPTIONS, json_response="json" in OPTIONS, event_store=events)
    uvicorn.run(audit_denials(app), host="127.0.0.1", port=PORT)
