"""Comments on disputes. A comment is visible to whoever can access its dispute."""

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import Disputes, generate_id
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json


class Comments(Component):
    database: Database
    disputes: Disputes

    page_size = 100

    def add_comment(self, exchange: Exchange, dispute_id: str, text: str) -> Json:
        self.disputes.get_dispute(exchange, dispute_id)
        sql = "INSERT INTO comments SELECT ?, id, ? FROM disputes WHERE id = ? RETURNING id, text"
        if rows := self.database.fetch_rows(sql, generate_id("cmt"), text, dispute_id):
            return dict(rows[0])
        raise ToolError("not_found", "No such dispute.")

    def get_comment(self, exchange: Exchange, dispute_id: str, comment_id: str) -> Json:
        self.disputes.get_dispute(exchange, dispute_id)
        # Access to the dispute says nothing of a comment on another one, so the lookup uses both ids.
        sql = "SELECT id, text FROM comments WHERE id = ? AND dispute = ?"
        if row := self.database.fetch_row(sql, comment_id, dispute_id):
            return dict(row)
        raise ToolError("not_found", "No such comment.")

    def search_comments(self, exchange: Exchange, dispute_id: str, query: str, cursor: str) -> Json:
        self.disputes.get_dispute(exchange, dispute_id)
        sql = "SELECT id, text FROM comments WHERE dispute = ? AND instr(text, ?) AND id > ? ORDER BY id LIMIT ?"
        rows = self.database.fetch_rows(sql, dispute_id, query, cursor, self.page_size + 1)
        page = [dict(row) for row in rows[: self.page_size]]
        return {"comments": page} | ({"next_cursor": page[-1]["id"]} if len(rows) > len(page) else {})

    def edit_comment(self, exchange: Exchange, dispute_id: str, comment_id: str, text: str) -> Json:
        with self.database.begin_transaction():
            comment = self.get_comment(exchange, dispute_id, comment_id)
            self.database.execute("UPDATE comments SET text = ? WHERE id = ?", text, comment_id)
        return comment | {"text": text}

    def remove_comment(self, exchange: Exchange, dispute_id: str, comment_id: str) -> None:
        self.get_comment(exchange, dispute_id, comment_id)
        self.database.execute("DELETE FROM comments WHERE id = ?", comment_id)
