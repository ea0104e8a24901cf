"""`mcp-acceptance upstream`."""

import os
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path
lazy import asyncio

import click

from mcp_acceptance.model.backend import KEY_VARIABLE, MIN_KEY_LENGTH
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.plugin.options import parse_path
lazy from mcp_acceptance.drivers.run_context import RunContext
lazy from mcp_acceptance.mocks.backend import Backend
lazy from mcp_acceptance.mocks.http_server import serve_forever
lazy from mcp_acceptance.model.origins import is_loopback
lazy from mcp_acceptance.profile.loading import load_host_profile
lazy from mcp_acceptance.subjects.host.agent_host import AgentHost


@click.command(epilog=f"Its control routes need the key in {KEY_VARIABLE}, which the profile's [upstream] reads too.")
@click.option("--port", type=click.IntRange(0, 65535), default=9400, show_default=True, help="0 selects a free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--profile", metavar="FILE", type=parse_path, help="Instead, run the servers of this [host] profile.")
def upstream(port: int, host: str, profile: Path | None) -> None:
    """Run the backend to register behind a gateway, and print its URL.

    It has no access control, records each request, and injects the faults that the suite requests.
    """
    if profile:
        return _serve_host_mocks(profile)
    backend = Backend(_read_control_key())
    listener = _create_listener(host.strip("[] "), port)
    address, port = listener.getsockname()[:2]
    url = f"http://[{address}]:{port}/mcp" if ":" in address else f"http://{address}:{port}/mcp"
    if not is_loopback(url):
        click.echo("Warning: anyone who can reach this port can call the backend, and it speaks plain HTTP.", err=True)
    with listener, suppress(KeyboardInterrupt):
        click.echo(url)
        asyncio.run(serve_forever(listener, backend.handle_request))
    return None


def _serve_host_mocks(path: Path) -> None:
    """For a platform that tests a connection while it is being configured."""
    with closing(RunContext(load_host_profile(path))) as run, closing(AgentHost(run)) as host:
        if not (backend := host.fixed_backend):
            raise UsageError(f"{path}: each task gives the host its mcp_url, so there is nothing to configure.")
        urls = {"mcp_url": backend.mcp_url, "issuer": backend.issuer.url, "approval_url": backend.approval_url}
        with suppress(KeyboardInterrupt):
            for name, url in (urls | host.model_urls).items():
                click.echo(f"{name}: {url}")
            threading.Event().wait()


def _read_control_key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if len(key) < MIN_KEY_LENGTH or not (key.isascii() and key.isprintable()):
        raise UsageError(
            f"{KEY_VARIABLE} must hold a key of at least {MIN_KEY_LENGTH} ASCII characters, here and where the suite"
            f" runs. To make one: export {KEY_VARIABLE}=$(openssl rand -hex 24)"
        )
    return key


def _create_listener(host: str, port: int) -> socket.socket:
    if not host:
        raise UsageError("--host is empty. To listen on every interface, use 0.0.0.0.")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise UsageError(f"Cannot listen on {host}, port {port}: {error}") from None
