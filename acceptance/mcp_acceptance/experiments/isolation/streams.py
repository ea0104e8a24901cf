"""The outsider listens on its own notification stream while the owner works."""

from collections.abc import Callable, Mapping
from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.effects.read_back import run_confirmed_step
from mcp_acceptance.drivers.id_space import has_random_ids
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import require_private_data, require_two_tenants
from mcp_acceptance.experiments.matrix.operation import RequestDriver
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable, Transient
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.profile.placeholders import fill_text
from mcp_acceptance.profile.requirements import RECORD
from mcp_acceptance.protocol.session import PROBE, Session
from mcp_acceptance.protocol.streams import HEADERS_SECONDS, Stream
from mcp_acceptance.transport.concurrency import cached_method, run_in_background

_STREAM_SECONDS = 3600
_WORK_CALLS = 4


@experiment(requires=["identities.outsider", RECORD])
def FOREIGN_STREAMS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    require_private_data(context)
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    caller = replace(build_identity_caller(outsider, owner), get_client=outsider.with_new_session)
    method = "subscriptions/listen" if context.is_stateless else "HTTP GET"
    return run_attempts([Attempt(caller, method, driver=ListenDriver, variation="while the owner worked")])


def open_stream(
    session: Session,
    headers: Mapping[str, str] | None = None,
    notifications: Json | None = None,
    cause_event: Callable[[], object] = lambda: None,
) -> Stream:
    """`cause_event` is for a server that sends the response headers only with the first event."""
    seconds = _STREAM_SECONDS if notifications else session.http_client.settings.request_timeout
    opening = run_in_background(lambda: Stream(session, seconds, headers, notifications=notifications))
    if wait([opening], HEADERS_SECONDS).not_done:
        cause_event()
    return opening.result()


def close_stream(stream: Stream, owner: IdentityClient) -> Exchange:
    """Return its exchange, which counts as served if the stream opened."""
    stream.close()
    stream.wait_for_end(HEADERS_SECONDS)
    exchange = stream.exchange
    if not (exchange and exchange.status) and _is_withholding_headers(owner):
        raise NotApplicable("The target sends a stream's response headers only with an event, and sent no event.")
    if not exchange:
        raise Transient("The request for a stream got no response.")
    if stream.was_opened and exchange.status == 200 and exchange.error is None:
        return replace(exchange, classification=Outcome.SERVED, failure=None)
    return replace(exchange, classification=Outcome.DENIED) if 200 <= (exchange.status or 0) < 300 else exchange


@cached_method
def _is_withholding_headers(owner: IdentityClient) -> bool:
    stream = Stream(owner.with_new_session().session, owner.context.policy.request_timeout)
    stream.close()
    return not (stream.was_opened or (stream.exchange and stream.exchange.status))


class ListenDriver(RequestDriver):
    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        context, self._records = self.context, list[Record]()
        watched = self._create_record()
        template = context.profile.steps.get_resource and context.profile.steps.get_resource.resource
        uris = (
            [fill_text(template, watched.values)]
            if template and context.has_capability("resources", "subscribe")
            else []
        )
        requests: list[tuple[str, Json]] = [("resources/subscribe", {"uri": uri}) for uri in uris]
        requests += [("logging/setLevel", {"level": "debug"})] if context.has_capability("logging") else []
        for method, params in () if context.is_stateless else requests:
            require_conclusive_response(client.session.request(method, params, PROBE), method)
        kinds = [kind for kind in ("tools", "resources", "prompts") if context.has_capability(kind)]
        notifications: Json = {f"{kind}ListChanged": True for kind in kinds or ["tools"]}
        run_steps = partial(self._run_steps, watched)
        # A server may deny the whole stream for a foreign URI.
        for subscriptions in ({"resourceSubscriptions": uris} if uris else {}, {}):
            with context.reserve_calls(_WORK_CALLS):
                stream = open_stream(client.session, None, notifications | subscriptions, run_steps)
                try:
                    if stream.is_open:
                        run_steps()
                    has_ended = stream.wait_for_end(context.policy.settle)
                finally:
                    stream.close()
            exchange = close_stream(stream, self.holder)
            if not has_ended or self.find_disclosures(StepResponse(exchange, {}), client, subject):
                return StepResponse(exchange, {})
            require_conclusive_response(exchange, self.step)
            if exchange.outcome is not Outcome.SERVED and not (subscriptions and context.is_stateless):
                raise NotApplicable(f"The outsider's {self.step} got {exchange}, so it has no stream.")
        if exchange.event_ids:
            raise Transient(f"The outsider's {self.step} ended twice before the owner's calls did.", exchange)
        raise NotApplicable(f"The target ends the outsider's {self.step} at once.")

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        # The outsider has itself sent the first record's id, to subscribe.
        ids = [str(record.id) for record in self._records[1:] if record.creation and record.id is not None]
        is_id_shown = any(map(response.contains, ids)) and has_random_ids(self.holder)
        is_shown = is_id_shown or any(map(response.shows, self._records))
        return {"a notification of the owner's record"} if is_shown else set()

    def _create_record(self) -> Record:
        owner = self.holder
        self._records.append(owner.create_record() if self.context.has("steps.create") else owner.get_readable_record())
        return self._records[-1]

    def _run_steps(self, watched: Record) -> None:
        record = self._create_record()
        if step := self.context.read_by_id_step or (self.context.has("steps.search") and "search"):
            require_conclusive_response(self.holder.run_step(step, record), f"the owner's steps.{step}")
        if self.context.has("steps.update", "steps.create"):
            require_conclusive_response(run_confirmed_step(self.holder, "update", watched), "the owner's steps.update")
