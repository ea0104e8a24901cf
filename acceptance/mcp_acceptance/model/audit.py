"""What was observed in the target's logs: the fields that the profile names, and never a whole record."""

from dataclasses import dataclass
from enum import Enum, auto

from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.text import format_excerpt, format_list


class Match(Enum):
    """How the records were attributed to the call."""

    TRACE_ID = auto()
    CONTENT = auto()
    """By the call's marker or its record's id."""
    TOOL = auto()
    """The log gained a record that names the call's tool, and that is no denial."""
    TIMING = auto()
    """The log gained a denial while this call was the suite's only denied one."""


@dataclass(frozen=True)
class AuditEntry:
    """All the records of one call."""

    exchange: Exchange
    match: Match | None = None
    """None if no record was found."""
    fields: frozendict[str, tuple[str, ...]] = frozendict()
    """The values for each key of `audit.fields`."""
    is_denial: bool = False
    """Whether an outcome matches `audit.denied`."""
    no_verdict: NoVerdict | None = None
    """Why the absence of records proves nothing."""

    def get_values(self, field: str) -> tuple[str, ...]:
        return self.fields.get(field, ())

    def __str__(self) -> str:
        pairs = [f"{name}={format_excerpt(value)}" for name, values in self.fields.items() for value in values]
        return format_list(pairs, 12) or "none of audit.fields"


@dataclass(frozen=True)
class AuditLogFacts:
    owner_entry: AuditEntry
    """That of an allowed call of the owner's."""
    is_per_tenant: bool = False
    """Whether `steps.read_audit` shows only its caller's tenant, and so no call that has no tenant."""

    @property
    def is_traced(self) -> bool:
        """Whether the log keeps the trace ids that calls carry."""
        return self.owner_entry.match is Match.TRACE_ID


@dataclass(frozen=True)
class LogLeak:
    log_name: str
    label: str
    """Which secret it is."""
    encoding: str

    def __str__(self) -> str:
        return f"{self.log_name} holds {self.label} ({self.encoding})"


@dataclass(frozen=True, kw_only=True)
class LogSearch:
    exchanges: tuple[Exchange, ...]
    """The calls that were sent to cause a leak."""
    leaks: tuple[LogLeak, ...] = ()
    searched_logs: tuple[str, ...] = ()
    unchanged_logs: tuple[str, ...] = ()
    has_credential: bool = False
    has_planted_secret: bool = False
    was_throttled: bool = False
    missing_throttling: NoVerdict | None = None
    """Why no call was throttled, although the target may throttle."""
    errors: tuple[NoVerdict, ...] = ()
    """Why finding no leak proves nothing."""
    warnings: tuple[str, ...] = ()
