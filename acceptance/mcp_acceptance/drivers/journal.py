"""Lists on disk what a run has changed on a target, so that a later process can undo it.

A journal is a file of JSON lines. Its run holds a lock on it, which the operating system releases if the run is killed.
"""

import hashlib
import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TextIO

lazy import filelock
lazy import platformdirs

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.profile.model import Profile

FORMAT = 1


@dataclass(frozen=True)
class Change:
    """It holds no credential, URL or planted secret."""

    step: str
    role: str = "owner"
    marker: str = ""
    text_canary: str = ""
    id: Any = None
    record_type: str = DEFAULT_TYPE
    parent: Change | None = None


SCHEMA_CHANGE = Change("change_schema")


class Journal:
    def __init__(self, profile: Profile) -> None:
        self._directory = _get_directory(profile)
        self._path = self._directory / f"{uuid.uuid4().hex}.jsonl"
        self._changes: set[Change] = set()
        self._thread_lock = threading.Lock()
        self._file_lock = _build_lock(self._path)
        try:
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file_lock.acquire()
            self._file: TextIO = self._path.open("x", encoding="utf-8", buffering=1)
            print(json.dumps({"format": FORMAT}), file=self._file)
        except OSError as error:
            raise UsageError(
                f"Cannot write the cleanup journal in {self._directory}: {error.strerror}."
                " Set XDG_STATE_HOME to a writable directory."
            ) from None

    def add(self, change: Change) -> None:
        """Call it before the request that makes the change."""
        with self._thread_lock:
            if change not in self._changes:
                self._changes.add(change)
                self._append("add", change)

    def remove(self, change: Change) -> None:
        with self._thread_lock:
            if change in self._changes:
                self._changes.remove(change)
                self._append("remove", change)

    def adopt_abandoned(self) -> list[Change]:
        """Move the changes of every run that is no longer in progress into this journal."""
        adopted: list[Change] = []
        for path in sorted(set(self._directory.glob("*.jsonl")) - {self._path}):
            with suppress(filelock.Timeout, FileNotFoundError), _build_lock(path):
                adopted += _read_changes(path)
                for change in adopted:
                    self.add(change)
                path.unlink()
            if not path.exists():
                path.with_suffix(".lock").unlink(missing_ok=True)
        return adopted

    def close(self) -> None:
        with self._thread_lock:
            self._file.close()
            if not self._changes:
                self._path.unlink()
            self._file_lock.release()
            if not self._changes:
                self._path.with_suffix(".lock").unlink(missing_ok=True)

    def _append(self, action: str, change: Change) -> None:
        if not self._file.closed:
            print(json.dumps({action: asdict(change)}), file=self._file)


def _get_directory(profile: Profile) -> Path:
    """Another profile's accounts or `vars` would not find these records, and would take them for deleted."""
    accounts = {
        role: [identity.url, identity.tenant, identity.client_id, identity.vars]
        for role in ("owner", "outsider")
        if (identity := profile.identities.get(role))
    }
    key = json.dumps([profile.endpoint, profile.name, accounts], sort_keys=True)
    return platformdirs.user_state_path("mcp-acceptance") / "journals" / hashlib.sha256(key.encode()).hexdigest()[:32]


def _build_lock(path: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(path.with_suffix(".lock"), blocking=False, thread_local=False)


def _read_changes(path: Path) -> list[Change]:
    changes: dict[Change, None] = {}
    for line in _iter_lines(path):
        if line.get("format", FORMAT) > FORMAT:
            raise UsageError(f"The cleanup journal {path} is from a newer version. Upgrade mcp-acceptance.")
        if "add" in line:
            changes[_parse_change(line["add"])] = None
        elif "remove" in line:
            changes.pop(_parse_change(line["remove"]), None)
    return list(changes)


def _parse_change(fields: dict[str, Any]) -> Change:
    parent = fields.pop("parent", None)
    return Change(**fields, parent=parent and _parse_change(parent))


def _iter_lines(path: Path) -> Iterator[dict[str, Any]]:
    for line in path.read_bytes().splitlines():
        # A run that was killed may have written half a line, for a request that it then never sent.
        with suppress(ValueError):
            yield json.loads(line)
