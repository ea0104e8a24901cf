"""What one check found for one operation, before it is redacted."""

from collections.abc import Iterable
from dataclasses import dataclass

from mcp_acceptance.model.results import Verdict

_WORST_FIRST = (
    Verdict.FAIL,
    Verdict.INCONCLUSIVE,
    Verdict.UNTESTED,
    Verdict.WARN,
    Verdict.PASS,
    Verdict.NOT_APPLICABLE,
)


@dataclass(frozen=True)
class OperationVerdict:
    name: str
    """The profile key, or a JSON-RPC method."""
    tool: str | None
    verdict: Verdict
    reason: str = ""
    """Why it is neither a pass nor a failure."""


def select_worst(verdicts: Iterable[OperationVerdict]) -> OperationVerdict:
    return min(verdicts, key=lambda operation: _WORST_FIRST.index(operation.verdict))


def merge_by_name(verdicts: Iterable[OperationVerdict]) -> tuple[OperationVerdict, ...]:
    """Keep the worst verdict of each operation."""
    worst: dict[str, OperationVerdict] = {}
    for operation in verdicts:
        worst[operation.name] = select_worst([worst.get(operation.name, operation), operation])
    return tuple(worst.values())
