"""Calls the tool of each step with arguments that violate its own input schema."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from mcp_acceptance.drivers.effects.counting import get_final_count
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.manifest import fetch_view
from mcp_acceptance.drivers.records import Record, generate_key
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.steps import build_arguments
from mcp_acceptance.experiments.argument_mutations import (
    Mutation,
    build_mutations,
    build_variant_strategy,
    truncate_mutations,
)
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.generating import generate_examples
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller
from mcp_acceptance.experiments.matrix.operation import Effects, OperationDriver
from mcp_acceptance.experiments.matrix.reads import ReadDriver
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import OPERATIONS, select_steps
from mcp_acceptance.experiments.matrix.writes import CreateDriver
from mcp_acceptance.judgment.schemas import find_violation
from mcp_acceptance.model.attempts import AttemptResult, Effect, NoEffect, Operation, Unverified
from mcp_acceptance.model.errors import NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.profile.consistency import WRITING_STEPS
from mcp_acceptance.profile.placeholders import find_placeholders
from mcp_acceptance.profile.requirements import COUNTED_WRITES, RECORD

_MAIN_STEPS = ("read", "get", "search", "create")
_TARGETED_WRITES = ("update", "delete", "send", "risky", "other_risky")
_OTHER_READS = ("count", "count_sent", "count_risky", "read_audit")
_MAX_MAIN_MUTATIONS = 17
_MAX_OTHER_MUTATIONS = 4
_GENERATED_MUTATIONS = 3


@dataclass(frozen=True, repr=False)
class InvalidCalls:
    invalid: tuple[AttemptResult, ...]
    coercible: tuple[AttemptResult, ...]
    """With a value that a lenient server could convert to the declared type. Their effects are not measured."""
    input_schemas: tuple[tuple[str, Any], ...] = ()
    """Each follows the name of its tool."""


@experiment(exclusive=[Resource.ACTION_COUNTERS])
def INVALID_CALLS(context: RevisionContext) -> InvalidCalls:
    if not any(step.tool for step in context.profile.all_steps.values()):
        raise Untested("steps.read", reason="The profile names no tool to call with invalid arguments.")
    fetch_view(context.owner)
    plans = [_plan_calls(context.for_record_type(name)) for name in context.record_types]
    invalid, coercible, unverified = ([item for plan in plans for item in plan[index]] for index in range(3))
    if not (invalid or coercible or unverified):
        raise NotApplicable("The input schemas of the named tools allow every value that the suite can safely send.")
    results = run_attempts([*invalid, *coercible])
    tools = dict.fromkeys(result.operation.tool for result in results if result.operation.tool)
    schemas = tuple((tool, context.owner.get_tool_definition(tool).get("inputSchema")) for tool in tools)
    return InvalidCalls((*results[: len(invalid)], *unverified), results[len(invalid) :], schemas)


def _plan_calls(context: RevisionContext) -> tuple[list[Any], ...]:
    """Return one record type's invalid attempts, its coercible attempts, and the results of steps that have none."""
    owner, defined = context.owner, context.profile.steps.get_defined()
    caller = Caller("the owner", lambda: owner, owner, owner, may_read=True)
    selected = select_steps(context, (*_MAIN_STEPS, *_TARGETED_WRITES, *_OTHER_READS))
    invalid, coercible, unverified = list[Attempt](), list[Attempt](), list[AttemptResult]()
    for step in dict.fromkeys([*selected, *({"search"} & defined.keys())]):
        if step not in defined:
            invalid.append(Attempt(caller, step))
            continue
        try:
            mutations = _select_mutations(owner, step)
        except NoVerdict as reason:
            operation = Operation(step, OPERATIONS[step][0].kind, record_type=context.record_type)
            unverified.append(AttemptResult(operation=operation, credential=caller.name, effect=Unverified(reason)))
            continue
        base = ReadDriver if step == "search" and not context.has(RECORD) else OPERATIONS[step][0]
        driver = _extend_driver(_SharedMarkerDriver if step == "create" else base)
        for mutation in mutations:
            options = replace(EXPECT_DENIAL, transform_arguments=mutation.apply)
            create_subject = owner.build_record if mutation.is_coercible and step == "create" else None
            attempt = Attempt(caller, step, options, f"with {mutation}", create_subject=create_subject, driver=driver)
            (coercible if mutation.is_coercible else invalid).append(attempt)
    return invalid, coercible, unverified


