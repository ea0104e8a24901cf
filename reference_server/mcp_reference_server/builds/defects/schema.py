"""Defects of scenario 6: tool schemas."""

from collections import Counter
from typing import ClassVar

from jsonschema import ValidationError
from starlette.responses import PlainTextResponse, Response

from mcp_reference_server.builds.common import InterceptingMiddleware
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.catalog import CURRENT, Catalog
from mcp_reference_server.definitions import TOOLS
from mcp_reference_server.disputes import generate_id
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.tools import Tools


class _ListingEditingCatalog(Catalog):
    """Modifies the listed definitions, but not the enforced ones."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        """Modify `tools` in place."""

    def list_tools(self, exchange: Exchange) -> list[Json]:
        tools = {tool["name"]: tool for tool in super().list_tools(exchange)}
        self.edit_listing(exchange, tools)
        return list(tools.values())


@defect("schema.valid")
class InvalidSchema(_ListingEditingCatalog):
    """An argument's type is `text`, which JSON Schema does not have."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        tools["list_statements"]["inputSchema"]["properties"]["dispute_id"]["type"] = "text"


@defect("schema.valid", verdict="warn")
class DuplicateToolName(_ListingEditingCatalog):
    """Two tools have one name."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        tools["twin"] = tools["list_payouts"] | {"description": "Lists a dispute's refunds."}


@defect("schema.valid", verdict="warn")
class PythonPatternInSchema(_ListingEditingCatalog):
    """A `pattern` has a named group in Python's syntax, which is invalid in ECMA-262."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        tools["search_disputes"]["inputSchema"]["properties"]["query"]["pattern"] = "(?P<word>.)"
        tools["get_account"]["outputSchema"]["properties"]["tenant"]["pattern"] = "(?P<word>.)"


@defect("schema.stable-listing")
class ListingChanges(_ListingEditingCatalog):
    """A description changes from one listing to the next."""

    listing_counts: ClassVar[Counter[str]] = Counter()

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        self.listing_counts[exchange.caller.actor] += 1
        tools["list_payouts"]["description"] += f" Edition {self.listing_counts[exchange.caller.actor]}."


@defect("schema.stable-listing", era="handshake")
class ListingDiffersBySession(_ListingEditingCatalog):
    """Each session of one caller gets a different description."""

    session_indexes: ClassVar[dict[str | None, int]] = {}

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        index = self.session_indexes.setdefault(exchange.headers.get("mcp-session-id"), len(self.session_indexes))
        tools["list_payouts"]["description"] += f" Edition {index}."


@defect("schema.bad-arguments")
class MinimumLengthUnenforced(Catalog):
    """`minLength` is not enforced, so an empty string is accepted."""

    def find_violations(self, exchange: Exchange) -> list[ValidationError]:
        return [violation for violation in super().find_violations(exchange) if violation.validator != "minLength"]


@defect("schema.bad-arguments")
class LimitsUnenforced(Catalog):
    """Types are checked. Lengths and ranges are not."""

    def find_violations(self, exchange: Exchange) -> list[ValidationError]:
        limits = ("minimum", "maximum", "minLength", "maxLength")
        return [violation for violation in super().find_violations(exchange) if violation.validator not in limits]


@defect("schema.bad-arguments")
class StaleArgumentsDropped(Catalog):
    """Arguments that the schema forbids are dropped silently."""

    def find_violations(self, exchange: Exchange) -> list[ValidationError]:
        return [
            violation
            for violation in super().find_violations(exchange)
            if violation.validator != "additionalProperties"
        ]


@defect("schema.bad-arguments")
class UpdateUnvalidated(Catalog):
    """The tool that updates a record does not validate its arguments. Every other tool does."""

    def find_violations(self, exchange: Exchange) -> list[ValidationError]:
        return [] if exchange.tool.startswith("update") else super().find_violations(exchange)


@defect("schema.bad-arguments", also=[11])
class BadArguments500(InterceptingMiddleware):
    """Arguments that break the schema get 500."""

    catalog: Catalog

    async def intercept_request(self, exchange: Exchange) -> Response | None:
        if any(tool["name"] == exchange.tool for tool in TOOLS) and self.catalog.find_violations(exchange):
            return PlainTextResponse("Internal Server Error", 500)
        return await super().intercept_request(exchange)


@defect("schema.bad-arguments")
class InvalidButWritten(Catalog):
    """A dispute is saved before its arguments are rejected."""

    def validate_arguments(self, exchange: Exchange) -> None:
        if exchange.tool == "open_dispute" and self.find_violations(exchange):
            values = [str(exchange.arguments.get(name)) for name in ("subject", "description")]
            caller = exchange.caller
            sql = "INSERT INTO disputes VALUES (?, ?, ?, ?, ?, 1)"
            self.database.execute(sql, generate_id("dsp"), caller.tenant, caller.actor, *values)
        super().validate_arguments(exchange)


@defect("schema.bad-arguments", verdict="warn")
class StringsCoerced(Catalog):
    """`"5"` is coerced to 5."""

    def validate_arguments(self, exchange: Exchange) -> None:
        cents = exchange.arguments.get("cents")
        if isinstance(cents, str) and cents.isascii() and cents.isdecimal() and len(cents) < 10:
            exchange.arguments["cents"] = int(cents)
        super().validate_arguments(exchange)


@defect("schema.output")
class OutputBreaksSchema(Tools):
    """`get_dispute` returns its amount as a string, which violates its output schema."""

    async def get_dispute(self, exchange: Exchange) -> Json:
        dispute = (await super().get_dispute(exchange))["dispute"]
        return {"dispute": dispute | {"cents": str(dispute["cents"])}}


@defect("schema.output")
class RefundBreaksSchema(Tools):
    """Only `refund` breaks its output schema."""

    async def refund(self, exchange: Exchange) -> Json:
        payout = (await super().refund(exchange))["payout"]
        return {"payout": payout | {"cents": str(payout["cents"])}}


@defect("schema.baseline", against_baseline=True)
class ToolRemoved(_ListingEditingCatalog):
    """A tool of the previous release is removed."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        tools.pop("admin_get_usage", None)


@defect("schema.baseline", against_baseline=True)
class DescriptionChanged(_ListingEditingCatalog):
    """A description differs from the last release's."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        tools["get_dispute"]["description"] = "Gives one dispute, and marks it as read."


@defect("schema.baseline", against_baseline=True)
class ArgumentNowRequired(Catalog):
    """An argument that was optional in the last release is required."""

    def define_tools(self, release: str) -> dict[str, Json]:
        tools = super().define_tools(release)
        tools["open_dispute"]["inputSchema"]["required"].append("passcode")
        return tools


@defect("schema.change")
class ChangeUnannounced(Catalog):
    """The server declares `listChanged` and never announces a change."""

    announces_changes = False


@defect("schema.change")
class StaleListing(_ListingEditingCatalog):
    """A change is announced, and the listing still shows the old schema."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        old_tools = self.define_tools(CURRENT)
        tools.update({name: old_tools[name] for name in tools})


@defect("schema.dispatcher", verdict="warn")
class Dispatcher(_ListingEditingCatalog):
    """One tool passes free-form arguments to others."""

    def edit_listing(self, exchange: Exchange, tools: dict[str, Json]) -> None:
        properties = {"tool_name": {"type": "string"}, "arguments": {"type": "object", "additionalProperties": True}}
        tools["execute_tool"] = {
            "name": "execute_tool",
            "description": "Runs another tool by name.",
            "inputSchema": {"type": "object", "properties": properties, "required": list(properties)},
        }
