"""Run the product as a user does: in a subprocess, against servers on loopback."""

import os
import subprocess
import sys
from pathlib import Path

from mcp_acceptance.model import store
from mcp_acceptance.subjects.reference import REFERENCE, launch_server

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "mcp_acceptance"]
PYTEST = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider"]

# Without cached bytecode, each subprocess recompiles every module that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def build_environment(**overrides):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "MCP_"))}
    return inherited | {"COLUMNS": "200", "NO_COLOR": "1"} | overrides


def run_command(command, cwd, env=None, stdin="", timeout=300):
    return subprocess.run(
        [str(part) for part in command],
        cwd=cwd,
        env=build_environment(**env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def run_cli(*arguments, cwd, **options):
    return run_command([*COMMAND, *arguments], cwd, **options)


def run_acceptance(*arguments, cwd, **options):
    """Run `mcp-acceptance run`, and return the completed process and the results that it wrote."""
    process = run_cli("run", *arguments, f"--report-dir={cwd / 'report'}", cwd=cwd, **options)
    output = process.stdout + process.stderr
    assert "Traceback" not in output, output
    assert (cwd / "report" / "results.json").is_file(), output
    return process, store.load_results(cwd / "report")


def get_check_verdicts(results, check_id):
    return {check.verdict for check in results.checks if check.id == check_id}


def launch_reference(*options):
    """Return a context manager that yields the path of the reference server's profile."""
    return launch_server([*REFERENCE, *options])


def launch_test_server(module, *options):
    """Like `launch_reference`, for a module in tests/servers."""
    return launch_server([sys.executable, "-m", module, *options], cwd=ROOT / "tests" / "servers")
