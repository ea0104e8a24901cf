"""Test servers in a thread, whose requests are recorded, and the command line in this process."""

import json
import os
import pty
import select
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from importlib import import_module
from unittest.mock import patch

import tomlkit
from click.testing import CliRunner

from mcp_acceptance.cli import main
from processes import COMMAND, ROOT, build_environment

SERVERS = {
    "freight": "freight.service.FreightService",
    "code_host": "vendors.code_host.CodeHost",
    "database": "vendors.database.Database",
    "error_monitor": "vendors.error_monitor.ErrorMonitor",
    "payments": "vendors.payments.Payments",
    "tracker": "vendors.tracker.Tracker",
}
sys.path.append(str(ROOT / "tests" / "servers"))


@contextmanager
def serve_service(name, data_directory):
    """Yield the service. Its `requests` are the JSON-RPC messages, or else the paths, that have reached it."""
    module, _, class_name = SERVERS[name].rpartition(".")
    with import_module("stdlib_mcp.http_server").HttpServer() as http_server:
        service = http_server.service = getattr(import_module(module), class_name)(http_server.origin, data_directory)
        service.requests, serve = [], service.serve

        def record_and_serve(exchange):
            is_message = exchange.route == "/mcp" and exchange.body.startswith(b"{")
            # A run also sends invalid JSON.
            with suppress(ValueError):
                service.requests.append(json.loads(exchange.body) if is_message else {"path": exchange.route})
            serve(exchange)

        service.serve = record_and_serve
        threading.Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield service
        finally:
            http_server.shutdown()


def get_called_tools(service):
    return [request["params"].get("name") for request in service.requests if request.get("method") == "tools/call"]


def write_profile(service, changes=()):
    """Write the service's profile with a short policy.settle. `changes` sets dotted keys; None removes one."""
    document = tomlkit.parse(service.render_profile()).unwrap()
    for key, value in {"policy.settle": "20ms", **dict(changes)}.items():
        *tables, last = key.split(".")
        table = document
        for part in tables:
            table = table.setdefault(part, {})
        table.pop(last, None) if value is None else table.update({last: value})
    path = service.data_directory / "profile.toml"
    path.write_text(tomlkit.dumps(document))
    return path


def invoke_cli(*arguments, typed="", env=None):
    """Return the exit status and the output."""
    cleared = dict.fromkeys(name for name in os.environ if name.startswith("MCP_"))
    with (
        CliRunner().isolation(typed, cleared | (env or {})) as (_, _, output),
        # These servers do not lag, so polling for a change that never shows can end early.
        patch("mcp_acceptance.drivers.revision_context._MIN_LAG_SECONDS", 0.2),
        patch.object(sys, "argv", ["mcp-acceptance", *map(str, arguments)]),
    ):
        try:
            status = main() or 0
        except SystemExit as system_exit:
            status = system_exit.code
        sys.stdout.flush()
        sys.stderr.flush()
        return status, output.getvalue().decode()


def run_in_terminal(arguments, cwd, answer):
    """Run the command on a pseudo-terminal. `answer` gets the new output, and returns a line of input or None."""
    master, slave = pty.openpty()
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)], cwd=cwd, env=build_environment(), stdin=slave, stdout=slave, stderr=slave
    )
    os.close(slave)
    screen, answered_length = "", 0
    try:
        while select.select([master], [], [], 120)[0] and (chunk := _read_chunk(master)):
            screen += chunk.decode(errors="replace")
            if (line := answer(screen[answered_length:])) is not None:
                answered_length = len(screen)
                os.write(master, f"{line}\n".encode())
        return process.wait(10), screen
    finally:
        process.kill()
        os.close(master)


def _read_chunk(master):
    try:
        return os.read(master, 65536)
    except OSError:
        return b""
