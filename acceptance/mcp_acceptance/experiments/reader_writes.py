"""The read-only identity tries every write, in every message form."""

from dataclasses import dataclass

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.invalid_tokens import require_concurrent_use
from mcp_acceptance.experiments.matrix.attempt import Caller
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import ALL_FORMS, WRITES, build_attempts, select_operations
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.exchange import Exchange


@dataclass(frozen=True)
class ReaderWrites:
    results: tuple[AttemptResult, ...]
    controls: tuple[Exchange, ...]
    """The reader's own requests before and after: a dead credential is denied too."""


@experiment(requires=["identities.reader", "steps.create"], exclusive=[Resource.ACTION_COUNTERS])
def READER_WRITES(context: RevisionContext) -> ReaderWrites:
    owner, reader = context.owner, context.get_client("reader")
    require_concurrent_use(context, reader.source)
    require_served(control := reader.send_control_request(), "identities.reader has a valid credential")
    caller = Caller("the reader", lambda: reader, holder=owner, control=owner, may_read=True)
    results = run_attempts(build_attempts([caller], select_operations(context, WRITES), ALL_FORMS))
    is_violation = any(result.is_violation for result in results)
    return ReaderWrites(results, (control,) if is_violation else (control, reader.send_control_request()))
