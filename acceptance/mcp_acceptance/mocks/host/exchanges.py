"""Converts a request that a mock server received into the `Exchange` that a report shows."""

import json
import time

import httpx

from mcp_acceptance.mocks.http_server import Request, Response
from mcp_acceptance.model import exchange


def build_exchange(request: Request, response: Response | None, received_at: float) -> exchange.Exchange:
    url = f"http://{request.get_header('Host')}{request.path}{request.query and '?'}{request.query}"
    sent = exchange.Request(request.method, url, "host", dict(httpx.Headers(request.headers, "latin-1")), request.body)
    seconds = time.monotonic() - received_at
    if not response or response.events:
        return exchange.Exchange(sent, received_at, seconds, failure="the suite sent no reply")
    document, headers = response.document, httpx.Headers(response.headers)
    body = "" if document is None else json.dumps(document)
    message = document if isinstance(document, dict) and "jsonrpc" in document else None
    return exchange.Exchange(sent, received_at, seconds, response.status, headers, body, message)
