"""Adapts the components to the `mcp` SDK, which implements both protocol revisions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server import NotificationOptions, Server
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.context import ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from starlette.types import Receive, Scope, Send

from mcp_reference_server.catalog import Catalog
from mcp_reference_server.errors import RpcError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.methods import HANDLERS, Methods
from mcp_reference_server.sessions import Sessions

Context = ServerRequestContext[Any, Any]
_FORM_CAPABILITY = types.ClientCapabilities(
    elicitation=types.ElicitationCapability(form=types.FormElicitationCapability())
)
_POLL_INTERVAL = 0.2


class SdkAdapter(Server[Any]):
    def __init__(self, methods: Methods, sessions: Sessions, catalog: Catalog) -> None:
        self._mcp_methods, self._sessions, self._catalog = methods, sessions, catalog
        self._bus = InMemorySubscriptionBus()
        self._changed = anyio.Event()
        super().__init__(
            "card-disputes",
            version="1.0.0",
            instructions=methods.instructions,
            get_tool_input_schema=lambda name: None,  # No argument is mirrored in a header.
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.middleware.clear()  # The audit log carries the trace id; no spans are exported.
        for method in HANDLERS:
            self.add_request_handler(method, types.RequestParams, self._dispatch_request)
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._notify_session)
        # A stateless call sends nothing before its result and never waits, so it needs no event stream.
        self._stateless = StreamableHTTPSessionManager(self, json_response=True)
        self._handshake = StreamableHTTPSessionManager(
            self, json_response=sessions.uses_json_responses, stateless=not sessions.is_enabled
        )

    def create_initialization_options(self, *args: Any, **kwargs: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=self._sessions.is_enabled))

    async def handle_request(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange: Exchange = scope["exchange"]
        if exchange.is_stateless:
            await self._stateless.handle_request(scope, receive, send)
        else:
            owner = self._sessions.get_owner(exchange)
            scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=owner, scopes=[]))
            await self._handshake.handle_request(scope, receive, send)

    @asynccontextmanager
    async def run_session_managers(self) -> AsyncIterator[None]:
        async with self._stateless.run(), self._handshake.run(), anyio.create_task_group() as tasks:
            tasks.start_soon(self._announce_changes)
            yield
            tasks.cancel_scope.cancel()

    async def _dispatch_request(self, context: Context, params: types.RequestParams) -> Json:
        assert context.request is not None
        exchange: Exchange = context.request.scope["exchange"]

        async def elicit_form(message: str, form: Json) -> Json:
            related_request_id = context.request_id if self._sessions.elicits_in_responses else None
            return (await context.session.elicit_form(message, form, related_request_id)).model_dump()

        exchange.elicit_form = elicit_form if context.session.can_send_request else None
        exchange.can_elicit = context.session.check_client_capability(_FORM_CAPABILITY) and bool(
            exchange.elicit_form or exchange.is_stateless
        )
        try:
            return await self._mcp_methods.handle_request(exchange)
        except RpcError as error:
            raise MCPError(error.code, str(error)) from None

    async def _announce_changes(self) -> None:
        catalog = self._catalog
        announced_release = catalog.get_release()
        while catalog.announces_changes:
            await anyio.sleep(_POLL_INTERVAL)
            if (release := catalog.get_release()) != announced_release:
                announced_release = release
                self._changed.set()
                self._changed = anyio.Event()
                await self._bus.publish(ToolsListChanged())

    async def _notify_session(self, context: Context, params: types.NotificationParams) -> None:
        """Send tool list changes to one session, until the end of the session cancels this task."""
        while self._sessions.is_enabled:
            await self._changed.wait()
            await context.session.send_tool_list_changed()
