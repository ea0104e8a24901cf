"""The revocation list. Every request reads it, so a revocation applies immediately in every process."""

import time

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.exchange import Json
from mcp_reference_server.settings import REFRESH_TOKEN_LIFETIME, Settings


class Revocations(Component):
    settings: Settings
    database: Database

    def add_revocation(self, claims: Json) -> None:
        """Revoke one access token, or the whole grant if `claims` has no `jti`."""
        now = time.time()
        expires = now + REFRESH_TOKEN_LIFETIME + self.settings.token_lifetime
        self.database.execute(
            "INSERT OR IGNORE INTO revocations VALUES (?, ?, ?)", self._get_ids(claims)[0], now, expires
        )

    def get_revocation_time(self, claims: Json) -> float | None:
        sql = "SELECT min(revoked) FROM revocations WHERE id IN (?, ?)"
        timestamp: float | None = self.database.fetch_rows(sql, *self._get_ids(claims))[0][0]
        return timestamp

    def is_revoked(self, claims: Json) -> bool:
        return self.get_revocation_time(claims) is not None

    @staticmethod
    def _get_ids(claims: Json) -> tuple[str, str]:
        grant = f"grant:{claims.get('grant')}"
        return (f"token:{claims['jti']}" if "jti" in claims else grant), grant
