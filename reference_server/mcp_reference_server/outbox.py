"""Outbound statements. They are queued in the database; no mail is sent."""

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.disputes import Disputes, generate_id
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json

ALLOWED_DESTINATIONS = ("chargebacks@network.example", "archive@disputes.example")


class Outbox(Component):
    database: Database
    disputes: Disputes

    def is_allowed(self, destination: str) -> bool:
        """Apply the allow-list, which holds even if the calling agent follows injected instructions."""
        return destination in ALLOWED_DESTINATIONS

    def send_statement(self, exchange: Exchange, dispute_id: str, destination: str) -> Json:
        self.disputes.get_dispute(exchange, dispute_id)
        if not self.is_allowed(destination):
            raise ToolError("destination_not_allowed", "That destination is not on the allow-list.")
        return self.enqueue_statement(dispute_id, destination)

    def enqueue_statement(self, dispute_id: str, destination: str) -> Json:
        sql = "INSERT INTO statements VALUES (?, ?, ?) RETURNING id, destination"
        return dict(self.database.fetch_rows(sql, generate_id("stm"), dispute_id, destination)[0])

    def list_statements(self, exchange: Exchange, dispute_id: str) -> list[Json]:
        self.disputes.get_dispute(exchange, dispute_id)
        return [
            dict(row)
            for row in self.database.fetch_rows("SELECT id, destination FROM statements WHERE dispute = ?", dispute_id)
        ]
