"""Saves a profile, which may contain secrets and the user's own edits."""

import shutil
import tempfile
from pathlib import Path

from mcp_acceptance.model.errors import UsageError


def save_profile(path: Path, text: str) -> None:
    """Write atomically. An existing file keeps its permissions and line endings; a new one has mode 0600."""
    target = path.resolve()
    try:
        newline = "\r\n" if target.exists() and b"\r\n" in target.read_bytes() else "\n"
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", newline=newline, dir=target.parent, delete=False
        ) as file:
            file.write(text)
        if target.exists():
            shutil.copymode(target, file.name)
        Path(file.name).replace(target)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
