"""What every style of approval can do: obtain one, and present it on the approved call or on another."""

import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp_acceptance.drivers.effects.delta_counter import DeltaCounter
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_served
from mcp_acceptance.model.errors import NotApplicable, Transient
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.transport.concurrency import cached_method

CALLS_PER_APPROVAL = 5

_is_reserved = ContextVar("is_approval_reserved", default=False)


@dataclass(repr=False)
class Grant:
    """An approval that has been granted and not yet used."""

    client: IdentityClient
    record: Record
    proof: Any
    granted_at: float = field(default_factory=time.monotonic)
    input_required: StepResponse | None = None


@dataclass
class ApprovalConcurrency:
    is_serialized: bool | None
    """Whether a user can have only one pending approval. None until that has been tested."""
    lock: threading.Lock = field(default_factory=threading.Lock)


class ApprovalProcedure(ABC):
    resends_arguments = True
    """Whether an approval is presented in a call of its own."""

    def __init__(self, context: RevisionContext, get_procedure: Callable[[RevisionContext], ApprovalProcedure]) -> None:
        self.context = context
        self.creating_step = "prepare_risky" if context.profile.steps.prepare_risky else "create"
        self.counter = DeltaCounter(context, "count_risky", self._create_subject, self._run_control)
        self.concurrency = _get_concurrency(context.run)
        self._get_procedure = get_procedure
        self._has_run_action = False

    def obtain_approval(self, client: IdentityClient, record: Record, *, hold_seconds: float = 0) -> Grant:
        """`hold_seconds` is how long it may be kept before use."""
        return Grant(client, record, None)

    def present_approval(
        self,
        grant: Grant,
        client: IdentityClient,
        record: Record,
        options: StepOptions = DEFAULT_OPTIONS,
        step: str = "risky",
    ) -> StepResponse:
        """Call `step` with this approval, whether or not it covers the call."""
        return client.run_step(step, record, options, approval=grant.proof)

    @abstractmethod
    def run_with_approval(
        self, client: IdentityClient, record: Record, step: str = "risky", options: StepOptions = DEFAULT_OPTIONS
    ) -> StepResponse:
        """Go through the whole procedure, as far as the target lets `client`."""

    def use_approval(self, grant: Grant, options: StepOptions = DEFAULT_OPTIONS) -> StepResponse:
        grant.record.approved_runs = 1
        return self.present_approval(grant, grant.client, grant.record, options)

    def alter_approval(self, grant: Grant) -> list[Grant]:
        raise NotApplicable("In this revision an elicitation response carries no state that could be altered.")

    def withdraw_approval(self, grant: Grant) -> None:  # noqa: B027
        """Release a call that is still waiting for it."""

    def require_within_ttl(self, started_at: float, response: StepResponse) -> None:
        """An expired approval would be denied for the wrong reason."""
        ttl, seconds = self.context.profile.approval.ttl, time.monotonic() - started_at
        if ttl and seconds >= ttl and response.outcome is Outcome.DENIED:
            raise Transient(f"An approval was presented {seconds:.1f} s after its request; approval.ttl is {ttl:g} s.")

    @contextmanager
    def reserve_approval(self, call_count: int = CALLS_PER_APPROVAL) -> Iterator[None]:
        """Keep an approval from expiring in the rate limiter's queue, or being cancelled by a concurrent one."""
        if _is_reserved.get():
            yield
            return
        lock = nullcontext() if self.concurrency.is_serialized is False else self.concurrency.lock
        with self.context.reserve_calls(call_count), lock, _is_reserved.set(True):
            yield

    def find_working_revision(self) -> RevisionContext | None:
        """Return another revision in which the approved action runs."""
        others = (other for other in self.context.run.contexts if other is not self.context)
        return next((other for other in others if self._get_procedure(other)._can_run_action()), None)

    def _create_subject(self) -> Record:
        return self.context.owner.create_record(self.creating_step)

    def _run_as_owner(self, record: Record) -> StepResponse:
        return self.run_with_approval(self.context.owner, record)

    def _run_control(self, record: Record) -> Exchange:
        for is_last in (False, True):
            with self.reserve_approval():
                started_at, response = time.monotonic(), self._run_as_owner(record)
            self.require_within_ttl(started_at, response)
            is_settled = response.outcome is Outcome.SERVED or response.outcome in TRANSIENT
            if not (is_settled or self._has_run_action or self._was_approved(response)):
                if other := self.find_working_revision():
                    raise NotApplicable(
                        f"In {self.context.revision} steps.risky got {response} with no elicitation;"
                        f" it can be approved in {other.revision}."
                    )
            elif response.outcome is Outcome.DENIED and not is_last:
                # Another experiment's request may have cancelled this approval.
                self.concurrency.is_serialized = True
                self.context.clock.sleep(self.context.policy.settle)
                continue
            break
        require_served(response, "steps.risky runs when it is approved")
        self._has_run_action = True
        return response.exchange

    def _was_approved(self, response: StepResponse) -> bool:
        """Whether the target let the owner give an approval at all."""
        exchange = response.exchange
        is_elicited = exchange.has_elicitation or "inputResponses" in exchange.request.text
        return is_elicited or self.context.profile.approval_style != "elicitation"

    @cached_method
    def _can_run_action(self) -> bool:
        if self._has_run_action:
            return True
        with self.reserve_approval():
            response = self.run_with_approval(self.context.owner, self._create_subject())
        require_conclusive_response(response, f"steps.risky in {self.context.revision}")
        return response.outcome is Outcome.SERVED


class NoApproval(ApprovalProcedure):
    """The profile describes no approval, so the plain call is the whole procedure."""

    def run_with_approval(
        self, client: IdentityClient, record: Record, step: str = "risky", options: StepOptions = DEFAULT_OPTIONS
    ) -> StepResponse:
        return client.run_step(step, record, options)


@cached_method
def _get_concurrency(run: RunContext) -> ApprovalConcurrency:
    """One for all revisions, since they share their users."""
    return ApprovalConcurrency(None if run.profile.approval_style == "ticket" else False)
