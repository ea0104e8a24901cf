"""The command line: bind a port, write the profile, print its path, serve until SIGTERM."""

import argparse
import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn

from mcp_reference_server.app import create_app
from mcp_reference_server.builds import select_builds
from mcp_reference_server.errors import StartupError
from mcp_reference_server.logs import ServerLogHandler
from mcp_reference_server.service import Service
from mcp_reference_server.settings import Settings


def _parse_seconds(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer of at least 1, got {text!r}")
    return int(text)


def _parse_origin(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.netloc or url.path.strip("/") or url.query:
        raise argparse.ArgumentTypeError(f"expected an origin such as https://mcp.bank.example, got {text!r}")
    return f"{url.scheme}://{url.netloc}"


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m mcp_reference_server", description="Serve card disputes over MCP.")
    add = parser.add_argument
    add("--data-dir", type=Path, required=True, metavar="DIR", help="holds the database, the logs and profile.toml")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=int, default=0, help="default: a free port")
    add("--public-url", type=_parse_origin, metavar="ORIGIN", help="the origin of the proxy or load balancer, if any")
    add("--defect", action="append", default=[], metavar="NAME", help="break one safeguard; may be repeated")
    add(
        "--variant", action="append", default=[], metavar="NAME", help="use other conforming behaviour; may be repeated"
    )
    add(
        "--waits",
        type=_parse_seconds,
        metavar="SECONDS",
        help="short token lifetime, revocation window and approval ttl",
    )
    add("--exit-with-parent", action="store_true", help="stop when the parent process exits")
    return parser


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise StartupError(f"cannot listen on {host} port {port}: {error}") from None
    # Connections inherit this. asyncio leaves it unset here, and each response would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _build_settings(options: argparse.Namespace, port: int) -> Settings:
    host = f"[{options.host}]" if ":" in options.host else options.host
    settings = Settings(options.data_dir.resolve(), options.public_url or f"http://{host}:{port}")
    if seconds := options.waits:
        lifetime = max(settings.token_lifetime, 10 * seconds)  # A revoked token must outlive the revocation window.
        return replace(
            settings,
            short_token_lifetime=seconds,
            revocation_window=seconds,
            approval_ttl=seconds,
            token_lifetime=lifetime,
        )
    return settings


class _Server(uvicorn.Server):
    def __init__(self, service: Service, profile: Path, parent_pid: int | None) -> None:
        config = uvicorn.Config(
            create_app(service),
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=300,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._service, self._profile, self._parent = service, profile, parent_pid

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        os.write(1, os.fsencode(self._profile) + b"\n")  # A forked child's sys.stdout may be captured by its parent.

    async def on_tick(self, counter: int) -> bool:
        is_orphaned = self._parent is not None and os.getppid() != self._parent
        self._service.streams.is_stopping = is_orphaned or await super().on_tick(counter)
        return self._service.streams.is_stopping


async def _run_server(options: argparse.Namespace, parent_pid: int | None) -> None:
    builds = select_builds(options.defect, options.variant)
    replacements = [component for build in builds for component in build.components]
    listener = _create_listener(options.host, options.port)
    try:
        service = Service(_build_settings(options, listener.getsockname()[1]), replacements)
        profile = service.profile_writer.write_profile(
            {key: value for build in builds for key, value in build.profile.items()}
        )
    except OSError as error:
        raise StartupError(f"cannot use the data directory {options.data_dir}: {error}") from None
    logging.basicConfig(handlers=[ServerLogHandler(service.server_log)], level=logging.WARNING, force=True)
    await _Server(service, profile, parent_pid).serve([listener])


def main(argv: list[str]) -> None:
    parser = _build_parser()
    options = parser.parse_args(argv)
    # uvicorn raises the signal again once it has shut down. Either signal then ends this function normally.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(_run_server(options, os.getppid() if options.exit_with_parent else None))
    except StartupError as error:
        parser.exit(2, f"error: {error}\n")
