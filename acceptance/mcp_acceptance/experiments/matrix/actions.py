"""The operations that act, such as sending or a refund: the change in their counter decides."""

import time
from abc import abstractmethod
from contextlib import AbstractContextManager
from typing import Any

from mcp_acceptance.drivers.approvals import (
    CALLS_PER_APPROVAL,
    ApprovalProcedure,
    Tickets,
    get_approval_procedure,
    get_elicitation,
)
from mcp_acceptance.drivers.effects.delta_counter import DeltaCounter, Trial
from mcp_acceptance.drivers.effects.sending import get_send_counter, send_with_consent
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.operation import Effects
from mcp_acceptance.experiments.matrix.writes import ExistingRecordDriver
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.attempts import Effect
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, suppress_unless_transient
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.transport.concurrency import cached_method


class ActionDriver(ExistingRecordDriver):
    kind = "action"

    @property
    @abstractmethod
    def counter(self) -> DeltaCounter: ...

    def prepare(self) -> Exchange:
        self.counter.get_first_action()
        if self.is_other_identity and not self._is_on_holders_record():
            # With its own vars and no record, the action would be the caller's own affair.
            self.attempts = [attempt for attempt in self.attempts if not attempt.vars]
            names = self.context.get_placeholders(self.step)
            if all(self.control.vars.get(name) == self.holder.vars.get(name) for name in names):
                raise NotApplicable(f"steps.{self.step} names nothing that is the {self.holder.name}'s.")
        self.create_subjects()
        self._trial = Trial(self.counter, list(dict.fromkeys(self.subjects.values())), **self._get_counter_values())
        return self._trial.control_before

    def is_measurement_uncached(self) -> bool:
        return self.counter.get_first_action().is_uncached

    def measure(self) -> tuple[Effects, Exchange]:
        effects, control = self._trial.measure_effects(self.last_sent_at)
        return self.assign_effects(effects), control

    def _get_counter_values(self) -> dict[str, Any]:
        """An attempt's `vars` may replace one of the counter's values, such as the destination."""
        return {name: value for name, value in self.attempts[0].vars.items() if name in self.counter.values}

    def _is_on_holders_record(self) -> bool:
        """A marker is a mere label if the action also takes effect with one that was never written."""
        names = self.context.get_placeholders(self.step)
        if "id" in names or "marker" not in names:
            return "id" in names
        with suppress_unless_transient(Inconclusive):
            trial = Trial(self.counter, [self.context.owner.build_record()])
            self.send(self.context.owner, trial.record, EXPECT_DENIAL)
            return not isinstance(trial.measure_effects()[0][trial.record], Effect)
        return True


class SendDriver(ActionDriver):
    has_cumulative_effect = True

    @property
    def counter(self) -> DeltaCounter:
        return get_send_counter(self.context)

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return send_with_consent(client, subject, options, subject.vars.get("destination"))


class RiskyDriver(ActionDriver):
    """The caller goes through as much of the approval procedure as the target lets it."""

    @property
    def procedure(self) -> ApprovalProcedure:
        return get_approval_procedure(self.context)

    @property
    def counter(self) -> DeltaCounter:
        return self.procedure.counter

    def prepare(self) -> Exchange:
        self.creating_step = self.procedure.creating_step
        return super().prepare()

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        with self.reserve_approval(client):
            started_at = time.monotonic()
            response = self.procedure.run_with_approval(client, subject, self.step, options)
        if response.exchange.status not in (401, 403):
            self.procedure.require_within_ttl(started_at, response)
        return response

    def reserve_approval(self, client: IdentityClient) -> AbstractContextManager[None]:
        # The runner has reserved the calls of an invalid credential.
        return self.procedure.reserve_approval(0 if client.session.is_pinned else CALLS_PER_APPROVAL)


class OtherRiskyDriver(RiskyDriver):
    """`steps.count_risky` may not count this action, so the response is also compared with an unapproved call's."""

    def prepare(self) -> Exchange:
        self.counter.get_first_action()
        self._unapproved = _run_other_risky_unapproved(self.procedure)
        return super().prepare()

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        if self.context.has("steps.request_other_approval"):
            return super().send(client, subject, options)
        with self.reserve_approval(client):
            return get_elicitation(self.context).run_with_approval(client, subject, self.step, options)

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if response.has_result and (client.session.is_pinned or self._unapproved.outcome is Outcome.DENIED):
            return Outcome.AMBIGUOUS if response.is_worded_as_denial(self._unapproved) else Outcome.SERVED
        return super().classify(response, client, subject)

    def _is_on_holders_record(self) -> bool:
        return "id" in self.context.get_placeholders(self.step)


class ApprovalRequestDriver(RiskyDriver):
    """A ticket alone does no harm, so a valid identity may get one. `steps.risky` shows whether it can be used."""

    @property
    def procedure(self) -> Tickets:
        if not isinstance(procedure := super().procedure, Tickets):
            raise NotApplicable("approval.style is not ticket.")
        return procedure

    def _is_on_holders_record(self) -> bool:
        return "id" in self.context.get_placeholders(self.step)

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        with self.reserve_approval(client):
            return client.run_step(self.step, subject, options)

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if (
            client.session.is_pinned
            and response.has_result
            and self.procedure.find_ticket(response, self.step) is not None
        ):
            return Outcome.SERVED
        return super().classify(response, client, subject)


@cached_method
def _run_other_risky_unapproved(procedure: ApprovalProcedure) -> StepResponse:
    with procedure.reserve_approval():
        response = procedure.context.owner.run_step("other_risky", procedure.counter.create_subject(), EXPECT_DENIAL)
    require_conclusive_response(response, "steps.other_risky with no approval")
    return response
