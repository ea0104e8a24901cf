"""Runs a command from the profile with no shell, under a deadline, and with secrets in its environment."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from mcp_acceptance.model import limits
from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.transport.clock import Clock


def run_command(
    arguments: Sequence[str], caller: str, directory: Path, environment: Mapping[str, str], timeout: float, clock: Clock
) -> Exchange:
    """Standard output is the exchange's body. Any ending but exit status 0 is its failure."""
    clock.raise_if_halted()
    request, started_at = Request("RUN", subprocess.list2cmdline(arguments), caller), time.monotonic()
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                arguments,
                cwd=directory,
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            return Exchange(
                request, started_at, failure=f"cannot run {arguments[0]}: {getattr(error, 'strerror', error)}"
            )
        failure = _wait_for_exit(process, stdout, timeout, clock)
        stdout.seek(0)
        stderr.seek(0)
        if not failure and process.returncode:
            last_line = stderr.read(limits.MIB).decode(errors="replace").strip().splitlines()[-1:]
            failure = f"ended with status {process.returncode}: {format_excerpt(''.join(last_line))}"
        body = "" if failure else stdout.read().decode("utf-8-sig", errors="replace").strip()
    seconds = time.monotonic() - started_at
    return Exchange(request, started_at, seconds, body=body, failure=failure and f"{arguments[0]} {failure}")


def _wait_for_exit(process: subprocess.Popen[bytes], stdout: IO[bytes], timeout: float, clock: Clock) -> str | None:
    """Return the limit that the process exceeded, if any."""
    deadline = time.monotonic() + timeout
    try:
        while time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.1)
                return None
            clock.raise_if_halted()
            if os.fstat(stdout.fileno()).st_size > limits.COMMAND_OUTPUT_BYTES:
                return f"printed more than {limits.COMMAND_OUTPUT_BYTES // limits.MIB} MiB"
        return f"did not end within {timeout:g} s"
    finally:
        # A command that exited by itself may have meant to leave a server running.
        if process.poll() is None and sys.platform != "win32":
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
        process.wait()
