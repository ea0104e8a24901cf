"""Runs a write experiment on the `create` of every record type."""

from collections.abc import Callable, Sequence
from functools import partial

from mcp_acceptance.drivers.key_contracts import get_key_contract
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.experiments.matrix.selection import select_steps
from mcp_acceptance.model.errors import ExclusiveAccessRequired, NotApplicable, NoVerdict, Transient
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.model.writes import WriteResult, WriteResults
from mcp_acceptance.profile.requirements import COUNTED_WRITES, KEY_CONTRACT
from mcp_acceptance.transport.concurrency import run_concurrently

type Observe[T] = Callable[[RevisionContext], T]


def write_experiment[T](
    *, needs_key: bool = True, requires: Sequence[str] = (), has_long_wait: bool = False
) -> Callable[[Observe[T]], Experiment[WriteResults[T]]]:
    """The decorated function gets the context of one type. One type's lack of a verdict leaves the others theirs."""

    def observe_type(observe: Observe[T], context: RevisionContext) -> T:
        if needs_key:
            require_key(context)
        _require_counter(context)
        return observe(context)

    def build_result(observe: Observe[T], context: RevisionContext) -> WriteResult[T]:
        observation = observe_with_retries(partial(observe_type, observe), context)
        return WriteResult(context.profile.get_step_key("create"), context.owner.get_tool_name("create"), observation)

    def observe_types(observe: Observe[T], context: RevisionContext) -> WriteResults[T]:
        contexts = map(context.for_record_type, context.record_types)
        return tuple(run_concurrently(partial(build_result, observe, typed) for typed in contexts))

    requirements = [*(KEY_CONTRACT if needs_key else COUNTED_WRITES), *requires]
    return lambda observe: Experiment(partial(observe_types, observe), requirements, has_long_wait=has_long_wait)


def require_key(context: RevisionContext) -> None:
    if context.record_type == DEFAULT_TYPE:
        context.require("idempotency")
    elif not get_key_contract(context):
        raise NotApplicable(
            "The step sends no idempotency key, so a retry may write a second record. If its tool takes one, put {key}"
            f" in the step or set records.{context.record_type}.idempotency = true."
        )


def _require_counter(context: RevisionContext) -> None:
    """A search that the profile merely omits is untested. `steps.create` needs one in any case."""
    if not (context.has("steps.count") or context.record_type == DEFAULT_TYPE or select_steps(context, ["search"])):
        raise NotApplicable("The type has no search, so neither a client nor the suite can look up a lost write.")
    context.require(*COUNTED_WRITES)


def observe_with_retries[T](observe: Observe[T], context: RevisionContext) -> T | NoVerdict:
    """Repeat only this part of an experiment after a transient fault."""
    observation: T | NoVerdict
    for _ in range(context.policy.backoff.attempts):
        try:
            context.clock.raise_if_halted()
            observation = observe(context)
        except ExclusiveAccessRequired:
            raise
        except NoVerdict as reason:
            observation = reason
        if not isinstance(observation, Transient):
            break
        context.run.http_client.wait_for_backoff()
    return observation
