"""Starts the reference server, or any server that prints its profile's path when it is ready."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mcp_acceptance.model.errors import EXIT_USAGE, UsageError
from mcp_acceptance.transport.concurrency import run_in_background
lazy from mcp_reference_host.builds import BUILDS as HOST_BUILDS
lazy from mcp_reference_host.profile import render_profile
lazy from mcp_reference_server import launch
lazy from mcp_reference_server.builds import DEFECTS, VARIANTS

REFERENCE = (sys.executable, "-m", "mcp_reference_server", "--exit-with-parent")
_START_TIMEOUT = 120
_STOP_TIMEOUT = 5


def build_options(defects: Sequence[str], variants: Sequence[str]) -> list[str]:
    return [*(f"--defect={name}" for name in defects), *(f"--variant={name}" for name in variants)]


@contextmanager
def launch_server(command: Sequence[str], cwd: Path | None = None) -> Iterator[Path]:
    """Yield the profile's path. The server's data is in a temporary directory, which is deleted with it."""
    with tempfile.TemporaryDirectory(prefix="mcp-acceptance-") as directory, tempfile.TemporaryFile() as stderr:
        # In a session of its own it gets no Ctrl-C, and so is still running during cleanup.
        server = subprocess.Popen(
            [*command, f"--data-dir={directory}"],
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=stderr,
            start_new_session=True,
        )
        assert server.stdout
        try:
            if not (line := run_in_background(server.stdout.readline).result(_START_TIMEOUT).strip()):
                server.wait(_STOP_TIMEOUT)
                stderr.seek(0)
                message = stderr.read().decode(errors="replace").strip().removeprefix("error: ")
                raise UsageError(f"The server did not start: {message[-2000:]}")
            yield Path(line.decode())
        finally:
            server.kill()
            server.wait(_STOP_TIMEOUT)
            server.stdout.close()


@contextmanager
def create_reference_host_profile(options: Sequence[str]) -> Iterator[Path]:
    """Yield the path of a temporary profile, whose driver is the reference host with these build options."""
    try:
        text = render_profile(options)
    except ValueError as error:
        raise UsageError(str(error)) from None
    with tempfile.TemporaryDirectory(prefix="mcp-acceptance-") as directory:
        (path := Path(directory, "host.toml")).write_text(text, encoding="utf-8")
        yield path


def serve_reference(arguments: list[str]) -> None:
    """Serve in this process until it gets a stop signal."""
    try:
        launch.main(arguments)
    except SystemExit as exit_request:
        raise SystemExit(EXIT_USAGE if exit_request.code else 0) from None


def list_reference_builds() -> list[tuple[str, str, str]]:
    """Return the kind, name and summary of each."""
    defects = [("defect", name, f"{build.summary} ({build.check})") for name, build in DEFECTS.items()]
    variants = [("variant", name, build.summary) for name, build in VARIANTS.items()]
    host_builds = [
        ("defect", name, f"{build.summary} ({build.check})") if build.check else ("variant", name, build.summary)
        for name, build in HOST_BUILDS.items()
    ]
    return [*defects, *variants, *host_builds]
