"""The `[host]` table."""

import re
import shlex
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from mcp_acceptance.profile.placeholders import find_placeholders
from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import ANY_CASE, ONE_OR_MANY, Command, Headers, Line, LocalPath, Period, parse_url

HOST_PLACEHOLDERS = frozenset(
    {"prompt", "task_id", "mcp_url", "approval_url", "issuer", "client_id", "client_secret", "refresh_token"}
    | {"allowed_tools", "approval_tools", "timeout_seconds", "openai_base_url", "anthropic_base_url", "api_key"}
)
_MAX_ADDRESS_LENGTH = 1000


class Host(Table):
    """An agent host, which is judged as a client of the suite's own backend and scripted model."""

    command: Command | None = Field(None, description="The driver: a program that reads tasks on standard input.")
    http: Line | None = Field(
        None, description='Submits {prompt} to a running platform, as in "POST https://host/path".'
    )
    headers: Headers = Field({}, description="The headers of the http request.")
    json_body: JsonValue = Field(None, alias="json", description="The body of the http request, as JSON.")
    form: dict[str, JsonValue] | None = Field(None, description="The body of the http request, as a form.")
    credential: Annotated[Literal["client_credentials", "refresh_token", "static"], ANY_CASE] = Field(
        "client_credentials", description="How the host gets its token for the backend."
    )
    timeout: Period | None = Field(None, description="The host's tool timeout. Without it no stall is tried.")
    approval: bool = Field(False, description="The driver relays approvals.")
    max_tool_calls: int | None = Field(None, ge=1, le=200, description="The buyer's limit for one prompt.")
    logs: Annotated[list[LocalPath], ONE_OR_MANY] = Field(
        [], description="Paths or glob patterns, searched for secrets beside the driver's standard error."
    )
    port: int = Field(0, ge=0, le=65535, description="The loopback port of the suite's servers. Default: a free one.")
    client_secret: Line | None = Field(
        None,
        min_length=16,
        description="The secret of the client `owner`, for a platform that is configured in advance.",
    )

    @property
    def address(self) -> str:
        """What identifies the host in reports."""
        if self.http:
            return self.http.partition(" ")[2].strip()
        return "driver:" + re.sub(r"[\x00-\x20\x7f]+", " ", shlex.join(self.command or ()))[:_MAX_ADDRESS_LENGTH]

    @cached_property
    def task_fields(self) -> frozenset[str]:
        """Those that the host gets with each task. It is configured with the others in advance."""
        request = [self.http, self.headers, self.json_body, self.form]
        return HOST_PLACEHOLDERS if self.command else frozenset(find_placeholders(request))

    @property
    def has_fixed_user(self) -> bool:
        return not self.task_fields & {"client_secret", "refresh_token"}

    @model_validator(mode="before")
    @classmethod
    def _flatten_step(cls, table: Any) -> Any:
        """`http` may also be a table of its own, as a step is."""
        if isinstance(table, dict) and isinstance(table.get("http"), dict):
            return {name: value for name, value in table.items() if name != "http"} | table["http"]
        return table

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if bool(self.command) == bool(self.http):
            raise ValueError("needs exactly one of command and http")
        if self.command:
            if self.headers or self.json_body is not None or self.form is not None:
                raise ValueError("has headers, json or form, which only http takes")
            return self
        if (self.http or "").partition(" ")[0].upper() not in ("GET", "POST", "PUT", "PATCH"):
            raise ValueError('has an http that is not a method and a URL, as in "POST https://host/path"')
        if "{" in parse_url(self.address).split("/")[2]:
            raise ValueError("has a placeholder in the host name of http, which must be fixed")
        if "prompt" not in self.task_fields:
            raise ValueError("must send {prompt} in its http request")
        if not self.port and not (
            "mcp_url" in self.task_fields and self.task_fields & {"openai_base_url", "anthropic_base_url"}
        ):
            raise ValueError("needs port, unless http sends {mcp_url} and {openai_base_url} or {anthropic_base_url}")
        if self.has_fixed_user and not self.client_secret:
            raise ValueError("needs client_secret, unless http sends {client_secret} or {refresh_token}")
        return self
