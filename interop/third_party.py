"""Installs third-party software at pinned versions into `.interop/`, and runs it on loopback."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
INSTALL_DIRECTORY = ROOT / ".interop"
SERVER_EVERYTHING = "@modelcontextprotocol/server-everything"
FASTMCP, SDK_2 = "fastmcp==4.2.12", "mcp==2.4.1"
FASTMCP_SETTINGS = frozendict(FASTMCP_CHECK_FOR_UPDATES="off", FASTMCP_TELEMETRY_MODE="off")

_INSTALL_TIMEOUT_SECONDS = 900
_START_TIMEOUT_SECONDS = 180
_INHERITED_VARIABLES = ("PATH", "LANG", "TMPDIR")

Command = Sequence[str | Path]


def install_python_package(requirement: str, *others: str, python: str = sys.executable) -> Path:
    """Install the requirements in a virtual environment of the interpreter `python`, and return its `bin` directory."""
    directory = INSTALL_DIRECTORY / re.sub(r"(\[.*\])?==", "-", requirement)
    pip = [sys.executable, "-m", "pip", "--python", str(directory), "install", "-qq", "--no-compile"]
    commands = [[python, "-m", "venv", "--without-pip", "."], [*pip, requirement, *others]]
    _install(directory, [requirement, *others], commands)
    return directory / "bin"


def install_node_packages(name: str, packages: Mapping[str, str]) -> Path:
    """Install `packages` (name to version), and return the directory that contains `node_modules`."""
    directory = INSTALL_DIRECTORY / name
    pins = [f"{package}@{version}" for package, version in packages.items()]
    options = ["--prefix=.", "--save-exact", "--ignore-scripts", "--no-audit", "--no-fund"]
    _install(directory, pins, [["npm", "install", *options, *pins]])
    return directory


def _install(directory: Path, pins: Sequence[str], commands: Sequence[Command]) -> None:
    """Run `commands` unless `pins` are installed. An interrupted install writes no stamp file, so it is repeated."""
    INSTALL_DIRECTORY.mkdir(exist_ok=True)
    stamp_path, expected_pins = directory / "pins.json", json.dumps(sorted(pins))
    with (INSTALL_DIRECTORY / f"{directory.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp_path.is_file() and stamp_path.read_text() == expected_pins:
            return
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        for command in commands:
            subprocess.run(command, cwd=directory, check=True, timeout=_INSTALL_TIMEOUT_SECONDS)
        stamp_path.write_text(expected_pins)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def start_server(
    command: Command, port: int, log_path: Path, environment: Mapping[str, str] | None = None
) -> Iterator[None]:
    """Start `command` in the directory of `log_path`, which receives its output, and wait until `port` is open.

    The server inherits no credentials, because it may expose its environment to a caller.
    """
    inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    log_path.parent.mkdir(parents=True, exist_ok=True)
    with log_path.open("ab") as output:
        server = subprocess.Popen(
            command,
            cwd=log_path.parent,
            env={**inherited, "HOME": str(log_path.parent), "PYTHONUNBUFFERED": "1", **(environment or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not _is_listening(port):
            if server.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{log_path.read_text(errors='replace')[-3000:]}")
            time.sleep(0.05)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_server_everything(directory: Path, *, log_requests: bool = False) -> Iterator[str]:
    """Yield the URL of the MCP project's demonstration server. Its logs are written to `directory`."""
    modules = install_node_packages("server-everything", {SERVER_EVERYTHING: "2026.8.31"}) / "node_modules"
    preloads = ["loopback.cjs", *(["request_log.cjs"] if log_requests else [])]
    command = ["node", *(f"--require={Path(__file__).with_name(name)}" for name in preloads)]
    command += [str(modules / SERVER_EVERYTHING / "dist" / "index.js"), "streamableHttp"]
    port = find_free_port()
    with start_server(command, port, directory / "server.log", {"PORT": str(port)}):
        yield f"http://127.0.0.1:{port}/mcp"
