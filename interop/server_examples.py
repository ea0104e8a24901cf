"""Starts a copy of one of `examples/` or `configurations/`, with its issuer, on free ports."""

import json
import secrets
import shutil
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit

from mcp_acceptance.model.results import Results
from third_party import (
    FASTMCP_SETTINGS,
    ROOT,
    find_free_port,
    install_node_packages,
    install_python_package,
    start_server,
)

EXAMPLES = ROOT / "examples"
_IGNORE_GENERATED_FILES = shutil.ignore_patterns("node_modules", ".venv", "reports", "*.jsonl", "*.log")


def get_check_ids(results: Results, *verdicts: str) -> set[str]:
    return {check.id for check in results.checks if check.verdict in verdicts}


@dataclass
class RunningExample:
    directory: Path
    url: str
    issuer: str
    environment: dict[str, str]

    @property
    def profile(self) -> Path:
        return self.directory / "profile.toml"

    def update_profile(self, changes: Mapping[str, Any]) -> None:
        """Replace these top-level keys of the profile."""
        self.profile.write_text(tomlkit.dumps({**tomllib.loads(self.profile.read_text()), **changes}))

    def read_log(self, name: str = "audit.jsonl") -> list[dict[str, Any]]:
        """Return the JSON entries of the server's or the issuer's log."""
        return [json.loads(line) for line in (self.directory / name).read_text().splitlines() if line.startswith('{"')]


@contextmanager
def start_example(
    name: str, temporary_directory: Path, *arguments: str, pin: str = "", token_format: str = "opaque"
) -> Iterator[RunningExample]:
    """`pin` is the requirement that a Python example runs on, such as `mcp==1.27.1`."""
    examples_copy = shutil.copytree(EXAMPLES, temporary_directory / "examples", ignore=_IGNORE_GENERATED_FILES)
    shutil.copytree(Path(__file__).with_name("configurations"), examples_copy, dirs_exist_ok=True)
    directory = examples_copy / name
    for manifest in (*examples_copy.glob("package.json"), *directory.glob("package.json")):
        installed = install_node_packages(manifest.parent.name, json.loads(manifest.read_text())["dependencies"])
        manifest.with_name("node_modules").symlink_to(installed / "node_modules")
    program = [install_python_package(pin) / "python", "server.py"] if pin else ["node", "server.mjs"]
    environment = {
        "EXAMPLE_SECRET": secrets.token_hex(16),
        **FASTMCP_SETTINGS,
        "ISSUER_PORT": str(issuer_port := find_free_port()),
        "MCP_ACCEPTANCE_SIGN_INS": str(temporary_directory / "sign-ins"),
        "PYTHONPATH": str(examples_copy),
        "TOKEN_FORMAT": token_format,
    }
    with start_server(["node", "../issuer.mjs"], issuer_port, directory / "issuer.log", environment):
        port = find_free_port()
        with start_server([*program, *arguments], port, directory / "server.log", environment | {"PORT": str(port)}):
            suite_environment = {name: environment[name] for name in ("EXAMPLE_SECRET", "MCP_ACCEPTANCE_SIGN_INS")}
            example = RunningExample(
                directory, f"http://127.0.0.1:{port}/mcp", f"http://127.0.0.1:{issuer_port}", suite_environment
            )
            text = example.profile.read_text().replace("127.0.0.1:9100", f"127.0.0.1:{port}")
            example.profile.write_text(text.replace("http://127.0.0.1:9000", example.issuer))
            yield example
