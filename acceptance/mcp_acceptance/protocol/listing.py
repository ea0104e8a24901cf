"""Follows a listing to its last page."""

import json
from dataclasses import dataclass, field

from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import INDETERMINATE, Exchange, Outcome
from mcp_acceptance.model.json_values import Json, get_objects
from mcp_acceptance.protocol.session import Session

LISTINGS = {
    "tools": ("tools/list", "tools"),
    "resources": ("resources/list", "resources"),
    "templates": ("resources/templates/list", "resourceTemplates"),
    "prompts": ("prompts/list", "prompts"),
}


@dataclass
class Listing:
    items: list[Json] = field(default_factory=list)
    pages: list[Exchange] = field(default_factory=list)
    error: str | None = None
    """How the listing breaks the protocol, so that its end cannot be reached."""
    warning: str | None = None

    @property
    def is_complete(self) -> bool:
        return self.pages[-1].outcome is Outcome.SERVED and not self.error


def list_all(session: Session, kind: str) -> Listing:
    method, member = LISTINGS[kind]
    listing, params, size = Listing(), dict[str, str](), 0
    cursors: set[str] = set()
    seen_pages: set[str] = set()
    timeout, elapsed = limits.LISTING_TIMEOUTS * session.http_client.settings.request_timeout, 0.0
    while len(listing.pages) < limits.LISTING_PAGES and size <= limits.LISTING_BYTES:
        exchange = session.request(method, params)
        items, cursor = exchange.result.get(member), exchange.result.get("nextCursor")
        fingerprint = json.dumps(sorted(json.dumps(item, sort_keys=True) for item in get_objects(items)))
        is_repeated = bool(items) and fingerprint in seen_pages
        is_past_end = exchange.outcome not in INDETERMINATE and (is_repeated or exchange.outcome is not Outcome.SERVED)
        if params.get("cursor") == "" and is_past_end:
            listing.warning = f"{method} marks its end with an empty cursor"
            return listing
        listing.pages.append(exchange)
        if exchange.outcome is not Outcome.SERVED:
            return listing
        if not isinstance(items, list) or len(get_objects(items)) != len(items):
            listing.error = f"{method} has no list of objects named {member}"
            return listing
        if not is_repeated:
            listing.items += items
        if cursor is None:
            return listing
        if str(cursor) in cursors:
            listing.warning = f"{method} returns a cursor that it has returned before, so it has no last page"
            return listing
        if (elapsed := elapsed + exchange.seconds) > timeout:
            raise Inconclusive(f"{method} did not reach its last page within the limit of {timeout:g} s.")
        cursors.add(str(cursor))
        seen_pages.add(fingerprint)
        params, size = {"cursor": cursor}, size + len(exchange.body)
    listing.error = (
        f"{method} does not end within the limit of {limits.LISTING_PAGES} pages"
        f" or {limits.LISTING_BYTES // limits.MIB} MiB"
    )
    return listing
