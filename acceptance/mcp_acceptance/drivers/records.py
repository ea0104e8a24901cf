"""The records that a run writes, each with canaries of its own."""

import base64
import re
import secrets
import uuid
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

from mcp_acceptance.model.exchange import Exchange

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient

MARKER_PREFIX = "mcpa"
CREATING_ROLES = ("owner", "outsider", "colleague")
MIN_DISTINCTIVE_ID_LENGTH = 6
"""A shorter id could occur in any text by chance."""
MAX_SEQUENCE_GAP = 1000
"""Two consecutive ids that are further apart do not come from a sequence."""
SECRET_PREFIX = "sx"
_TEXT_PREFIX = "tx"
_MAX_ID_LENGTH = 2000
# A lookahead, since one match could otherwise overlap the start of another.
_CANARY = re.compile(rf"(?=((?:{MARKER_PREFIX}|{_TEXT_PREFIX}|{SECRET_PREFIX}[a-z2-7]{{2}})[a-z2-7]{{10}}))")


def generate_canary(prefix: str, length: int = 10) -> str:
    """It is short, lower-case and alphanumeric, so that it survives stripping, escaping and truncation."""
    return prefix + base64.b32encode(secrets.token_bytes(length)).decode().lower()[:length]


def generate_marker() -> str:
    return generate_canary(MARKER_PREFIX)


def find_canaries(text: str) -> set[str]:
    """Return whatever has the form of a record's marker, text canary or secret, in lower-case `text`."""
    return set(_CANARY.findall(text))


def generate_key() -> str:
    return str(uuid.uuid4())


@dataclass(eq=False, repr=False)
class Record:
    """A write as the suite intends it. It has an id once the target has returned one."""

    creator: IdentityClient
    vars: dict[str, Any]
    secret: str
    marker: str = field(default_factory=generate_marker)
    text_canary: str = field(default_factory=lambda: generate_canary(_TEXT_PREFIX))
    text_template: str = "note {}"
    key: str = field(default_factory=generate_key)
    id: Any = None
    created_by_step: str = "create"
    creation: Exchange | None = None
    """The first write of it that was served."""
    approved_runs: int = 0
    """How often the risky action has been run on it with a valid approval."""
    was_seen_absent: bool = False
    """Whether a count missed it before its last write, so that a cache could still miss it."""
    was_found: bool = False
    """Whether the step that reads it back has shown it."""
    parent: Record | None = None
    """For a nested type: the record of this run under which it is created."""
    substitute_parent: Record | None = None
    """What `{parent_id}` names instead of `parent`, in one attempt."""
    other: Record | None = None
    """A second record of this run, which `{other_id}` names."""

    @property
    def record_type(self) -> str:
        return self.creator.context.record_type

    @property
    def named_parent(self) -> Record | None:
        return self.substitute_parent or self.parent

    @property
    def text(self) -> str:
        return self.text_template.replace("{}", self.text_canary, 1)

    @property
    def canaries(self) -> tuple[str, ...]:
        return self.marker, self.text_canary, self.secret

    @property
    def values(self) -> dict[str, Any]:
        values = {**self.vars, "marker": self.marker, "text": self.text, "secret": self.secret, "id": self.id}
        values |= {"other_id": self.other.id} if self.other else {}
        return values | ({"parent_id": self.named_parent.id} if self.named_parent else {})

    def wait_until_indexed(self) -> None:
        """Wait until `policy.settle` has passed since its creation."""
        context = self.creator.context
        context.clock.wait_until((self.creation.ended_at if self.creation else 0) + context.policy.settle)

    def with_new_text(self) -> Self:
        return replace(self, text_canary=generate_canary(_TEXT_PREFIX))

    def with_key(self, key: str) -> Self:
        return replace(self, key=key, id=None)


def get_id_distance(first_id: object, second_id: object) -> int | None:
    """Return how far `second_id` is past `first_id`, if they differ in one decimal number only."""
    first, second = (re.split(r"(\d+)", str(value)[:_MAX_ID_LENGTH]) for value in (first_id, second_id))
    if None in (first_id, second_id) or len(first) == 1 or first[::2] != second[::2]:
        return None
    gaps = [gap for left, right in zip(first[1::2], second[1::2], strict=True) if (gap := int(right) - int(left))]
    return sum(gaps) if len(gaps) < 2 else None
