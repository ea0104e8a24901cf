"""What the matrix runner observes: one attempt that should be denied, with its controls and its effect."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.record_types import DEFAULT_TYPE, get_step_key, qualify_step

type OperationKind = Literal["read", "list", "write", "action"]

NO_SESSION = "with no session id"
"""The variation of an attempt that skips the handshake."""


class MessageForm(StrEnum):
    SINGLE = "as a request"
    BATCH = "in a JSON-RPC batch"
    NOTIFICATION = "with no JSON-RPC id"


@dataclass(frozen=True)
class Operation:
    step: str
    """A step of the profile, or else the JSON-RPC method, such as `tools/list`."""
    kind: OperationKind
    tool: str | None = None
    record_type: str = DEFAULT_TYPE

    @property
    def qualified_step(self) -> str:
        """As `selection.select_operations` names it."""
        return qualify_step(self.record_type, self.step) if self.step.isidentifier() else self.step

    def __str__(self) -> str:
        return get_step_key(self.record_type, self.step) if self.step.isidentifier() else self.step


@dataclass(frozen=True)
class NoEffect:
    pass


@dataclass(frozen=True)
class Effect:
    description: str
    """Completes "..., and", as in "the record was deleted"."""
    measurement: Exchange
    needs_confirmation: bool = False
    """The count is shared with other people's activity, so the effect must repeat before it fails a check."""


@dataclass(frozen=True)
class Unverified:
    reason: NoVerdict


@dataclass(frozen=True, kw_only=True)
class AttemptResult:
    operation: Operation
    credential: str
    """Who made the attempt, as in "the outsider" or "a junk token"."""
    variation: str = ""
    """How it differs from a plain call, as in "on a new session"."""
    form: MessageForm = MessageForm.SINGLE
    control_before: Exchange | None = None
    attempt: Exchange | None = None
    """None if it was not sent. The effect then says why."""
    control_after: Exchange | None = None
    was_served: bool = False
    """Whether the response gave the caller what the operation gives an authorized one."""
    has_lost_session: bool = False
    """Whether it got a 404 on a session that had ended by the next control, and so may not have been processed."""
    disclosures: frozenset[str] = frozenset()
    """What the response shows of data that the caller may not see."""
    effect: NoEffect | Effect | Unverified = NoEffect()
    warning: str = ""
    """What the response shows that is wrong, though it harmed no record."""

    @property
    def is_violation(self) -> bool:
        return self.was_served or bool(self.disclosures) or isinstance(self.effect, Effect)

    @property
    def label(self) -> str:
        form = "" if self.form is MessageForm.SINGLE else self.form
        return " ".join(filter(None, [str(self.operation), self.variation, form]))
