"""The holder asks for an approval, the caller grants it, and the holder's action shows whether that worked."""

import time
from collections.abc import Callable
from dataclasses import replace

from mcp_acceptance.drivers.approvals import ApprovalProcedure, Elicitation, Tickets
from mcp_acceptance.drivers.approvals.elicitation import is_url_mode
from mcp_acceptance.drivers.effects.delta_counter import Trial
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.actions import RiskyDriver
from mcp_acceptance.experiments.matrix.operation import Effects
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control
from mcp_acceptance.model.attempts import Effect
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.protocol.session import DECLINE
from mcp_acceptance.transport.concurrency import cached_method
from mcp_acceptance.transport.redaction import SENSITIVE_NAME


class GrantDriver(RiskyDriver):
    """It grants a ticket, or completes a URL-mode elicitation."""

    def prepare(self) -> Exchange:
        step = self.context.get_step(self.step)
        if any(SENSITIVE_NAME.search(name) or "key" in name.lower() for name in step.headers):
            raise NotApplicable("steps.grant_approval.headers holds a credential, which every caller would send.")
        if step.identity in ("reader", "outsider"):
            raise NotApplicable(f"steps.grant_approval.as makes the {step.identity} an approver.")
        if isinstance(self.procedure, Elicitation):
            self.procedure.get_url_requests()
        return super().prepare()

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        responses: list[StepResponse] = []

        def grant_approval(approval: object) -> None:
            responses.append(client.run_step(self.step, subject, replace(options, by_caller=True), approval=approval))

        with self.reserve_approval(client):
            started_at, record = time.monotonic(), replace(subject, vars=self.holder.vars)
            use = _run_risky(self.procedure, self.holder, record, client.name, grant_approval)
        require_control(responses, "steps.risky sends a URL-mode elicitation", use)
        response = max(responses, key=lambda grant: grant.outcome is Outcome.SERVED)
        if response.outcome is Outcome.SERVED:
            self.procedure.require_within_ttl(started_at, use)
        return response

    def measure(self) -> tuple[Effects, Exchange]:
        effects, control = super().measure()
        if any(isinstance(effect, Effect) for effect in effects.values()) and _can_run_ungranted(self.procedure):
            raise NotApplicable("steps.risky runs on an approval that nobody granted; see approval.required.")
        return effects, control

    def _is_on_holders_record(self) -> bool:
        return True


def _run_risky(
    procedure: ApprovalProcedure, holder: IdentityClient, record: Record, role: str, grant: Callable[[object], None]
) -> StepResponse:
    """Ask for an approval as `holder`, pass it to `grant`, which acts as `role`, and then try to use it."""
    if isinstance(procedure, Tickets):
        procedure.verify_ticket_ownership(ticket := procedure.request_ticket(holder, record), holder.name, role)
        grant(ticket)
        response = holder.run_step("risky", record, EXPECT_DENIAL, approval=ticket)
    else:
        assert isinstance(procedure, Elicitation), "the operation requires an approval.style"
        remaining_pages = list(procedure.get_url_requests())

        def respond(request: Json) -> Json:
            if is_url_mode(request):
                # A server that asks again has not been given its approval.
                if not remaining_pages:
                    return DECLINE
                remaining_pages.pop()
                grant(procedure.get_url_approval(record, request, {holder.name, role}))
            return procedure.build_acceptance(record, request)

        response = procedure.run_with_handler(holder, record, "risky", respond, EXPECT_DENIAL)
        if response.exchange.seconds >= procedure.context.policy.request_timeout:
            # The call is still waiting for its page to be completed.
            return response
    require_conclusive_response(response, "steps.risky, after the attempt to approve it,")
    return response


@cached_method
def _can_run_ungranted(procedure: ApprovalProcedure) -> bool:
    trial = Trial(procedure.counter, [procedure.counter.create_subject()])
    with procedure.reserve_approval():
        _run_risky(procedure, procedure.context.owner, trial.record, "owner", lambda _: None)
    return isinstance(trial.measure_effects()[0][trial.record], Effect)
