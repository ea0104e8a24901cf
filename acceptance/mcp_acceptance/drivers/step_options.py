"""How one call of a step differs from the profile's."""

from collections.abc import Callable
from dataclasses import dataclass, field

from mcp_acceptance.model.json_values import Json
from mcp_acceptance.protocol.session import RequestOptions


@dataclass(frozen=True, kw_only=True)
class StepOptions(RequestOptions):
    changes: Json = field(default_factory=dict)
    """Merged into the step's arguments."""
    arguments: Json | None = None
    """Replaces the step's arguments."""
    transform_arguments: Callable[[Json], Json] | None = None
    reverses_keys: bool = False
    tool: str | None = None
    """Replaces the caller's own name for the step's tool."""
    by_caller: bool = False
    """Carry the caller's credential even if the step names another identity."""


DEFAULT_OPTIONS: StepOptions = StepOptions()
EXPECT_DENIAL: StepOptions = StepOptions(expects_denial=True)
