"""The exceptions that end a run or a check."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from mcp_acceptance.model.text import capitalize
lazy from mcp_acceptance.model.exchange import Exchange
lazy from mcp_acceptance.model.operation_verdicts import OperationVerdict

EXIT_SUITE_BUG = 3
EXIT_USAGE = 4
EXIT_INCOMPLETE = 10


class UsageError(Exception):
    """Invalid options or input files. The message names the cause and is shown without a traceback."""


class Interrupted(BaseException):
    """The run was stopped. It is no `Exception`, so that no handler swallows it."""


class CheckEnded(Exception):
    """A check ended with no pass."""

    operations: tuple[OperationVerdict, ...] = ()

    def __init__(self, message: str, *exchanges: Exchange) -> None:
        super().__init__(capitalize(message))
        self.exchanges = exchanges

    def with_operations(self, operations: tuple[OperationVerdict, ...]) -> Self:
        """Return a copy, since several checks may raise one cached error."""
        copy = type(self).__new__(type(self), *self.args)
        vars(copy).update(vars(self), operations=operations)
        return copy

    def with_prefix(self, prefix: str) -> Self:
        (copy := self.with_operations(self.operations)).args = (f"{prefix}{self}",)
        return copy


class CheckFailed(CheckEnded, AssertionError):
    """The target broke the criterion, as `exchanges` show."""


class NoVerdict(CheckEnded):
    """A check ended with neither a pass nor a failure."""


class Inconclusive(NoVerdict):
    """It was attempted, and nothing can be concluded."""


class Outage(Inconclusive):
    """The run has stopped sending requests. Only its cleanup tries the target again."""


class Transient(Inconclusive):
    """Throttling, a network fault or a delay invalidated the attempt. The experiment is repeated."""


class ExclusiveAccessRequired(Transient):
    """Concurrent experiments interfere with this one. It is repeated with the target to itself."""


class NotApplicable(NoVerdict):
    """The check has no meaning in this revision, or the target has no such path."""


class Untested(NoVerdict):
    """The profile says too little. `needs` names the missing keys."""

    def __init__(self, *needs: str, reason: str = "", blocks_scenario: bool = False) -> None:
        """`blocks_scenario` counts the check as core, as for a write that the profile describes and cannot verify."""
        self.needs, self.reason, self.blocks_scenario = list(dict.fromkeys(needs)), reason, blocks_scenario
        super().__init__(reason or f"Missing profile keys: {', '.join(self.needs)}.")


@contextmanager
def suppress_unless_transient(*error_types: type[NoVerdict]) -> Iterator[None]:
    """Like `suppress`, but a `Transient` propagates, so that the experiment is repeated."""
    try:
        yield
    except error_types as error:
        if isinstance(error, Transient):
            raise
