"""What a check returns in order to pass."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.operation_verdicts import OperationVerdict, merge_by_name


@dataclass(frozen=True)
class Evidence:
    exchanges: tuple[Exchange, ...]
    """Those that the verdict is on. There must be at least one."""
    summary: str
    """What was sent and what came back."""
    warnings: tuple[str, ...] = ()
    """Any of these makes the verdict `warn`."""
    controls: tuple[Exchange, ...] = ()
    """Requests that show the target to be working. Unless all were served, the check is inconclusive."""
    operations: tuple[OperationVerdict, ...] = ()

    def __post_init__(self) -> None:
        if not self.exchanges or not all(isinstance(exchange, Exchange) for exchange in self.exchanges):
            raise ValueError("Evidence.exchanges must hold at least one Exchange.")
        for control in self.controls:
            if control.outcome is not Outcome.SERVED:
                error = Transient if control.outcome in TRANSIENT else Inconclusive
                raise error(
                    f"Control failed: a valid request of the {control.request.identity_name} got {control}.", control
                )

    def with_warnings(self, warnings: Iterable[str]) -> Evidence:
        return replace(self, warnings=(*self.warnings, *warnings))


def merge_evidence(parts: Iterable[Evidence], summary: str = "") -> Evidence:
    """By default the summary is that of each part in turn."""
    parts = tuple(parts)
    return Evidence(
        tuple(exchange for part in parts for exchange in part.exchanges),
        summary or " ".join(part.summary for part in parts),
        tuple(warning for part in parts for warning in part.warnings),
        tuple(control for part in parts for control in part.controls),
        merge_by_name(operation for part in parts for operation in part.operations),
    )
