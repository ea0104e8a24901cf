"""A write and its repetitions, with the number of records that they left."""

from dataclasses import dataclass

from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange


@dataclass(frozen=True)
class CountedWrite:
    description: str
    """What was sent, as a noun phrase."""
    responses: tuple[Exchange, ...]
    record_count: float
    count_exchange: Exchange
    controls: tuple[Exchange, ...] = ()
    is_text_missing: bool = False
    is_past_retention: bool = False
    """The key was used for longer than `idempotency.retention`, so the target was free to forget it."""

    @property
    def exchanges(self) -> tuple[Exchange, ...]:
        return *self.responses[-2:], self.count_exchange


@dataclass(frozen=True)
class WriteResult[T]:
    """What an experiment observed on one write: a record type's `create`, or an entry of `[tools]`."""

    key: str
    """Its profile key."""
    tool: str | None
    observation: T | NoVerdict


type WriteResults[T] = tuple[WriteResult[T], ...]
