"""The reference server's calls per second, compared with a minimal server on the same SDK."""

import asyncio
import json
import re
import sys
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path

import httpx

from benchmarks.measurement import BenchmarkContext, Measurement, MeasurementError
from processes import launch_reference
from third_party import find_free_port, start_server

_CONNECTIONS = 16
_REVISION = "2026-07-28"
_META = {"io.modelcontextprotocol/protocolVersion": _REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
_CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get_account", "_meta": _META}}


def measure_throughput(context: BenchmarkContext) -> Iterator[Measurement]:
    bare_port = find_free_port()
    bare_command = [sys.executable, str(Path(__file__).with_name("bare_server.py")), str(bare_port)]
    with launch_reference() as path, start_server(bare_command, bare_port, context.directory / "bare.log"):
        profile = tomllib.loads(path.read_text())
        ports, token = (httpx.URL(profile["url"]).port or 0, bare_port), _request_token(profile)
        # Interleaved, so that both run under the same system load.
        rounds = [
            [asyncio.run(_measure_call_rate(port, token, context.scale_size(2))) for port in ports] for _ in range(3)
        ]
    reference_rate, bare_rate = map(max, zip(*rounds, strict=True))
    details = f"{reference_rate:,.0f} against {bare_rate:,.0f} stateless reads a second, on {_CONNECTIONS} connections"
    yield Measurement(
        "The reference server against a bare one", reference_rate / bare_rate, "times", details, minimum=0.7
    )


def _request_token(profile: dict) -> str:
    owner = profile["identities"]["owner"]
    form = {"grant_type": "client_credentials", "scope": owner["scope"], "resource": profile["url"]}
    client = (owner["client_id"], owner["client_secret"])
    issued = httpx.post(f"{profile['oauth']['issuer']}/oauth/token", data=form, auth=client, trust_env=False)
    return str(issued.raise_for_status().json()["access_token"])


async def _measure_call_rate(port: int, token: str, seconds: float) -> float:
    """Use raw sockets, because an HTTP client would use more CPU than either server."""
    body = json.dumps(_CALL)
    request = (
        f"POST /mcp HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n"
        "Accept: application/json, text/event-stream\r\nContent-Type: application/json\r\n"
        f"MCP-Protocol-Version: {_REVISION}\r\nMcp-Method: tools/call\r\nMcp-Name: get_account\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()
    start_time = time.perf_counter()

    async def call_until_deadline() -> int:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        call_count = 0
        while time.perf_counter() < start_time + seconds:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            length = re.search(rb"content-length: (\d+)", head, re.IGNORECASE)
            response_body = await reader.readexactly(int(length[1]) if length else 0)
            if b'"structuredContent"' not in response_body:
                raise MeasurementError(f"A call was not served: {(head + response_body)[:300]!r}")
            call_count += 1
        writer.close()
        return call_count

    call_count = await asyncio.wait_for(
        asyncio.gather(*(call_until_deadline() for _ in range(_CONNECTIONS))), seconds + 60
    )
    return sum(call_count) / (time.perf_counter() - start_time)
