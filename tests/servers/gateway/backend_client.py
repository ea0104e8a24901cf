"""The gateway's HTTP client for the backend."""

import asyncio
import http.client
import json
import secrets
import socket
import threading
import time
from contextlib import closing

from mcp_acceptance.mocks.backend import Backend
from mcp_acceptance.mocks.http_server import serve_forever

from stdlib_mcp.calls import META_PREFIX, STATELESS_REVISION, RpcError, ToolError


class NoResponseError(Exception):
    """The backend connection failed or timed out before a response arrived."""


class BackendClient:
    timeout = 3
    max_attempts = 2

    def __init__(self):
        self.control_key, self.backend_token = secrets.token_hex(16), f"bk_{secrets.token_hex(14)}"
        listener = socket.create_server(("127.0.0.1", 0))
        self.port = listener.getsockname()[1]
        backend_coroutine = serve_forever(listener, Backend(self.control_key).handle_request)
        threading.Thread(target=asyncio.run, args=(backend_coroutine,), daemon=True).start()

    def request(self, call, method, params):
        for retries_left in reversed(range(self.max_attempts)):
            try:
                response, body = self.post_message(call, method, params)
            except NoResponseError as error:
                return self.handle_no_response(error)
            if response.status != 429:
                break
            retry_after = int(response.headers["Retry-After"])
            if not retries_left:
                raise ToolError(f"The backend is rate limited; retry in {retry_after} seconds.")
            self.wait_before_retry(retry_after)
        if response.status >= 500:
            raise self.build_status_error(response.status, body)
        message = json.loads(body)
        if error := message.get("error"):
            raise RpcError(error["code"], error["message"])
        return {name: value for name, value in message["result"].items() if name not in ("resultType", "_meta")}

    def post_message(self, call, method, params):
        meta = {META_PREFIX + "protocolVersion": STATELESS_REVISION, META_PREFIX + "clientCapabilities": {}}
        params = params | {"_meta": meta | params.get("_meta", {})}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=self.timeout)) as connection:
            try:
                connection.request("POST", "/mcp", json.dumps(message), self.build_headers(call))
                response = connection.getresponse()
                return response, response.read().decode()
            except OSError as error:
                raise NoResponseError from error

    def build_headers(self, call):
        key_header = {"Idempotency-Key": call.headers["Idempotency-Key"]} if "Idempotency-Key" in call.headers else {}
        return {
            "Authorization": f"Bearer {self.backend_token}",
            "MCP-Protocol-Version": STATELESS_REVISION,
            **key_header,
        }

    def wait_before_retry(self, seconds):
        time.sleep(seconds)

    def handle_no_response(self, error):
        raise ToolError("The backend did not respond, so the outcome is unknown.")

    def build_status_error(self, status, body):
        return ToolError(f"The backend failed with HTTP {status}.")
