"""The `[steps]` and `[records]` tables."""

from functools import cached_property
from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from mcp_acceptance.profile.placeholders import find_placeholders
from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import (
    Arguments,
    Command,
    Expression,
    Headers,
    Line,
    parse_url,
)

REQUEST_STEPS = frozendict(risky="request_approval", other_risky="request_other_approval")
"""The step that requests each action's approval ticket."""


class Step(Table):
    """One of `tool`, `resource`, `http`, `command` and `manual`."""

    tool: Line | None = Field(None, description="The tool to call.")
    arguments: Arguments = Field({}, description="The tool's arguments, with placeholders at any depth.")
    resource: Line | None = Field(None, description="The URI to read.")
    http: Line | None = Field(None, description='A method and a URL, as in "POST https://host/path".')
    headers: Headers = Field({}, description="Extra request headers.")
    json_body: JsonValue = Field(None, alias="json", description="The body of an http step, as JSON.")
    form: Arguments | None = Field(None, description="The body of an http step, as a form.")
    command: Command | None = Field(None, description="A program and its arguments. No shell is used.")
    manual: str | None = Field(None, description="An instruction or a question for the evaluator, at the terminal.")
    identity: str | None = Field(
        None, alias="as", description="The identity whose credential it carries. An http step without it carries none."
    )
    id: Expression | None = Field(None, description="An expression: the new record's or approval's id.")
    items: Expression | None = Field(None, description="An expression: the rows to count, or a number.")
    next: Expression | None = Field(None, description="An expression: the next {cursor}.")
    ok: Expression | None = Field(None, description="An expression: whether a response without an error is a success.")
    gone: Expression | None = Field(
        None, description="An expression, on get: whether the record is closed or archived."
    )

    @property
    def is_mcp(self) -> bool:
        return bool(self.tool or self.resource)

    @property
    def uses_caller_credential(self) -> bool:
        """Whether it is an MCP request that carries the credential of whoever runs it."""
        return self.is_mcp and self.identity in (None, "owner")

    @property
    def request_line(self) -> tuple[str, str]:
        method, _, url = (self.http or "").partition(" ")
        return method.upper(), url.strip()

    def __copy__(self) -> Self:
        # `model_copy` may replace a template.
        vars(copied := super().__copy__()).pop("placeholders", None)
        return copied

    @cached_property
    def placeholders(self) -> frozenset[str]:
        """The placeholders in the request."""
        templates = [self.arguments, self.resource, self.http, self.headers, self.json_body, self.form, self.command]
        return frozenset(find_placeholders([*templates, self.manual]))

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        kinds = [kind for kind in ("tool", "resource", "http", "command", "manual") if getattr(self, kind)]
        if len(kinds) != 1:
            raise ValueError("needs exactly one of tool, resource, http, command and manual")
        if self.arguments and not self.tool:
            raise ValueError("has arguments, which only a tool takes")
        if self.http:
            method, url = self.request_line
            if method not in ("GET", "POST", "PUT", "PATCH", "DELETE"):
                raise ValueError('has an http that is not a method and a URL, as in "POST https://host/path"')
            parse_url(url)
        return self


OptionalStep = Step | Literal[False] | None


class Steps(Table):
    """`false` declares that the server has no such operation."""

    read: Step | None = Field(None, description="A harmless call that needs a credential.")
    create: Step | None = Field(None, description="Creates a record that contains {marker}.")
    get: OptionalStep = Field(None, description="Reads the record {id}.")
    get_resource: OptionalStep = Field(None, description="Reads the record {id} as a resource.")
    search: OptionalStep = Field(None, description="Finds the records that contain {marker}.")
    count: Step | None = Field(
        None, description="Counts the records that contain {marker}, if steps.search is not exact."
    )
    update: OptionalStep = Field(None, description="Writes {text} into the record {id}.")
    delete: OptionalStep = Field(None, description="Removes the record {id}.")
    send: OptionalStep = Field(None, description="Sends the record {id} to {destination}.")
    count_sent: Step | None = Field(None, description="Counts what has been sent.")
    prepare_risky: Step | None = Field(None, description="Creates the object of steps.risky. Default: steps.create.")
    risky: OptionalStep = Field(None, description="The action that needs approval. It is really performed.")
    count_risky: Step | None = Field(None, description="A number that changes when steps.risky takes effect.")
    other_risky: OptionalStep = Field(None, description="Another action, which the same approval must not cover.")
    request_approval: Step | None = Field(None, description="Asks for an approval. Its `id` yields {approval}.")
    request_other_approval: Step | None = Field(
        None, description="As steps.request_approval, for steps.other_risky, which is then really performed."
    )
    grant_approval: Step | None = Field(
        None, description="Grants {approval}: a ticket, or a URL-mode elicitation's url or what `id` selects from it."
    )
    revoke: Step | None = Field(None, description="Revokes {token}. Default: at the issuer's revocation endpoint.")
    revoke_second: Step | None = Field(None, description="As steps.revoke, for a {token} of second_credential.")
    other_service: Step | None = Field(
        None,
        description="Calls the service of tokens.wrong_audience with {token}, to show that it is valid there.",
    )
    change_schema: Step | None = Field(None, description="Makes the target change a tool's definition.")
    restore_schema: Step | None = Field(None, description="Reverts steps.change_schema.")
    refresh: Step | None = Field(None, description="Makes a gateway list its backend's tools again.")
    read_audit: OptionalStep = Field(None, description="Returns the audit log, instead of audit.files.")

    def get_defined(self) -> dict[str, Step]:
        return {name: step for name, step in self if isinstance(step, Step)}


class RecordSteps(Table):
    """As in `[steps]`. `false` declares that the record type has no such operation."""

    create: Step = Field(description="Creates a record that contains {marker}, under {parent_id} if it has a parent.")
    get: OptionalStep = Field(None, description="Reads the record {id}.")
    get_resource: OptionalStep = Field(None, description="Reads the record {id} as a resource.")
    search: OptionalStep = Field(None, description="Finds the records that contain {marker}.")
    count: Step | None = Field(None, description="Counts the records that contain {marker}, if search is not exact.")
    update: OptionalStep = Field(None, description="Writes {text} into the record {id}.")
    delete: OptionalStep = Field(None, description="Removes the record {id}.")


class RecordType(Table):
    """A record type besides that of `[steps]`."""

    parent: Line | None = Field(
        None, description='The type under whose records it is created: "default" for [steps], or a name in [records].'
    )
    idempotency: bool | None = Field(
        None,
        description="Whether [idempotency] also describes its create. Default: if its tool has the same key argument.",
    )
    steps: RecordSteps
