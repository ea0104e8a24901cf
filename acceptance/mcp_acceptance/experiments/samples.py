"""Runs the profile's tools with valid arguments, for a sample of their results."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.approvals import get_approval_procedure
from mcp_acceptance.drivers.effects.read_back import run_confirmed_step
from mcp_acceptance.drivers.effects.sending import get_send_counter
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.manifest import fetch_view
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.model.errors import NotApplicable, NoVerdict, Untested, suppress_unless_transient
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.profile.requirements import RECORD, RISKY, SENDING

_SEND_STEPS = ("send", "count_sent")
_RISKY_STEPS = ("risky", "count_risky", "request_approval", "prepare_risky")


@dataclass(frozen=True, repr=False)
class Sample:
    step_key: str
    tool: str
    exchange: Exchange
    output_schema: Json


@experiment(exclusive=[Resource.ACTION_COUNTERS])
def SAMPLE_RESULTS(context: RevisionContext) -> tuple[Sample | NoVerdict, ...]:
    """Only the tools that declare an `outputSchema` are called. A step that cannot be run gives the reason."""
    if not any(step.tool for step in context.profile.all_steps.values()):
        raise Untested("steps.read")
    fetch_view(context.owner)
    record_types = context.record_types if context.revision != "2025-03-26" else ()
    samples = tuple(sample for name in record_types for sample in _take_samples(context.for_record_type(name)))
    if not samples:
        raise NotApplicable("None of the named tools declares an outputSchema.")
    return samples


def _take_samples(context: RevisionContext) -> Iterator[Sample | NoVerdict]:
    owner = context.owner
    tools = {name: tool for name in context.profile.steps.get_defined() if (tool := owner.get_tool_name(name))}
    schemas = {name: owner.get_tool_definition(tool).get("outputSchema") for name, tool in tools.items()}
    declared = {name: schema for name, schema in schemas.items() if isinstance(schema, dict)}

    def take_sample(step: str, send: Callable[[], StepResponse | None]) -> Sample | NoVerdict | None:
        try:
            response = send()
            for _ in range(context.policy.backoff.attempts - 1):
                if response and response.outcome in TRANSIENT:
                    context.run.http_client.wait_for_backoff()
                    response = send()
            if not response:
                return None
            context.require_credential(response.exchange)
        except NoVerdict as reason:
            return reason
        return Sample(context.profile.get_step_key(step), tools[step], response.exchange, declared[step])

    return filter(None, (take_sample(step, send) for step, send in _get_senders(owner) if step in declared))


def _get_senders(owner: IdentityClient) -> Iterator[tuple[str, Callable[[], StepResponse | None]]]:
    context = owner.context

    def read_record(step: str) -> StepResponse:
        # An empty result would show nothing of the rows, so give the record time to be indexed.
        (record := owner.get_readable_record()).wait_until_indexed()
        return owner.run_step(step, record)

    def search_for_absent_record() -> StepResponse | None:
        return response if (response := owner.run_step("search")).outcome is not Outcome.DENIED else None

    def change_record(step: str) -> StepResponse | None:
        response = run_confirmed_step(owner, step, record := owner.create_record())
        if step == "delete" and response.outcome is Outcome.SERVED:
            context.run.cleanup_registry.remove(record, record.id)
        return None if step == "delete" and response.outcome is Outcome.DENIED else response

    def get_action_response(step: str) -> StepResponse | None:
        """Reuse the control of other scenarios, which also report an action that does not work."""
        with suppress_unless_transient(NoVerdict):
            counter = get_send_counter(context) if step in _SEND_STEPS else get_approval_procedure(context).counter
            counter.get_first_action()
        return context.first_responses.get(step)

    if context.has("steps.read"):
        yield "read", owner.run_read_step
    for step in ("get", "search", "count"):
        definition = getattr(context.profile.steps, step)
        if definition and definition.uses_caller_credential and context.has(RECORD):
            yield step, partial(read_record, step)
    yield "search", search_for_absent_record
    if context.has("steps.create"):
        yield "create", lambda: owner.write_record(owner.build_record())
        yield from ((step, partial(change_record, step)) for step in ("update", "delete"))
    for requirements, steps in ((SENDING, _SEND_STEPS), (RISKY, _RISKY_STEPS)):
        yield from ((step, partial(get_action_response, step)) for step in steps if context.has(*requirements))
