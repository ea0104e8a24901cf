"""Runs the official SDK's client, under the suite's own rate limiter and size limits."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import dataclass, field
from typing import Any
lazy import asyncio

lazy import httpx2
lazy from mcp import Client
lazy from mcp.client.streamable_http import streamable_http_client

from mcp_acceptance import __version__
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.network import build_tls_context, get_proxy_settings
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.steps import build_arguments
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.profile.placeholders import fill_text

_CALL_COUNT = 8
_MAX_RUNS = 4


@dataclass(frozen=True, repr=False)
class OfficialClientSession:
    error: str | None
    """Completes "The official client ...". It occurred in two runs that had no transient fault."""
    controls: tuple[Exchange, ...]
    """`steps.read` by the suite's own client, before and after."""


@dataclass
class _Progress:
    stage: str = "connect"
    statuses: set[int] = field(default_factory=set)
    unanswered_count: int = 0
    is_too_large: bool = False


@experiment(requires=["steps.read"])
def OFFICIAL_CLIENT_SESSION(context: RevisionContext) -> OfficialClientSession:
    owner, errors = context.owner, list[str]()
    context.require_credential(control := owner.run_read_step().exchange)
    require_served(control, "the suite's own client can run steps.read")
    reason = Transient("The official client failed once, and could not be run again.")
    for _ in range(_MAX_RUNS):
        try:
            error = _find_client_error(owner)
        except Transient as transient:
            reason = transient
            continue
        if not error or errors:
            return OfficialClientSession(error, (control, owner.run_read_step().exchange))
        errors.append(error)
    raise reason


def _find_client_error(owner: IdentityClient) -> str | None:
    progress, http_client, policy = _Progress(), owner.session.http_client, owner.context.policy
    http_client.reserve_external_calls(owner.name, _CALL_COUNT)
    # Naming the class imports the SDK now, so that the import does not count towards the timeout.
    session = _run_client(Client, owner, progress)
    try:
        asyncio.run(asyncio.wait_for(session, 3 * policy.request_timeout))
    except Exception as error:
        cause: BaseException = error
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if progress.is_too_large:
            raise Inconclusive(f"When the official client tried to {progress.stage}, {limits.TOO_LARGE}.") from None
        if 429 in progress.statuses or http_client.is_throttling_text(str(cause)):
            http_client.rate_limiter.pause(policy.settle + 1)
            raise Transient("The official client was throttled.") from None
        no_response = f"The official client got no usable response when it tried to {progress.stage}."
        if isinstance(cause, TimeoutError | httpx2.TimeoutException):
            raise Inconclusive(no_response) from None
        is_unavailable = progress.unanswered_count or progress.statuses & {408, 502, 503, 504}
        if isinstance(cause, httpx2.TransportError) or is_unavailable:
            raise Transient(no_response) from None
        # A validation error ends with the input, which may be a customer's data.
        detail = str(cause).partition("[type=")[0]
        return f"could not {progress.stage}: {type(cause).__name__}: {format_excerpt(detail)}"
    return None


async def _run_client(client_class: type[Client], owner: IdentityClient, progress: _Progress) -> None:
    context, url = owner.context, owner.session.url
    step, values = context.get_step("read"), owner.get_read_subject().values

    async def record_request(request: Any) -> None:
        progress.unanswered_count += request.method == "POST"

    async def record_response(response: Any) -> None:
        progress.unanswered_count -= response.request.method == "POST"
        progress.statuses.add(response.status_code)
        _limit_body(response, progress)
        context.run.secrets.hide_value(response.headers.get("mcp-session-id", ""))

    http = httpx2.AsyncClient(
        headers={**owner.session.credential(), **step.headers, "User-Agent": f"mcp-acceptance/{__version__}"},
        timeout=context.policy.request_timeout,
        verify=build_tls_context(context.profile.network) if url.startswith("https") else False,
        **get_proxy_settings(context.profile.network, get_origin(url)),
        event_hooks={"request": [record_request], "response": [record_response]},
    )
    transport = streamable_http_client(url, http_client=http)
    mode = context.revision if context.is_stateless else "legacy"
    # It would match a schema's patterns with no time limit. `schema.output` judges the result instead.
    async with http, client_class(transport, mode=mode, validate_tool_results=False) as client:
        progress.stage = "list the tools"
        tool, cursor = owner.get_tool_name("read"), None
        page_count = len(owner.get_listing("tools").pages) if context.has_capability("tools") else 0
        for _ in range(min(page_count, limits.LISTING_PAGES)):
            cursor = (await client.list_tools(cursor=cursor)).next_cursor
            if not cursor:
                break
        progress.stage = "make the read call"
        if not tool:
            await client.read_resource(fill_text(str(step.resource), values))
        elif (result := await client.call_tool(tool, build_arguments(owner, "read", values))).is_error:
            with suppress(AttributeError, IndexError):
                raise RuntimeError(result.content[0].text)  # type: ignore[union-attr]
            raise RuntimeError("a tool error")


def _limit_body(response: Any, progress: _Progress) -> None:
    """Decode the body before the client does, so as to stop at the limit."""
    encoded = httpx2.Response(response.status_code, headers=response.headers.copy(), stream=response.stream)

    class BoundedStream(httpx2.AsyncByteStream):
        async def __aiter__(self) -> AsyncIterator[bytes]:
            remaining_bytes = limits.RESPONSE_BYTES
            async with aclosing(encoded.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if (remaining_bytes := remaining_bytes - limits.estimate_size(chunk)) < 0:
                        progress.is_too_large = True
                        raise httpx2.ReadError(limits.TOO_LARGE)
                    yield chunk

        async def aclose(self) -> None:
            await encoded.aclose()

    response.headers.pop("content-encoding", None)
    response.stream = BoundedStream()
