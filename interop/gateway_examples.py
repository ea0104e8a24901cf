"""Starts a copy of one of `examples/gateways/` on free ports, with the suite's backend behind it."""

import secrets
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from mcp_acceptance.mocks.fingerprints import compute_fingerprints
from mcp_acceptance.model.backend import KEY_HEADER, KEY_VARIABLE
from third_party import FASTMCP, FASTMCP_SETTINGS, ROOT, find_free_port, install_python_package, start_server


@dataclass
class Gateway:
    directory: Path
    port: int
    backend_port: int
    control_key: str
    environment: dict[str, str]
    """The gateway's environment variables, which must not include the control key."""

    @property
    def suite_environment(self) -> dict[str, str]:
        return self.environment | {KEY_VARIABLE: self.control_key}

    def get_received_requests(self, **filters: str) -> list[dict[str, Any]]:
        return self._send_control_request("GET", "arrivals", params=filters)["arrivals"]

    def has_backend_received(self, secret: str) -> bool:
        query = {"fingerprints": compute_fingerprints(self.control_key, secret), "seconds": 3600}
        return bool(self._send_control_request("POST", "sightings", json=query)["places"])

    def inject_fault(self, marker: str, fault: str, **details: Any) -> None:
        self._send_control_request("POST", "faults", json={"marker": marker, "fault": fault, **details})

    def _send_control_request(self, method: str, path: str, **options: Any) -> Any:
        url, headers = f"http://127.0.0.1:{self.backend_port}/control/{path}", {KEY_HEADER: self.control_key}
        return httpx.request(method, url, headers=headers, trust_env=False, **options).raise_for_status().json()


@contextmanager
def _start_backend(name: str, temporary_directory: Path, default_port: int) -> Iterator[Gateway]:
    directory = shutil.copytree(ROOT / "examples" / "gateways" / name, temporary_directory / name)
    backend_port, key = find_free_port(), secrets.token_hex(24)
    backend = [sys.executable, "-m", "mcp_acceptance", "upstream", f"--port={backend_port}"]
    with start_server(backend, backend_port, directory / "backend.log", {KEY_VARIABLE: key}):
        port, profile = find_free_port(), directory / "profile.toml"
        text = profile.read_text().replace(f":{default_port}/", f":{port}/").replace(":9400/", f":{backend_port}/")
        profile.write_text(text)
        environment = {name: secrets.token_hex(32) for name in ("EXAMPLE_SECRET", "BACKEND_SECRET")}
        environment |= {"PORT": str(port), "BACKEND_PORT": str(backend_port)}
        yield Gateway(directory, port, backend_port, key, environment)


@contextmanager
def start_fastmcp_proxy(temporary_directory: Path, *arguments: str) -> Iterator[Gateway]:
    python = install_python_package(FASTMCP) / "python"
    with _start_backend("fastmcp", temporary_directory, 9500) as gateway:
        environment = gateway.environment | dict(FASTMCP_SETTINGS)
        with start_server(
            [python, "proxy.py", *arguments], gateway.port, gateway.directory / "server.log", environment
        ):
            yield gateway


@contextmanager
def start_contextforge(temporary_directory: Path) -> Iterator[Gateway]:
    # ContextForge declares support for Python 3.12 and 3.13 only.
    bin_directory = install_python_package("mcp-contextforge-gateway==1.1.0", python="python3.13")
    with _start_backend("contextforge", temporary_directory, 4444) as gateway:
        command = [
            bin_directory / "uvicorn",
            "mcpgateway.main:app",
            "--env-file=settings.env",
            f"--port={gateway.port}",
        ]
        with start_server(command, gateway.port, gateway.directory / "server.log", gateway.environment):
            register = [bin_directory / "python", "register.py"]
            exports = subprocess.check_output(register, cwd=gateway.directory, env=gateway.environment, text=True)
            gateway.environment |= dict(assignment.split("=") for assignment in exports.split() if "=" in assignment)
            yield gateway
