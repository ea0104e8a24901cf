"""Variants of idempotency keys and write visibility."""

import sqlite3
import time
from collections.abc import Callable
from typing import ClassVar

import anyio

from mcp_reference_server.builds.registry import variant
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.disputes import Disputes
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.idempotency import KEY_ARGUMENT, Idempotency
from mcp_reference_server.tools import Tools

_META_KEY = "example.disputes/request-key"
_NO_KEY_ARGUMENT = {"idempotency.argument": None, "records.comment.idempotency": True}


@variant(8, profile=_NO_KEY_ARGUMENT | {"idempotency.header": "Idempotency-Key"})
class KeyInHeader(Idempotency):
    """The idempotency key is an HTTP header."""

    def get_key(self, exchange: Exchange) -> str | None:
        return exchange.headers.get("idempotency-key")


@variant(8, profile=_NO_KEY_ARGUMENT | {"idempotency.meta": _META_KEY})
class KeyInMeta(Idempotency):
    """The idempotency key is in `_meta`."""

    def get_key(self, exchange: Exchange) -> str | None:
        return str(exchange.meta[_META_KEY]) if _META_KEY in exchange.meta else None


@variant(7, 8, profile=_NO_KEY_ARGUMENT | {"idempotency.natural": True})
class NaturalKey(Idempotency):
    """The payload is its own key."""

    def get_key(self, exchange: Exchange) -> str | None:
        return self.compute_fingerprint(exchange)


@variant(8)
class IdenticalWritesMerged(Idempotency):
    """Identical writes with no key are merged for a minute."""

    retention = 60

    def get_key(self, exchange: Exchange) -> str | None:
        return super().get_key(exchange) or self.compute_fingerprint(exchange)


@variant(7, 8, profile={"idempotency.retention": "3s"})
class KeysLapseOnTime(Idempotency):
    """A key expires as soon as its short retention has passed."""

    retention = 3


@variant(8)
class LongKeys(Catalog):
    """An idempotency key must have 16 characters or more."""

    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        tools["open_dispute"]["inputSchema"]["properties"][KEY_ARGUMENT]["minLength"] = 16
        return tools


@variant(7, 8)
class KeylessComments(Catalog):
    """Only disputes take an idempotency key."""

    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        del tools["add_comment"]["inputSchema"]["properties"][KEY_ARGUMENT]
        return tools


@variant(7, 8)
class ReplayAsError(Idempotency):
    """A replay gets an error instead of the first result."""

    def replay_result(self, exchange: Exchange, stored_entry: sqlite3.Row) -> Json:
        raise ToolError("duplicate", f"Already done, as {super().replay_result(exchange, stored_entry)['id']}.")


@variant(7, 8)
class SlowWrites(Idempotency):
    """A write takes 100 ms, and a concurrent duplicate gets an in-progress error."""

    keys_in_progress: ClassVar[set[tuple[str, str | None]]] = set()

    async def write_once(self, exchange: Exchange, write: Callable[[], Json]) -> Json:
        scoped_key = self.get_owner(exchange), self.get_key(exchange)
        if scoped_key[1] is not None and scoped_key in self.keys_in_progress:
            raise ToolError("in_progress", "A call with this key is still running.")
        self.keys_in_progress.add(scoped_key)
        try:
            await anyio.sleep(0.1)
            return await super().write_once(exchange, write)
        finally:
            self.keys_in_progress.discard(scoped_key)


@variant(4, 8, profile={"policy.settle": "2s"})
class LaggingSearch(Disputes):
    """A new dispute takes a second to appear in a search."""

    indexed_at: ClassVar[dict[str, float]] = {}

    def open_dispute(self, exchange: Exchange) -> Json:
        dispute = super().open_dispute(exchange)
        self.indexed_at[dispute["id"]] = time.monotonic() + 1
        return dispute

    def search_disputes(self, exchange: Exchange, query: str, cursor: str) -> Json:
        page, now = super().search_disputes(exchange, query, cursor), time.monotonic()
        return page | {"disputes": [row for row in page["disputes"] if self.indexed_at.get(row["id"], 0) <= now]}


@variant(1, 4)
class ReadsCachedByToken(Tools):
    """Each token gets its first result of `get_dispute`, `list_statements` and `list_payouts` again."""

    results: ClassVar[dict[str, Json]] = {}

    async def run_tool(self, exchange: Exchange) -> Json:
        if exchange.tool not in ("get_dispute", "list_statements", "list_payouts"):
            return await super().run_tool(exchange)
        key = f"{exchange.headers.get('authorization')} {exchange.tool} {exchange.arguments}"
        if key not in self.results:
            self.results[key] = await super().run_tool(exchange)
        return self.results[key]


@variant(4, 8)
class PagedSearch(Disputes):
    """A search returns one dispute per page."""

    page_size = 1


_UNFILTERED = {"steps.search.arguments.query": "all", "steps.search.items": "disputes[?subject == '{marker}']"}


@variant(1, profile=_UNFILTERED)
class NewestFirst(Disputes):
    """The counter is a list with no filter, whose pages go from the newest dispute to the oldest."""

    page_size = 8

    def search_disputes(self, exchange: Exchange, query: str, cursor: str) -> Json:
        condition, values = self.build_access_filter(exchange)
        sql = f"SELECT rowid, * FROM disputes WHERE {condition} AND rowid < ? ORDER BY rowid DESC LIMIT ?"
        rows = self.database.fetch_rows(sql, *values, int(cursor) if cursor.isdecimal() else 2**62, self.page_size)
        cursor_field = {"next_cursor": str(rows[-1]["rowid"])} if len(rows) == self.page_size else {}
        return {"disputes": [self.serialize_dispute(row) for row in rows], **cursor_field}


@variant(4, 8)
class RelativeCorrections(Disputes):
    """`correct_amount` adds to the amount, so only its key makes it safe to repeat."""

    def set_amount(self, exchange: Exchange, dispute_id: str, cents: int) -> Json:
        return super().set_amount(exchange, dispute_id, self.get_dispute(exchange, dispute_id)["cents"] + cents)