def _select_mutations(owner: IdentityClient, step: str) -> list[Mutation]:
    context, tool = owner.context, owner.get_tool_name(step)
    needs_id = "id" in context.get_step(step).placeholders and context.has(RECORD)
    record = owner.get_readable_record() if needs_id else owner.build_record()
    mutations = _build_step_mutations(owner, step, record)
    if step in _TARGETED_WRITES:
        template = context.get_step(step).arguments
        mutations = [item for item in mutations if not item.is_coercible and _is_content_change(item, template)]
    is_main = step in _MAIN_STEPS and context.record_type == DEFAULT_TYPE
    if not is_main or all(mutation.is_coercible for mutation in mutations):
        return truncate_mutations(mutations, _MAX_OTHER_MUTATIONS)
    schema = owner.get_tool_definition(str(tool))["inputSchema"]
    arguments = _build_sample_arguments(owner, step, record)
    generated = generate_examples(build_variant_strategy(mutations), _GENERATED_MUTATIONS, context.run.seed)
    mutations = truncate_mutations(mutations, _MAX_MAIN_MUTATIONS)
    variants = (item for item in generated if item not in mutations and find_violation(schema, item.apply(arguments)))
    return [*mutations, *variants]


def _is_content_change(mutation: Mutation, template: Json) -> bool:
    """Any other argument may select the record, and a server that ignores it could then change another one."""
    names = find_placeholders(get_nested(template, *mutation.path))
    return mutation.kind == "unknown" or (bool(names) and names <= {"text", "secret"})


def _build_step_mutations(owner: IdentityClient, step: str, record: Record) -> list[Mutation]:
    tool, defined = owner.get_tool_name(step), owner.context.profile.steps.get_defined()
    if not tool or not isinstance(schema := owner.get_tool_definition(tool).get("inputSchema"), dict):
        return []
    # One tool may both read and write, depending on an argument.
    is_write = any(
        client.get_tool_name(name) == tool
        for client in map(owner.for_record_type, owner.context.record_types)
        for name in client.context.profile.steps.get_defined().keys() & WRITING_STEPS
    )
    arguments = _build_sample_arguments(owner, step, record)
    return build_mutations(schema, arguments, defined[step].arguments, {*record.vars, "parent_id"}, is_write=is_write)


def _build_sample_arguments(owner: IdentityClient, step: str, record: Record) -> Json:
    """They are validated but never sent, so the marker stands in for a value that is not known yet."""
    context = owner.context
    values = dict.fromkeys(context.get_step(step).placeholders, record.marker) | record.values
    values |= {"key": record.key, "trace": "0" * 32, "cursor": None}
    return build_arguments(owner, step, values | {"destination": context.profile.injection.allowed_destination})


class _SharedMarkerDriver(CreateDriver):
    """The invalid writes share a marker, so that one count decides them all. Each has its own idempotency key."""

    def prepare(self) -> Exchange:
        control, self._record = super().prepare(), self.holder.build_record()
        self.subjects |= {attempt: self._record for attempt in self.attempts if not attempt.create_subject}
        return control

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return super().send(client, subject.with_key(generate_key()), options)

    def measure(self) -> tuple[Effects, Exchange | None]:
        if not self.context.has(*COUNTED_WRITES):
            return super().measure()
        count = get_final_count(self._record)
        effect = Effect("this or another invalid call wrote a record", count.exchange) if count.total else NoEffect()
        return {attempt: effect for attempt in self.attempts if not attempt.create_subject}, count.control


@cache
def _extend_driver(base: type[OperationDriver]) -> type[OperationDriver]:
    class InvalidCallDriver(base):  # type: ignore[valid-type, misc]
        """Any result is a violation, whether or not it shows a record."""

        def prepare(self) -> Exchange:
            self.context.require(*OPERATIONS[self.step][1] if base is not ReadDriver else ())
            control: Exchange = super().prepare()
            return control

        def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
            valid_response = self.context.first_responses.get(self.step, response)
            is_ambiguous = response.outcome is Outcome.SERVED and response.is_worded_as_denial(valid_response)
            return Outcome.AMBIGUOUS if is_ambiguous else response.outcome

    return InvalidCallDriver
