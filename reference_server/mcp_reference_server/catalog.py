"""The tool definitions of the current release, and argument validation."""

import json
from collections.abc import Callable
from functools import cache, cached_property

from jsonschema import Draft202012Validator, ValidationError

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database
from mcp_reference_server.definitions import NEXT_RELEASE_ARGUMENTS, TOOLS
from mcp_reference_server.errors import INVALID_PARAMS, RpcError, ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.scopes import Scopes

CURRENT, NEXT = "current", "next"
# Stored as JSON, because json.loads is ten times as fast as deepcopy.
_TOOLS_BY_NAME = json.dumps({tool["name"]: tool for tool in TOOLS})


class Catalog(Component):
    database: Database
    scopes: Scopes

    announces_changes = True

    def get_release(self) -> str:
        return self.database.get_state("release") or CURRENT

    def set_release(self, release: str) -> None:
        """Store `release`. Each process polls the database and notifies its own clients."""
        self.database.set_state("release", release)

    def define_tools(self, release: str) -> dict[str, Json]:
        tools: dict[str, Json] = json.loads(_TOOLS_BY_NAME)
        if release == NEXT:
            tools["open_dispute"]["inputSchema"]["properties"] |= NEXT_RELEASE_ARGUMENTS
        return tools

    def list_tools(self, exchange: Exchange) -> list[Json]:
        tools = self.define_tools(self.get_release())
        return [tool for name, tool in tools.items() if self.scopes.is_visible(exchange.caller, name)]

    @cached_property
    def _validators(self) -> Callable[[str], dict[str, Draft202012Validator]]:
        return cache(
            lambda release: {
                name: Draft202012Validator(tool["inputSchema"]) for name, tool in self.define_tools(release).items()
            }
        )

    def find_violations(self, exchange: Exchange) -> list[ValidationError]:
        validator = self._validators(self.get_release()).get(exchange.tool)
        if validator is None:
            raise RpcError(INVALID_PARAMS, "unknown_tool", "Unknown tool.")
        return list(validator.iter_errors(exchange.arguments))

    def validate_arguments(self, exchange: Exchange) -> None:
        if violations := self.find_violations(exchange):
            # The validator's own message would quote the value.
            rules = (
                f"{violation.json_path} breaks {violation.validator}: {violation.validator_value}"
                for violation in violations
            )
            raise ToolError("invalid_arguments", f"Invalid arguments. {'; '.join(rules)}")
