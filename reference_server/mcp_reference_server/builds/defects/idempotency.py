"""Defects of scenario 8: idempotency."""

import json
import sqlite3
import time
from collections import Counter
from collections.abc import Callable
from typing import ClassVar

import anyio

from mcp_reference_server.authenticator import Authenticator
from mcp_reference_server.builds.common import RACE_DELAY
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.idempotency import KEY_ARGUMENT, Idempotency


@defect("idempotency.replays", also=[7])
class KeyIgnored(Idempotency):
    """The key is in the schema, and nothing enforces it."""

    def get_key(self, exchange: Exchange) -> str | None:
        return None


@defect("idempotency.replays")
class FourthReplayDuplicates(Idempotency):
    """Three replays are recognized. The fourth writes again."""

    call_counts: ClassVar[Counter[str | None]] = Counter()

    def find_entry(self, exchange: Exchange) -> sqlite3.Row | None:
        self.call_counts[self.get_key(exchange)] += 1
        return None if self.call_counts[self.get_key(exchange)] == 5 else super().find_entry(exchange)


@defect("idempotency.replays")
class RetryRefusedForNewId(Idempotency):
    """The payload digest includes the JSON-RPC id, so every retry is a mismatch."""

    def serialize_payload(self, exchange: Exchange) -> str:
        return f"{super().serialize_payload(exchange)} {exchange.message['id']}"


@defect("idempotency.concurrent", also=[7])
class KeyRace(Idempotency):
    """The key is looked up, and stored later, with no lock between the two."""

    async def write_once(self, exchange: Exchange, write: Callable[[], Json]) -> Json:
        if self.get_key(exchange) is None or self.find_entry(exchange):
            return await super().write_once(exchange, write)
        await anyio.sleep(RACE_DELAY)
        return self.store_result(exchange, write())


@defect("idempotency.new-session", also=[7])
class KeysPerSession(Idempotency):
    """A response cache for each session and token imitates idempotency."""

    authenticator: Authenticator

    def get_owner(self, exchange: Exchange) -> str:
        connection = f"{exchange.headers.get('mcp-session-id')} {self.authenticator.get_token(exchange)}"
        return self.keys.compute_digest("connection", connection)


@defect("idempotency.changed-payload")
class ChangedPayloadIgnored(Idempotency):
    """The same key with another payload gets the first result, as a success."""

    def serialize_payload(self, exchange: Exchange) -> str:
        return ""


@defect("idempotency.changed-payload")
class ChangedPayloadDeniedButWrites(Idempotency):
    """The same key with another payload is rejected but still written."""

    async def write_once(self, exchange: Exchange, write: Callable[[], Json]) -> Json:
        try:
            return await super().write_once(exchange, write)
        except ToolError:
            write()
            raise


@defect("idempotency.tenant-scope")
class KeysSharedByTenants(Idempotency):
    """All tenants share one key namespace."""

    def get_owner(self, exchange: Exchange) -> str:
        return "everyone"


@defect("idempotency.tenant-scope", variants=["natural-key"])
class NaturalKeysSharedByTenants(KeysSharedByTenants):
    """The payload is its own key, whichever tenant sends it."""


@defect("idempotency.argument-order")
class KeyBoundToArgumentOrder(Idempotency):
    """The stored key includes the order of the arguments, so a reordered replay writes again."""

    def get_owner(self, exchange: Exchange) -> str:
        return super().get_owner(exchange) + json.dumps(list(exchange.arguments))


@defect("idempotency.retention", also=[7], profile={"idempotency.retention": "10s"})
class KeyForgottenEarly(Idempotency):
    """The declared key retention is 10 seconds, but a key expires after 4 idle seconds."""

    retention = 4

    def replay_result(self, exchange: Exchange, stored_entry: sqlite3.Row) -> Json:
        sql = "UPDATE request_keys SET expires = ? WHERE owner = ? AND key = ?"
        self.database.execute(sql, time.time() + self.retention, stored_entry["owner"], stored_entry["key"])
        return super().replay_result(exchange, stored_entry)


@defect("idempotency.state-machine")
class ConflictErasesKey(Idempotency):
    """Rejecting a changed payload also deletes the key, so the next call with it writes again."""

    async def write_once(self, exchange: Exchange, write: Callable[[], Json]) -> Json:
        try:
            return await super().write_once(exchange, write)
        except ToolError:
            self.database.execute(
                "DELETE FROM request_keys WHERE owner = ? AND key = ?", self.get_owner(exchange), self.get_key(exchange)
            )
            raise


@defect("idempotency.changed-payload")
class DigestOmitsSubject(Idempotency):
    """A used key with another subject is treated as a replay."""

    def serialize_payload(self, exchange: Exchange) -> str:
        return json.dumps(exchange.arguments | {"subject": None}, sort_keys=True)


@defect("idempotency.tenant-scope")
class KeyEvictedByOtherTenant(Idempotency):
    """A key is stored once, so another tenant's use of it makes its first user's retry write again."""

    def store_result(self, exchange: Exchange, result: Json) -> Json:
        self.database.execute("DELETE FROM request_keys WHERE key = ?", self.get_key(exchange))
        return super().store_result(exchange, result)


@defect("idempotency.tool-write", variants=["relative-corrections"])
class CorrectionKeyIgnored(Idempotency):
    """`correct_amount` adds to the amount, and does not enforce its key."""

    def get_key(self, exchange: Exchange) -> str | None:
        return None if exchange.tool == "correct_amount" else super().get_key(exchange)


@defect("idempotency.tool-write", verdict="warn", variants=["relative-corrections"])
class FalseIdempotentHint(Catalog):
    """`correct_amount` adds to the amount and takes no key, but has `idempotentHint`."""

    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        del tools["correct_amount"]["inputSchema"]["properties"][KEY_ARGUMENT]
        tools["correct_amount"]["annotations"]["idempotentHint"] = True
        return tools
