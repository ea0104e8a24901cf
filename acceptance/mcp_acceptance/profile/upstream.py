"""The `[upstream]` table."""

from typing import Annotated

import httpx
from pydantic import AfterValidator, Field

from mcp_acceptance.model.backend import CONTROL_PATH, KEY_HEADER
from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import HeaderName, Line, Period, Url

Prefix = Annotated[str, AfterValidator(str.strip), Field(pattern=r"^[^\s{}]*$")]


class Upstream(Table):
    """The suite's own backend, registered behind the gateway that is being judged."""

    url: Url = Field(description="Where the suite reaches the backend. The platform may know it by another address.")
    control_key: Line
    tool_prefix: Prefix = ""
    tool_prefixes: dict[str, Prefix] = Field({}, description="By identity, for those that see another prefix.")
    owner_only: bool = Field(False, description="The platform grants mcpaprivate to the owner's tenant alone.")
    credential: Line | None = Field(None, description="The secret that the platform was given for the backend.")
    timeout: Period | None = Field(None, description="How long the platform waits for the backend.")
    key_header: HeaderName | None = Field(None, description="A header that must carry an idempotency key through.")
    key_meta: Line | None = Field(None, description="A `_meta` entry that must carry it through.")
    filter_sample: Line | None = Field(None, description="A text that the platform's output filter catches.")
    flag: Line | None = Field(None, description="The text with which the platform flags a suspect tool.")

    @property
    def secrets(self) -> list[str]:
        return [self.control_key, *([self.credential.split()[-1]] if self.credential else [])]

    @property
    def control_headers(self) -> dict[str, str]:
        return {KEY_HEADER: self.control_key}

    def get_control_url(self, route: str) -> str:
        """Relative to the MCP endpoint, since a reverse proxy may add a path prefix."""
        return str(httpx.URL(self.url.rstrip("/")).join(f"{CONTROL_PATH}/{route}"))

    def get_tool_name(self, tool: str, identity: str = "owner") -> str:
        return self.tool_prefixes.get(identity, self.tool_prefix) + tool
