"""The time from which a token must be denied, and which service before it is legal."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.matrix.attempt import Attempt
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.model.attempts import AttemptResult, MessageForm
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.text import format_duration

_MIN_LATENESS_SECONDS = 2


@dataclass(frozen=True)
class Deadline:
    event: str
    """As in "expiry"."""
    event_at: float
    policy_key: str
    limit: float
    """The value of `policy_key`."""
    margin: float

    @property
    def timestamp(self) -> float:
        """Service of a request that is sent before this is legal."""
        return self.event_at + self.limit + self.margin

    @property
    def tolerance(self) -> float:
        """How late an attempt may be sent."""
        return max(self.limit / 10, _MIN_LATENESS_SECONDS)

    def __str__(self) -> str:
        return f"{self.policy_key} is {format_duration(self.limit)}"

    def is_tolerated(self, result: AttemptResult) -> bool:
        """Whether a request before the deadline may have been served. A denied `create` may never write."""
        if not result.attempt or result.attempt.sent_at >= self.timestamp:
            return False
        if result.operation.step == "create" and result.form is MessageForm.SINGLE:
            outcome = result.attempt.outcome
            return outcome is Outcome.SERVED or (result.is_violation and outcome is not Outcome.DENIED)
        return result.is_violation

    def wait_until_passed(self, context: RevisionContext) -> None:
        context.require_wait_allowed(self.timestamp - time.monotonic(), f"Waiting for {self.policy_key}")
        context.clock.wait_until(self.timestamp, f"{self.policy_key} to pass")

    def send_until_denied[T](
        self, context: RevisionContext, send: Callable[[], T], is_served: Callable[[T], bool]
    ) -> T:
        """Call `send` again after the deadline if it was served before it."""
        is_early = time.monotonic() < self.timestamp
        if is_served(result := send()) and is_early:
            self.wait_until_passed(context)
            return send()
        return result

    def run_attempts(self, context: RevisionContext, attempts: Sequence[Attempt]) -> tuple[AttemptResult, ...]:
        """Wait for the deadline, and repeat the attempts, only if the target still serves the token."""
        results = run_attempts(attempts)
        remaining = tuple(result for result in results if not self.is_tolerated(result))
        if len(remaining) == len(results) or any(result.is_violation for result in remaining):
            return remaining
        self.wait_until_passed(context)
        return run_attempts(attempts)
