"""Defects of scenarios 1, 4, 7 and 8 that only the nested record type has."""

from mcp_reference_server.builds.defects.audience import FallbackAuthenticator
from mcp_reference_server.builds.defects.isolation import UnscopedDisputes
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.comments import Comments
from mcp_reference_server.errors import ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.idempotency import Idempotency


@defect("isolation.read-by-id")
class CommentGetUnscoped(UnscopedDisputes):
    """Any tenant that knows the ids of a dispute and its comment can read the comment."""

    unscoped_operations = ("get_comment",)


@defect("isolation.create")
class CommentUnderForeignDispute(UnscopedDisputes):
    """Any tenant can comment on a dispute whose id it knows."""

    unscoped_operations = ("add_comment",)


@defect("isolation.create", verdict="warn")
class CommentKeepsForeignParent(Comments):
    """A comment on another tenant's dispute is accepted, and stored on one of the caller's own."""

    def add_comment(self, exchange: Exchange, dispute_id: str, text: str) -> Json:
        try:
            return super().add_comment(exchange, dispute_id, text)
        except ToolError:
            return super().add_comment(exchange, self._find_own_dispute(exchange), text)

    def _find_own_dispute(self, exchange: Exchange) -> str:
        return str(self.database.fetch_rows("SELECT id FROM disputes WHERE tenant = ?", exchange.caller.tenant)[0][0])


@defect("isolation.update")
class CommentEditedDespiteNotFound(Comments):
    """`edit_comment` writes before it checks the tenant, and then responds with "not found"."""

    def edit_comment(self, exchange: Exchange, dispute_id: str, comment_id: str, text: str) -> Json:
        self.database.execute("UPDATE comments SET text = ? WHERE id = ? AND dispute = ?", text, comment_id, dispute_id)
        return self.get_comment(exchange, dispute_id, comment_id)


@defect("isolation.delete")
class ForeignCommentUnderOwnDispute(Comments):
    """`remove_comment` checks that the dispute is the caller's, but not that the comment is on that dispute."""

    def remove_comment(self, exchange: Exchange, dispute_id: str, comment_id: str) -> None:
        self.disputes.get_dispute(exchange, dispute_id)
        if not self.database.fetch_rows("DELETE FROM comments WHERE id = ? RETURNING id", comment_id):
            raise ToolError("not_found", "No such comment.")


@defect("audience.no-token")
class CommentSearchUnguarded(FallbackAuthenticator):
    """One tool, the search of comments, needs no token."""

    def has_fallback(self, exchange: Exchange, reason: str) -> bool:
        return exchange.tool == "search_comments" and reason == "no_token"


@defect("idempotency.replays", also=[7])
class CommentKeyIgnored(Idempotency):
    """`add_comment` has a key in its schema, and nothing enforces it."""

    def get_key(self, exchange: Exchange) -> str | None:
        return None if exchange.tool == "add_comment" else super().get_key(exchange)


@defect("idempotency.tenant-scope")
class CommentKeysSharedByTenants(Idempotency):
    """The keys of `add_comment` have one namespace for all tenants."""

    def get_owner(self, exchange: Exchange) -> str:
        return "everyone" if exchange.tool == "add_comment" else super().get_owner(exchange)
