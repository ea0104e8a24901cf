"""Starts one of `products/` with two tenants."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from third_party import find_free_port, install_node_packages, install_python_package, start_server

_PATHS = {"payload": "/api/mcp", "wagtail": "/mcp/", "harper": "/mcp"}
_PAYLOAD_SETTINGS = {"DISABLE_PAYLOAD_HMR": "true", "PAYLOAD_DISABLE_DEPENDENCY_CHECKER": "true"}
_SETUP_TIMEOUT_SECONDS = 120


@contextmanager
def start_product(name: str, temporary_directory: Path, *arguments: str) -> Iterator[tuple[str, dict]]:
    """Yield the URL, and the accounts by role."""
    directory = shutil.copytree(Path(__file__).with_name("products") / name, temporary_directory / name)
    if name == "wagtail":
        program = [install_python_package("wagtail-mcp==0.3.0") / "python", "server.py"]
    else:
        installed = install_node_packages(name, json.loads((directory / "package.json").read_text())["dependencies"])
        (directory / "node_modules").symlink_to(installed / "node_modules")
        program = ["node", "server.mjs"]
    port, accounts_path = find_free_port(), directory / "accounts.json"
    environment = {"PORT": str(port), "ADMIN_PORT": str(find_free_port()), **_PAYLOAD_SETTINGS}
    with start_server([*program, *arguments], port, directory / "server.log", environment):
        deadline = time.monotonic() + _SETUP_TIMEOUT_SECONDS
        while not (accounts_path.exists() and accounts_path.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}{_PATHS[name]}", json.loads(accounts_path.read_text())
