"""Stores sign-ins between runs, readable only by the user.

Each is a SQLite file, which gives atomic writes and a lock that a crash releases.
"""

import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
lazy import sqlite3

import click

from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.transport.clock import Clock

DIRECTORY_VARIABLE = "MCP_ACCEPTANCE_SIGN_INS"
_LOCK_TIMEOUT = 300
_LOCK_POLL_SECONDS = 0.2
# Closing any descriptor of a file drops every lock that the process holds on it.
_creation_lock = threading.Lock()


@dataclass(repr=False)
class SignIn:
    refresh_token: str | None = None
    access_token: str | None = None
    """Stored only if there is no refresh token."""
    expires_at: float | None = None
    client: dict[str, str] = field(default_factory=dict)
    """The credential's keys that dynamic registration gave."""
    subject: str | None = None


class SignInFile:
    def __init__(self, clock: Clock, *key: object) -> None:
        directory = os.environ.get(DIRECTORY_VARIABLE) or Path(click.get_app_dir("mcp-acceptance"), "sign-ins")
        digest = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
        self.path = Path(directory).expanduser() / f"{digest[:32]}.sqlite"
        self._clock = clock

    def read(self) -> SignIn:
        if not os.path.exists(self.path):  # noqa: PTH110 - unlike Path.exists, it never raises
            return SignIn()
        with self.open_transaction() as sign_in:
            return sign_in

    @contextmanager
    def open_transaction(self) -> Iterator[SignIn]:
        """No other thread or process sees the sign-in until the block ends, when its changes are saved."""
        try:
            self._create_file()
            with closing(sqlite3.connect(self.path, timeout=_LOCK_POLL_SECONDS, isolation_level=None)) as database:
                self._acquire_lock(database)
                database.execute("PRAGMA secure_delete = ON")
                database.execute("CREATE TABLE IF NOT EXISTS sign_in (document TEXT)")
                row = database.execute("SELECT document FROM sign_in").fetchone()
                # Writing first shows a full or read-only disk before a refresh token is rotated.
                database.execute("DELETE FROM sign_in")
                sign_in = SignIn(**json.loads(row[0])) if row else SignIn()
                yield sign_in
                database.execute("INSERT INTO sign_in VALUES (?)", [json.dumps(asdict(sign_in))])
                database.execute("COMMIT")
        except (OSError, sqlite3.Error) as error:
            raise Inconclusive(
                f"Cannot store a sign-in in {self.path}: {getattr(error, 'strerror', error)}."
                f" Delete it if it is damaged, or name another directory in {DIRECTORY_VARIABLE}."
            ) from None

    def _create_file(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with _creation_lock, suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)
        self.path.chmod(0o600)

    def _acquire_lock(self, database: sqlite3.Connection) -> None:
        deadline = time.monotonic() + _LOCK_TIMEOUT
        while True:
            try:
                database.execute("BEGIN EXCLUSIVE")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
            self._clock.raise_if_halted()
