"""What was observed while the declared rate limit was exceeded."""

from dataclasses import dataclass

from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.writes import CountedWrite

ROUNDING_SECONDS = 1.0
"""A wait hint in whole seconds may have been rounded down."""
TOLERANCE = 1.1


@dataclass(frozen=True)
class Burst:
    """Calls that were sent as fast as needed, into an empty window, until one was rejected."""

    limit_calls: int
    limit_seconds: float
    served_count: int
    started_at: float
    last_exchange: Exchange

    @property
    def seconds(self) -> float:
        return self.last_exchange.ended_at - self.started_at

    @property
    def is_rejected(self) -> bool:
        return self.last_exchange.outcome is not Outcome.SERVED

    @property
    def exceeds_one_window(self) -> bool:
        """More were served than a token bucket allows. A fixed window does that only if it ended during the burst."""
        return self.served_count > 1 + self.limit_calls * (TOLERANCE + self.seconds / self.limit_seconds)

    @property
    def exceeds_every_limiter(self) -> bool:
        return self.served_count > self.limit_calls * (2 + self.seconds // self.limit_seconds)

    def shares_phase(self, other: Burst) -> bool:
        """Whether the boundaries of a fixed window could fall inside both bursts."""
        offset = (other.started_at - self.started_at) % self.limit_seconds
        return offset < self.seconds or offset + other.seconds > self.limit_seconds


@dataclass(frozen=True)
class Recovery:
    rejection: Exchange
    retries: tuple[Exchange, ...]
    has_margin: bool
    """Whether the first retry waited `ROUNDING_SECONDS` longer than the hint."""
    is_cut_short: bool
    """Whether `rate_limit.max_refusals` ended the retries."""

    @property
    def is_recovered(self) -> bool:
        return bool(self.retries) and self.retries[-1].outcome is Outcome.SERVED

    @property
    def seconds(self) -> float:
        return (self.rejection, *self.retries)[-1].sent_at - self.rejection.sent_at

    @property
    def may_be_rounded(self) -> bool:
        """Whether the first retry was throttled with at most `ROUNDING_SECONDS` left to wait."""
        if not self.rejection.wait_hint or self.has_margin or not self.retries:
            return False
        return self.retries[0].outcome is Outcome.THROTTLED and (self.retries[0].wait_hint or 0) <= ROUNDING_SECONDS


@dataclass(frozen=True)
class BurstObservation:
    controls: tuple[Exchange, ...]
    bursts: tuple[Burst, ...]
    has_confirmed_rejection: bool
    """False if every rejection was followed at once by served calls, as after a fault."""
    recovery: Recovery | NoVerdict
    other_tenant: Exchange | NoVerdict
    """This and the next two are calls that were made while the limit was in force."""
    new_session: Exchange | NoVerdict
    forwarded: Exchange | NoVerdict
    write: CountedWrite | NoVerdict
