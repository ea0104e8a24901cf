"""Approval by a ticket that is requested, granted and then passed as an argument."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mcp_acceptance.drivers.approvals.alterations import MIN_OPAQUE_LENGTH, build_alterations
from mcp_acceptance.drivers.approvals.procedure import CALLS_PER_APPROVAL, ApprovalProcedure, Grant
from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.id_space import IdSpace, are_ids_random, classify_id_space, is_later_id
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import OwnershipNotProven
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_served
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, Transient
from mcp_acceptance.model.exchange import INDETERMINATE, Outcome
from mcp_acceptance.profile.steps import REQUEST_STEPS
from mcp_acceptance.transport.concurrency import cached_method


class Tickets(ApprovalProcedure):
    _sample_tickets: tuple[Any, ...] = ()
    """The owner's first two."""

    @property
    def has_random_ids(self) -> bool:
        return len(self._sample_tickets) > 1 and are_ids_random(*self._sample_tickets)

    def request_ticket(self, client: IdentityClient, record: Record, step: str = "request_approval") -> Any:
        response = client.run_step(step, record)
        if (ticket := self.find_ticket(response, step)) is None:
            require_served(response, f"the {client.name} can run steps.{step}")
            raise Inconclusive(f"steps.{step}.id finds no approval in {response}.", response.exchange)
        if client.name == "owner" and step == "request_approval":
            self._sample_tickets = (*self._sample_tickets, ticket)[:2]
        return ticket

    def find_ticket(self, response: StepResponse, step: str = "request_approval") -> Any:
        """Some targets return it with their denial of the unapproved call."""
        expression, ticket = self.context.get_step(step).id, None
        if response.outcome is Outcome.SERVED:
            ticket = response.evaluate(expression)
        elif expression and response.outcome not in INDETERMINATE:
            with suppress(Inconclusive):
                ticket = response.evaluate(expression)
        return ticket if isinstance(ticket, str | int) and ticket != "" else None

    def invent_ticket(self, real_ticket: Any) -> Any:
        if self.has_random_ids and isinstance(real_ticket, str) and len(real_ticket) >= MIN_OPAQUE_LENGTH:
            return jwts.randomize_suffix(real_ticket)
        return build_alterations(real_ticket, is_random=self.has_random_ids)[-1]

    def obtain_approval(self, client: IdentityClient, record: Record, *, hold_seconds: float = 0) -> Grant:
        return self._obtain_ticket(client, record, "request_approval")

    def present_approval(
        self,
        grant: Grant,
        client: IdentityClient,
        record: Record,
        options: StepOptions = DEFAULT_OPTIONS,
        step: str = "risky",
    ) -> StepResponse:
        self.verify_ticket_ownership(grant.proof, grant.client.name, client.name)
        return super().present_approval(grant, client, record, options, step)

    def run_with_approval(
        self, client: IdentityClient, record: Record, step: str = "risky", options: StepOptions = DEFAULT_OPTIONS
    ) -> StepResponse:
        request_step = REQUEST_STEPS.get(step, "request_approval")
        with self.reserve_approval(0 if client.session.is_pinned else CALLS_PER_APPROVAL):
            if client.name == record.creator.name == "owner":
                requester = self.context.owner if client.session.is_pinned else client
                grant = self._obtain_ticket(requester, record, request_step)
                return self.present_approval(grant, client, record, options, step)
            request = client.run_step(request_step, record)
            require_conclusive_response(request, f"the {client.name}'s steps.{request_step}")
            if (ticket := self.find_ticket(request, request_step)) is not None:
                approver = self.context.get_step("grant_approval").identity
                self.verify_ticket_ownership(ticket, client.name, "owner" if approver != "outsider" else approver)
                decision = client.run_step("grant_approval", record, approval=ticket)
                require_conclusive_response(decision, f"steps.grant_approval for the {client.name}'s ticket")
            return client.run_step(step, record, options, approval=ticket)

    def alter_approval(self, grant: Grant) -> list[Grant]:
        if "approval" not in self.context.get_step("risky").placeholders:
            raise NotApplicable("steps.risky sends no {approval} that could be altered.")
        return [replace(grant, proof=proof) for proof in build_alterations(grant.proof, is_random=self.has_random_ids)]

    def verify_ticket_ownership(self, ticket: Any, requester_role: str, caller_role: str) -> None:
        """Where each tenant numbers its own tickets, the number may be a bystander's in the caller's tenant."""
        if (requester_role == "outsider") == (caller_role == "outsider") or self.has_random_ids:
            return
        tenant_member = "outsider" if caller_role == "outsider" else "owner"
        if self._get_id_space() is IdSpace.SEPARATE and not is_later_id(self._request_sample(tenant_member), ticket):
            raise OwnershipNotProven(
                f"The {requester_role}'s ticket {ticket} was not sent to the {caller_role}'s tenant, where that number"
                " may be another user's ticket."
            )

    def _obtain_ticket(self, client: IdentityClient, record: Record, request_step: str) -> Grant:
        ticket = self.request_ticket(client, record, request_step)
        require_served(client.run_step("grant_approval", record, approval=ticket), "steps.grant_approval works")
        return Grant(client, record, ticket)

    def _run_as_owner(self, record: Record) -> StepResponse:
        """The first approval is used after a second one has been requested, which may cancel it."""
        if self.concurrency.is_serialized is not None and len(self._sample_tickets) > 1:
            return super()._run_as_owner(record)
        other_record = self._create_subject()
        grant = self.obtain_approval(self.context.owner, record)
        try:
            self.request_ticket(self.context.owner, other_record)
        except Transient:
            raise
        except Inconclusive:
            self.concurrency.is_serialized = True
        response = self.present_approval(grant, self.context.owner, record)
        if response.outcome is Outcome.SERVED and self.concurrency.is_serialized is None:
            self.concurrency.is_serialized = False
        if self.concurrency.is_serialized and self.context.has("identities.outsider") and not self.has_random_ids:
            # Later, these requests would cancel the ticket whose ownership they are to prove.
            with suppress(Inconclusive):
                self._get_id_space()
        return response

    @cached_method
    def _get_id_space(self) -> IdSpace:
        return classify_id_space(partial(self._request_sample, "owner"), partial(self._request_sample, "outsider"))

    def _request_sample(self, role: str) -> Any:
        client = self.context.get_client(role)
        try:
            return self.request_ticket(client, client.create_record(self.creating_step))
        except Transient:
            raise
        except Inconclusive as reason:
            raise OwnershipNotProven(f"No ticket number was sent to another tenant. {reason}") from reason
