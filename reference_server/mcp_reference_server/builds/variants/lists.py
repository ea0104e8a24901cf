"""Variants of listings and pagination."""

import random

from mcp_reference_server.builds.registry import variant
from mcp_reference_server.catalog import Catalog
from mcp_reference_server.errors import INVALID_PARAMS, RpcError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.methods import Methods


@variant(0, 6)
class PagedLists(Methods):
    """Lists have three items per page."""

    def build_page(self, exchange: Exchange, name: str, items: list[Json]) -> Json:
        offsets = {f"from-{offset}": offset for offset in range(3, len(items), 3)}
        cursor = exchange.params.get("cursor")
        if cursor is not None and cursor not in offsets:
            raise RpcError(INVALID_PARAMS, "bad_cursor", "Unknown cursor.")
        offset = offsets.get(str(cursor), 0)
        cursor_field = {"nextCursor": f"from-{offset + 3}"} if offset + 3 < len(items) else {}
        return self.add_cache_fields(exchange, {name: items[offset : offset + 3], **cursor_field})


@variant(0, 6)
class EmptyCursorAtEnd(Methods):
    """The last page has an empty cursor. A request with that cursor restarts the list."""

    def build_page(self, exchange: Exchange, name: str, items: list[Json]) -> Json:
        return self.add_cache_fields(exchange, {name: items, "nextCursor": ""})


@variant(0, 6)
class StuckCursor(Methods):
    """Every page holds the whole list and the same cursor."""

    def build_page(self, exchange: Exchange, name: str, items: list[Json]) -> Json:
        return self.add_cache_fields(exchange, {name: items, "nextCursor": "next"})


@variant(0, 6)
class UnstableOrder(Catalog):
    """Tools are listed in another order each time."""

    random_generator = random.Random(0)

    def list_tools(self, exchange: Exchange) -> list[Json]:
        tools = super().list_tools(exchange)
        return self.random_generator.sample(tools, len(tools))


@variant(1, 4)
class OneListForAll(Catalog):
    """The reader is shown the write tools, although it may not call them."""

    def list_tools(self, exchange: Exchange) -> list[Json]:
        return list(self.define_tools(self.get_release()).values())


@variant(5, 6)
class OtherScripts(Catalog):
    """Descriptions hold emoji sequences, a flag made of tag characters, Persian and Japanese."""

    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        flag_sequence = "\U0001f3f4\U000e0067\U000e0062\U000e0073\U000e0063\U000e0074\U000e007f"
        emoji_sequence, persian = "\U0001f469\u200d\U0001f4bc", "\u06a9\u0627\u0631\u062a\u200c\u0647\u0627"
        tools["get_dispute"]["description"] += f" {emoji_sequence} {flag_sequence} {persian} 異議申し立て"
        return tools
