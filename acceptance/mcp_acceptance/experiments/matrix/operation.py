"""What the matrix runner needs to know of an operation: its control, how to call it, and how to measure its effect."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.attempt import Attempt
from mcp_acceptance.model.attempts import Effect, NoEffect, Operation, OperationKind, Unverified
from mcp_acceptance.model.exchange import Exchange, Outcome

type Effects = dict[Attempt, NoEffect | Effect | Unverified]


class OperationDriver(ABC):
    """An instance serves attempts that have the same step, holder and control."""

    kind: ClassVar[OperationKind]

    def __init__(self, attempts: Sequence[Attempt]) -> None:
        self.attempts = attempts
        self.step = attempts[0].step
        self.holder, self.control = attempts[0].caller.holder, attempts[0].caller.control
        self.is_other_identity = attempts[0].caller.is_other_identity
        self.context = self.holder.context
        self.subjects: dict[Attempt, Record] = {}
        self.last_sent_at = math.inf
        self.can_share_subject = True
        """Whether attempts may go for one record together, at the cost of not knowing which of them had an effect."""
        self.shared_subject: Record | None = None

    @property
    def operation(self) -> Operation:
        is_defined = self.step in self.context.profile.steps.get_defined()
        tool = self.holder.get_tool_name(self.step) if is_defined else None
        return Operation(self.step, self.kind, tool, self.context.record_type)

    @property
    def measurable_at(self) -> float:
        """When `measure` would need no wait, and no control that it could share with a later batch."""
        return math.inf

    @abstractmethod
    def prepare(self) -> Exchange:
        """Fill `subjects`, and return the control that precedes the attempts."""

    @abstractmethod
    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse: ...

    @abstractmethod
    def measure(self) -> tuple[Effects, Exchange | None]:
        """Return the effects, and the control that follows the attempts unless `send_control` is that control."""

    def send_control(self) -> Exchange:
        """Send a valid request right after an attempt. It also resets a lockout's count of invalid credentials."""
        return self.control.send_control_request()

    def note_attempt(self, attempt: Attempt, exchanges: Sequence[Exchange]) -> None:  # noqa: B027
        """`exchanges` are all that the attempt took, apart from proofs of ownership."""

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        """Return SERVED only if the response itself shows that the caller got what it may not have."""
        return Outcome.DENIED if response.outcome is Outcome.SERVED else response.outcome

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        """Describe what the response discloses besides canaries."""
        return set()

    def find_warning(self, response: StepResponse, subject: Record) -> str:
        return ""


class RequestDriver(OperationDriver):
    """For a request that needs no existing record, and that is judged by its response."""

    kind: ClassVar[OperationKind] = "read"

    def prepare(self) -> Exchange:
        self.subjects = {attempt: self.holder.build_record() for attempt in self.attempts}
        return self.send_control()

    def measure(self) -> tuple[Effects, Exchange | None]:
        return {}, None
