"""The base class of the profile's tables."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        defer_build=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
    )

    def __repr_args__(self) -> list[tuple[str, Any]]:
        # Tables hold secrets, which a traceback must not show.
        return []
