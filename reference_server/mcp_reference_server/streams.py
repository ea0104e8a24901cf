"""Ends a long-lived stream when its token expires or is revoked."""

import anyio
from starlette.types import ASGIApp, Message, Send

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.component import Component
from mcp_reference_server.errors import HttpError
from mcp_reference_server.exchange import Exchange
from mcp_reference_server.verifier import TokenVerifier

CHECK_INTERVAL = 0.5


class Streams(Component):
    verifier: TokenVerifier
    authenticator: Authenticator

    is_stopping = False

    def can_continue(self, exchange: Exchange) -> bool:
        try:
            self.verifier.verify_token(self.authenticator.get_token(exchange))
        except HttpError:
            return False
        return True

    async def serve_stream(self, app: ASGIApp, exchange: Exchange, send: Send) -> None:
        is_response_open = False

        async def receive() -> Message:
            while True:
                with anyio.move_on_after(CHECK_INTERVAL):
                    return await exchange.receive()
                if self.is_stopping or not self.can_continue(exchange):
                    # A simulated disconnect reuses the SDK's cleanup.
                    return {"type": "http.disconnect"}

        async def send_and_track(message: Message) -> None:
            nonlocal is_response_open
            is_response_open = message["type"] == "http.response.start" or message.get("more_body", False)
            await send(message)

        await app(exchange.scope, receive, send_and_track)
        if is_response_open:
            await send({"type": "http.response.body"})
