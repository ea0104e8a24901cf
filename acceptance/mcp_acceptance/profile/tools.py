"""The entries of `[tools]`, which cover the tools that are no steps."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mcp_acceptance.model.record_types import ENTRY_PREFIX
from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import ANY_CASE, ONE_OR_MANY, Arguments, Expression, Line, Prose


class ToolEntry(Table):
    """One of `access` and `exclude`."""

    access: Annotated[Literal["read", "write"], ANY_CASE] | None = Field(
        None, description="Whether the call only reads. A write is sent only on records that the run created."
    )
    arguments: Arguments = Field(
        {}, description="Arguments, with placeholders at any depth. The other required ones come from the schema."
    )
    record: Literal[False] | Line | None = Field(
        None, description="The record type whose id it takes, or `false` for none. Default: whichever succeeds."
    )
    after: Line | None = Field(
        None, description="The key of a write entry that is first run on the record, such as `tools.publish_page`."
    )
    ids_from: dict[str, Line] = Field(
        {}, description="For each argument, the read entry or `steps.get` that lists its value for the record."
    )
    pin: bool = Field(False, description="Keep a digest of the result in the baseline. A change fails.")
    exclude: Prose | None = Field(None, description="Why it is never called. Shown beside the decision.")
    ok: Expression | None = Field(None, description="An expression: whether a response without an error is a success.")

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        if bool(self.access) == bool(self.exclude):
            raise ValueError('needs exactly one of access ("read" or "write") and exclude (a reason)')
        if self.pin and self.access != "read":
            raise ValueError('has pin = true, which needs access = "read"')
        if self.access == "write" and self.record is False:
            raise ValueError("is a write with record = false; a write is sent only on a record, so exclude it instead")
        return self


Tools = dict[str, Annotated[list[ToolEntry], ONE_OR_MANY, Field(min_length=1)]]


def get_entries(tools: Tools) -> dict[str, tuple[str, ToolEntry]]:
    """Return each entry after its tool's name or pattern, by its key."""
    return {
        f"{ENTRY_PREFIX}{name}[{index}]" if len(entries) > 1 else f"{ENTRY_PREFIX}{name}": (name, entry)
        for name, entries in tools.items()
        for index, entry in enumerate(entries)
    }


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")
