"""SQLite, shared by every process that serves one data directory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mcp_reference_server.errors import StartupError

_VERSION_1 = """
CREATE TABLE state (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE disputes (
    id TEXT PRIMARY KEY, tenant TEXT NOT NULL, opened_by TEXT NOT NULL,
    subject TEXT NOT NULL, description TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE INDEX disputes_by_tenant ON disputes (tenant);
CREATE TABLE payouts (id TEXT PRIMARY KEY, dispute TEXT NOT NULL, kind TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE INDEX payouts_by_dispute ON payouts (dispute);
CREATE TABLE statements (id TEXT PRIMARY KEY, dispute TEXT NOT NULL, destination TEXT NOT NULL);
CREATE INDEX statements_by_dispute ON statements (dispute);
CREATE TABLE request_keys (
    owner TEXT, key TEXT, fingerprint TEXT NOT NULL, result TEXT NOT NULL, expires REAL NOT NULL,
    PRIMARY KEY (owner, key));
CREATE TABLE approvals (
    id TEXT PRIMARY KEY, tenant TEXT NOT NULL, actor TEXT NOT NULL, action TEXT NOT NULL, arguments TEXT NOT NULL,
    status TEXT NOT NULL, expires REAL NOT NULL);
CREATE TABLE refresh_tokens (digest TEXT PRIMARY KEY, claims TEXT NOT NULL, expires REAL NOT NULL);
CREATE TABLE revocations (id TEXT PRIMARY KEY, revoked REAL NOT NULL, expires REAL NOT NULL);
CREATE TABLE quotas (bucket TEXT PRIMARY KEY, calls INTEGER NOT NULL, expires REAL NOT NULL);
"""
_VERSION_2 = """
CREATE TABLE comments (id TEXT PRIMARY KEY, dispute TEXT NOT NULL, text TEXT NOT NULL);
CREATE INDEX comments_by_dispute ON comments (dispute);
CREATE TRIGGER delete_comments AFTER DELETE ON disputes BEGIN DELETE FROM comments WHERE dispute = old.id; END;
"""
_MIGRATIONS = (_VERSION_1, _VERSION_2)
SCHEMA_VERSION = len(_MIGRATIONS)
_EXPIRING_TABLES = ("request_keys", "approvals", "refresh_tokens", "revocations", "quotas")


class Database:
    """Calls are synchronous. No transaction contains an `await`, so a disconnect cannot interrupt one."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        self._connection = sqlite3.connect(path, timeout=30, isolation_level=None)
        self._connection.row_factory = sqlite3.Row
        # SQLite does not wait for a lock when it switches to WAL, so concurrent start-ups must be serialized.
        # An exclusive transaction on a second, empty database is a portable file lock.
        try:
            with closing(sqlite3.connect(path.with_suffix(".lock"), timeout=30, isolation_level=None)) as lock:
                lock.execute("BEGIN EXCLUSIVE")
                self._prepare_schema(path)
        except sqlite3.DatabaseError as error:
            self.close()
            raise StartupError(f"cannot open {path}: {error}") from None

    def _prepare_schema(self, path: Path) -> None:
        self._connection.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        version = self.fetch_rows("PRAGMA user_version")[0][0]
        if not 0 <= version <= SCHEMA_VERSION:
            raise StartupError(f"{path} has schema version {version}, and this server reads version {SCHEMA_VERSION}")
        if script := "".join(_MIGRATIONS[version:]):
            self._connection.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {SCHEMA_VERSION}; COMMIT;")

    def close(self) -> None:
        self._connection.close()

    def fetch_rows(self, sql: str, *parameters: Any) -> list[sqlite3.Row]:
        return self._connection.execute(sql, parameters).fetchall()

    def fetch_row(self, sql: str, *parameters: Any) -> sqlite3.Row | None:
        return next(iter(self.fetch_rows(sql, *parameters)), None)

    def execute(self, sql: str, *parameters: Any) -> None:
        self._connection.execute(sql, parameters)

    @contextmanager
    def begin_transaction(self) -> Iterator[None]:
        """Acquire the write lock first, so that rows read in the transaction cannot change before the commit."""
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def get_state(self, name: str) -> str | None:
        row = self.fetch_row("SELECT value FROM state WHERE name = ?", name)
        return str(row[0]) if row else None

    def set_state(self, name: str, value: str) -> None:
        self.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", name, value)

    def initialize_state(self, name: str, value: str) -> str:
        self.execute("INSERT OR IGNORE INTO state VALUES (?, ?)", name, value)
        return str(self.get_state(name))

    def delete_expired_rows(self, now: float) -> None:
        for table in _EXPIRING_TABLES:
            self.execute(f"DELETE FROM {table} WHERE expires < ?", now)
