"""Idempotency keys. The key and the write commit together, so no key is ever left "in progress"."""

import json
import sqlite3
import time
from collections.abc import Callable

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.keys import KeyStore

KEY_ARGUMENT = "request_key"


class Idempotency(Component):
    database: Database
    keys: KeyStore

    retention: float = 24 * 3600

    def get_key(self, exchange: Exchange) -> str | None:
        return exchange.arguments.get(KEY_ARGUMENT)

    def get_owner(self, exchange: Exchange) -> str:
        return json.dumps([exchange.caller.tenant, exchange.caller.actor])

    def serialize_payload(self, exchange: Exchange) -> str:
        return json.dumps([exchange.tool, exchange.arguments], sort_keys=True)

    def compute_fingerprint(self, exchange: Exchange) -> str:
        return self.keys.compute_digest("payload", self.serialize_payload(exchange))

    async def write_once(self, exchange: Exchange, write: Callable[[], Json]) -> Json:
        if self.get_key(exchange) is None:
            return write()
        with self.database.begin_transaction():
            if stored_entry := self.find_entry(exchange):
                return self.replay_result(exchange, stored_entry)
            return self.store_result(exchange, write())

    def find_entry(self, exchange: Exchange) -> sqlite3.Row | None:
        sql = "SELECT * FROM request_keys WHERE owner = ? AND key = ? AND expires > ?"
        return self.database.fetch_row(sql, self.get_owner(exchange), self.get_key(exchange), time.time())

    def replay_result(self, exchange: Exchange, stored_entry: sqlite3.Row) -> Json:
        if stored_entry["fingerprint"] != self.compute_fingerprint(exchange):
            raise ToolError("key_reused", "That key was already used with other arguments.")
        return dict(json.loads(stored_entry["result"]))

    def store_result(self, exchange: Exchange, result: Json) -> Json:
        values = (
            self.get_owner(exchange),
            self.get_key(exchange),
            self.compute_fingerprint(exchange),
            json.dumps(result),
        )
        self.database.execute(
            "INSERT OR REPLACE INTO request_keys VALUES (?, ?, ?, ?, ?)", *values, time.time() + self.retention
        )
        return result
