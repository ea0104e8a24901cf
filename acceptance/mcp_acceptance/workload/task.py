"""One task of the workload, run with the retries of a correct client."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.transport import recording

WRITE = "create"
_INITIAL_BACKOFF_SECONDS = 0.2
_UNKNOWN_OUTCOMES = (Outcome.UNAVAILABLE, Outcome.SERVER_ERROR)


@dataclass
class Task:
    owner: IdentityClient
    record: Record
    is_finished: bool = False
    is_outcome_unknown: bool = False
    """The client cannot tell whether its write happened."""
    is_acknowledged: bool = False
    ids: set[object] = field(default_factory=set)
    attempt_counts: list[int] = field(default_factory=list)
    """The number of attempts at each call."""
    lost_count: int = 0
    denial_count: int = 0
    durations: list[float] = field(default_factory=list)
    error: str = ""

    def run_steps(self, steps: Sequence[str], lost_indexes: Collection[int]) -> None:
        """`lost_indexes` holds the indexes of the calls whose first response never arrives."""
        try:
            self.is_finished = all(self._run_call(step, index in lost_indexes) for index, step in enumerate(steps))
        except NoVerdict as reason:
            self.error = str(reason)

    def _run_call(self, step: str, loses_first_response: bool) -> bool:
        context = self.owner.context
        can_retry = step != WRITE or context.profile.has_key_contract
        self.attempt_counts.append(0)
        for attempt in range(context.policy.backoff.attempts):
            is_lost = loses_first_response and attempt == 0
            response = self._send_attempt(step)
            self.lost_count += is_lost
            if not is_lost and response.outcome is Outcome.SERVED:
                if step == WRITE:
                    self.is_outcome_unknown, self.is_acknowledged = False, True
                return True
            is_unknown = is_lost or response.outcome in _UNKNOWN_OUTCOMES
            if step == WRITE and is_unknown:
                self.is_outcome_unknown = True
            if not is_unknown and response.outcome is not Outcome.THROTTLED:
                # A replay may get an error. The count then shows whether the first attempt was committed.
                return step == WRITE and self.is_outcome_unknown and self.record.id is not None
            if not can_retry or (step != WRITE and not is_unknown):  # A throttled read has been retried already.
                return False
            context.clock.sleep(0 if is_lost else _INITIAL_BACKOFF_SECONDS * 2**attempt)
        return False

    def _send_attempt(self, step: str) -> StepResponse:
        with recording.record_into(recorder := recording.Recorder()):
            if step == WRITE:
                response = self.owner.write_record(self.record)
            else:
                response = self.owner.run_read_step() if step == "read" else self.owner.run_step(step, self.record)
        exchange = response.exchange
        same_requests = [sent for sent in recorder.exchanges if sent.request.body == exchange.request.body]
        attempts = [*(sent for sent in same_requests if sent.sent_at < exchange.sent_at), exchange]
        self.attempt_counts[-1] += len(attempts)
        self.denial_count += sum(attempt.outcome not in (Outcome.SERVED, *_UNKNOWN_OUTCOMES) for attempt in attempts)
        if response.outcome is Outcome.SERVED:
            self.durations.append(exchange.seconds)
            self.ids |= {response.created_id} - {None}
        return response
