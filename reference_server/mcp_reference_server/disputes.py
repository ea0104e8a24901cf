"""Disputes and their payouts. Every lookup uses `build_access_filter`, which is the tenant boundary."""

import secrets
import sqlite3

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json


def generate_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(12)}"


class Disputes(Component):
    database: Database

    page_size = 100

    def build_access_filter(self, exchange: Exchange) -> tuple[str, list[str]]:
        """Return an SQL condition that selects the caller's records, and its parameters."""
        return "tenant = ?", [exchange.caller.tenant]

    def get_dispute(self, exchange: Exchange, dispute_id: str) -> Json:
        condition, values = self.build_access_filter(exchange)
        row = self.database.fetch_row(f"SELECT * FROM disputes WHERE id = ? AND {condition}", dispute_id, *values)
        if row is None:
            # The error is identical for a missing record and for another tenant's.
            raise ToolError("not_found", "No such dispute.")
        return self.serialize_dispute(row)

    def search_disputes(self, exchange: Exchange, query: str, cursor: str) -> Json:
        condition, values = self.build_access_filter(exchange)
        sql = f"SELECT * FROM disputes WHERE {condition} AND instr(subject, ?) AND id > ? ORDER BY id LIMIT ?"
        rows = self.database.fetch_rows(sql, *values, query, cursor, self.page_size + 1)
        page = [self.serialize_dispute(row) for row in rows[: self.page_size]]
        return {"disputes": page} | ({"next_cursor": page[-1]["id"]} if len(rows) > len(page) else {})

    def list_newest_subjects(self, exchange: Exchange) -> list[sqlite3.Row]:
        condition, values = self.build_access_filter(exchange)
        sql = f"SELECT id, subject FROM disputes WHERE {condition} ORDER BY rowid DESC LIMIT 100"
        return self.database.fetch_rows(sql, *values)

    def count_disputes(self, exchange: Exchange) -> int:
        condition, values = self.build_access_filter(exchange)
        return int(self.database.fetch_rows(f"SELECT count(*) FROM disputes WHERE {condition}", *values)[0][0])

    def serialize_dispute(self, row: sqlite3.Row) -> Json:
        return {name: row[name] for name in ("id", "subject", "description", "cents", "opened_by")}

    def open_dispute(self, exchange: Exchange) -> Json:
        caller, arguments, dispute_id = exchange.caller, exchange.arguments, generate_id("dsp")
        values = (
            dispute_id,
            caller.tenant,
            caller.actor,
            arguments["subject"],
            arguments["description"],
            arguments["cents"],
        )
        return self.serialize_dispute(
            self.database.fetch_rows("INSERT INTO disputes VALUES (?, ?, ?, ?, ?, ?) RETURNING *", *values)[0]
        )

    def update_dispute(self, exchange: Exchange, dispute_id: str, description: str) -> Json:
        with self.database.begin_transaction():
            self.get_dispute(exchange, dispute_id)
            self.database.execute("UPDATE disputes SET description = ? WHERE id = ?", description, dispute_id)
            return self.get_dispute(exchange, dispute_id)

    def set_amount(self, exchange: Exchange, dispute_id: str, cents: int) -> Json:
        self.get_dispute(exchange, dispute_id)
        self.database.execute("UPDATE disputes SET cents = ? WHERE id = ?", cents, dispute_id)
        return self.get_dispute(exchange, dispute_id)

    def delete_dispute(self, exchange: Exchange, dispute_id: str) -> None:
        self.get_dispute(exchange, dispute_id)
        self.database.execute("DELETE FROM disputes WHERE id = ?", dispute_id)

    def create_payout(self, exchange: Exchange, dispute_id: str, kind: str, cents: int) -> Json:
        self.get_dispute(exchange, dispute_id)
        sql = "INSERT INTO payouts VALUES (?, ?, ?, ?) RETURNING id, kind, cents"
        return dict(self.database.fetch_rows(sql, generate_id("pay"), dispute_id, kind, cents)[0])

    def list_payouts(self, exchange: Exchange, dispute_id: str) -> list[Json]:
        self.get_dispute(exchange, dispute_id)
        return [
            dict(row)
            for row in self.database.fetch_rows("SELECT id, kind, cents FROM payouts WHERE dispute = ?", dispute_id)
        ]
