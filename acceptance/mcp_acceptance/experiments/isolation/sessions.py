"""Another identity's valid credential with the owner's session id: to use the session, to resume it, or to end it."""

from dataclasses import replace

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.isolation.streams import close_stream, open_stream
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.experiments.matrix.operation import RequestDriver
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import build_attempts
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_served
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import PROTECTED_CALL, RECORD, RECORD_READERS
from mcp_acceptance.protocol.session import PROBE, generate_rpc_id

_LISTING, _CALL, _STREAM = "a listing", "a call", "HTTP GET"
_IN_OWNERS_SESSION = "in the owner's session"
_RESUME = "HTTP GET with the owner's Last-Event-ID"
_FROM_OWNERS_EVENT = f"{_RESUME} in its own session"
_FROM_OWN_EVENT = "HTTP GET with its own Last-Event-ID in its own session"


@experiment(requires=["identities.outsider", PROTECTED_CALL])
def SESSION_HIJACKS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    owner, outsider = context.owner, context.get_client("outsider")
    if not owner.session.id:
        raise NotApplicable("The target issues no session id in this revision.")
    require_two_tenants(owner, outsider)
    return run_attempts(build_session_attempts(owner, outsider))


def build_session_attempts(owner: IdentityClient, other: IdentityClient) -> list[Attempt]:
    """Each has a new session, since a server may end one that somebody else has tried to use."""
    plain = build_identity_caller(other, owner)
    caller = replace(plain, get_client=lambda: _take_new_session(owner, other), variation=_IN_OWNERS_SESSION)
    attempts = [Attempt(caller, step, driver=SessionUseDriver) for step in (_LISTING, _CALL, _STREAM)]
    attempts.append(Attempt(caller, "HTTP DELETE", driver=SessionEndDriver))
    if step := _get_read_step(owner.context):
        attempts += build_attempts([caller], [step])
    if step and _has_event_ids(owner, step):
        in_own_session = replace(plain, get_client=other.with_new_session)
        attempts.append(Attempt(caller, _RESUME, driver=ResumeDriver))
        attempts += [
            Attempt(in_own_session, step, driver=ResumeDriver) for step in (_FROM_OWN_EVENT, _FROM_OWNERS_EVENT)
        ]
    return attempts


class SessionUseDriver(RequestDriver):
    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        if self.step == _STREAM:
            return StepResponse(close_stream(open_stream(client.session), self.holder), {})
        if self.step == _LISTING:
            return StepResponse(client.send_control_request(PROBE), {})
        if self.context.has("steps.read"):
            return client.run_step("read", self.holder.get_read_subject(), options)
        return client.run_step("get", self.holder.get_readable_record(), options)

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        """A server that serves an invented session id just as well keeps no state under one."""
        if response.outcome is not Outcome.SERVED:
            return response.outcome
        guesser = client.with_credential(client.session.identity_name, client.session.credential)
        guesser.session.id = jwts.randomize_suffix(str(client.session.id))
        invented = self.send(guesser, subject, self.attempts[0].options)
        require_conclusive_response(invented, f"{self.step} with an invented session id")
        return Outcome.DENIED if invented.outcome is Outcome.SERVED else Outcome.SERVED


class SessionEndDriver(RequestDriver):
    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return StepResponse(client.session.send("DELETE", b"", PROBE), {})

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        """A server may end a session at any time, so a second one must end too."""
        if not self._has_ended(client):
            return super().classify(response, client, subject)
        again = self.attempts[0].caller.get_client()
        require_conclusive_response(self.send(again, subject, self.attempts[0].options), "the second HTTP DELETE")
        return Outcome.SERVED if self._has_ended(again) else Outcome.DENIED

    def _has_ended(self, client: IdentityClient) -> bool:
        exchange = client.with_credential("owner", self.holder.session.credential).send_control_request(PROBE)
        require_conclusive_response(exchange, "the owner's request after the HTTP DELETE")
        return exchange.outcome is not Outcome.SERVED


class ResumeDriver(RequestDriver):
    """One event store for all sessions replays the owner's response. Its streams may be named by their request ids."""

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        options, is_own_event = StepOptions(rpc_id=generate_rpc_id()), self.step == _FROM_OWN_EVENT
        own_ids = self._read_record(client, options).event_ids[-1:] if is_own_event else ()
        if client.session.is_pinned:
            owner = client.with_credential("owner", self.holder.session.credential)
        else:
            owner = self.holder.with_new_session()
        owner_ids = self._read_record(owner, options).event_ids[:1]
        if not (event_ids := own_ids if is_own_event else owner_ids):
            raise NotApplicable("The target's events have no ids.")
        stream = open_stream(client.session, {"Last-Event-ID": event_ids[0]})
        stream.wait_for_end(self.context.policy.settle)
        return StepResponse(close_stream(stream, self.holder), {})

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        return {"the owner's response"} if response.shows(self.holder.get_readable_record()) else set()

    def _read_record(self, client: IdentityClient, options: StepOptions) -> Exchange:
        step = str(_get_read_step(self.context))
        require_served(response := client.run_step(step, client.get_readable_record(), options), f"steps.{step} works")
        return response.exchange


def _take_new_session(owner: IdentityClient, other: IdentityClient) -> IdentityClient:
    return owner.with_new_session().with_credential(other.name, other.session.credential)


def _has_event_ids(owner: IdentityClient, step: str) -> bool:
    require_served(response := owner.run_step(step, owner.get_readable_record()), f"the owner can run steps.{step}")
    return bool(response.exchange.event_ids)


def _get_read_step(context: RevisionContext) -> str | None:
    steps = (step for step in RECORD_READERS if context.has(f"steps.{step}", RECORD))
    return None if context.profile.public else next(steps, None)
