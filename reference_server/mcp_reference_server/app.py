"""The HTTP routes: MCP, the issuer, and the approver's and operator's endpoints."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl

import anyio
from mcp.server.transport_security import RequestBodyLimitMiddleware
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from mcp_reference_server.authenticator import METADATA_PATH
from mcp_reference_server.authorization import build_error_response
from mcp_reference_server.catalog import CURRENT, NEXT
from mcp_reference_server.clients import OPERATE, Client
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.issuer import Form
from mcp_reference_server.logs import ALLOWED, DENIED
from mcp_reference_server.service import Service

MAX_BODY_BYTES = 1024 * 1024
_CLEANUP_INTERVAL = 600

Action = Callable[[Exchange], Json]


def create_app(service: Service) -> ASGIApp:
    issuer, authenticator = service.issuer, service.authenticator

    def create_endpoint(action: Action) -> Callable[[Request], Awaitable[Response]]:
        async def handle_request(request: Request) -> Response:
            exchange = Exchange(request.scope, request.receive, await request.body())
            try:
                response: Response = JSONResponse(action(exchange), headers={"Cache-Control": "no-store"})
            except HttpError as error:
                service.audit_log.record_outcome(exchange, DENIED, error.reason)
                response = build_error_response(error)
            service.server_log.log_request(exchange, response.status_code)
            return response

        return handle_request

    def create_public_route(path: str, action: Action) -> Route:
        return Route(path, create_endpoint(action))

    def create_client_route(path: str, action: Callable[[Client, Form], Json]) -> Route:
        def run_action(exchange: Exchange) -> Json:
            form = dict(parse_qsl(exchange.body.decode(errors="replace")))
            return action(issuer.authenticate_client(exchange.headers.get("authorization", ""), form), form)

        return Route(path, create_endpoint(run_action), methods=["POST"])

    def create_bearer_route(path: str, action: Action) -> Route:
        def run_action(exchange: Exchange) -> Json:
            exchange.caller = authenticator.authenticate_request(exchange)
            result = action(exchange)
            service.audit_log.record_outcome(exchange, ALLOWED)
            return result

        return Route(path, create_endpoint(run_action), methods=["POST"])

    def switch_release(exchange: Exchange) -> Json:
        service.scopes.require_scope(exchange, OPERATE)
        release = exchange.scope["path_params"]["release"]
        if release not in (CURRENT, NEXT):
            raise HttpError(404, "not_found", f"The releases are {CURRENT} and {NEXT}.")
        service.catalog.set_release(release)
        return {"release": release}

    async def delete_expired_rows() -> None:
        while True:
            await anyio.sleep(_CLEANUP_INTERVAL)
            service.database.delete_expired_rows(time.time())

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        async with service.protocol.run_session_managers(), anyio.create_task_group() as tasks:
            tasks.start_soon(delete_expired_rows)
            yield
            tasks.cancel_scope.cancel()

    routes = [
        *(Route(path, service.authorization) for path in service.authorization.get_paths()),
        create_public_route(
            METADATA_PATH + "{path:path}",
            lambda exchange: authenticator.get_metadata(exchange.scope["path_params"]["path"]),
        ),
        create_public_route("/.well-known/oauth-authorization-server", lambda exchange: issuer.get_metadata()),
        create_public_route("/oauth/jwks", lambda exchange: issuer.get_jwks()),
        create_client_route("/oauth/token", issuer.issue_token),
        create_client_route("/oauth/revoke", issuer.revoke_token),
        create_client_route("/oauth/introspect", issuer.introspect_token),
        create_bearer_route(
            "/approvals/{id}",
            lambda exchange: service.approvals.grant_approval(exchange, exchange.scope["path_params"]["id"]),
        ),
        create_bearer_route("/operator/release/{release}", switch_release),
    ]
    return RequestBodyLimitMiddleware(Starlette(routes=routes, lifespan=lifespan), MAX_BODY_BYTES)
