"""Where a run's output goes. Each destination is checked before the first request, so that no verdict is lost."""

import io
import os
import re
import sys
import tempfile
from collections.abc import Buffer
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import TextIO

import httpx

from mcp_acceptance.model.errors import UsageError
lazy from mcp_acceptance.profile.model import Profile


def get_url_name(url: str) -> str:
    parsed = httpx.URL(url)
    return f"{parsed.netloc.decode()}{parsed.raw_path.decode().partition('?')[0]}".rstrip("/").removesuffix("/mcp")


def get_target_name(profile: Profile) -> str:
    if profile.host and profile.host.command and profile.path:
        return profile.name or profile.path.stem
    return profile.name or get_url_name(profile.endpoint)


def get_directory_name(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name.lower()).strip("-.")[:80] or "target"


def create_report_directory(requested: Path | None, target_name: str) -> Path:
    default = Path("reports", get_directory_name(target_name), datetime.now(UTC).strftime("%Y-%m-%dT%H%M%SZ"))
    for attempt in count(1):
        directory = requested or (default if attempt == 1 else default.with_name(f"{default.name}-{attempt}"))
        try:
            directory.mkdir(parents=True, exist_ok=bool(requested))
            tempfile.TemporaryFile(dir=directory).close()
            break
        except OSError as error:
            if requested or not isinstance(error, FileExistsError) or not directory.is_dir():
                raise UsageError(f"Cannot write in the report directory {directory}: {error.strerror}.") from None
    for path in (directory / name for name in ("results.json", "report.html") if (directory / name).is_dir()):
        raise UsageError(f"Cannot write {path}: it is a directory.")
    return directory


def require_writable_file(path: Path, option: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("a").close()
    except OSError as error:
        raise UsageError(f"Cannot write {path}, which {option} names: {error.strerror}.") from None


class _DiscardingFile(io.FileIO):
    def write(self, data: Buffer) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(memoryview(data))


def open_stdout() -> TextIO:
    """Duplicate standard output. If its reader goes away, as `head` does, the run continues and keeps its status."""
    file = io.BufferedWriter(_DiscardingFile(os.dup(1), "w"))
    return io.TextIOWrapper(file, sys.stdout.encoding, "backslashreplace", line_buffering=True)
