"""One cell of the matrix: who calls which step, on whose record, and in which form."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.record_types import qualify_step
from mcp_acceptance.protocol.session import CredentialProvider

if TYPE_CHECKING:
    from mcp_acceptance.experiments.matrix.operation import OperationDriver

NEW_SESSION = "on a new session"
_HANDSHAKE_CALLS = 2


@dataclass(frozen=True, eq=False)
class Caller:
    name: str
    """As in "the outsider" or "a junk token"."""
    get_client: Callable[[], IdentityClient]
    """Called for each attempt."""
    holder: IdentityClient
    """Whose records it goes for."""
    control: IdentityClient
    """Who must be able to do the same to a record of its own: the holder, or the caller if its credential is valid."""
    variation: str = ""
    may_read: bool = False
    """Whether it may see the holder's records, as the reader may."""

    @property
    def is_other_identity(self) -> bool:
        """As opposed to a credential that may not run the step at all."""
        return self.control is not self.holder

    def for_record_type(self, name: str) -> Caller:
        if name == self.holder.context.record_type:
            return self
        holder, control = self.holder.for_record_type(name), self.control.for_record_type(name)
        return replace(self, get_client=lambda: self.get_client().for_record_type(name), holder=holder, control=control)


@dataclass(frozen=True, eq=False)
class Attempt:
    caller: Caller
    step: str
    """A step of the profile, or a listing method such as `tools/list`."""
    options: StepOptions = EXPECT_DENIAL
    """Its `form` is the message form."""
    variation: str = ""
    vars: Mapping[str, Any] = field(default_factory=dict)
    """Replace the holder's `vars`."""
    send: Callable[[IdentityClient, Record, StepOptions], StepResponse] | None = None
    """Replaces the operation's own way of calling. Such an attempt gets a subject of its own."""
    create_subject: Callable[[], Record] | None = None
    driver: type[OperationDriver] | None = None
    """For an operation that is no step of the profile. `step` is then this driver's own parameter."""
    names_own_parent: bool = False
    """Whether `{parent_id}` is a record of the caller's own, while `{id}` is the holder's."""

    @property
    def qualified_step(self) -> str:
        """As `selection.select_operations` names it."""
        return (
            qualify_step(self.caller.holder.context.record_type, self.step) if self.step.isidentifier() else self.step
        )


def build_identity_caller(client: IdentityClient, holder: IdentityClient) -> Caller:
    """Another tenant or user, with its own valid credential."""
    return Caller(f"the {client.name}", lambda: client, holder, client, may_read=client.context.profile.public)


def build_credential_caller(
    owner: IdentityClient, name: str, headers: Mapping[str, str] | CredentialProvider, *, new_session: bool = False
) -> Caller:
    """An invalid credential in place of the owner's: in the owner's session, or on a new session for each attempt."""
    variation = NEW_SESSION if new_session and not owner.session.is_stateless else ""
    return Caller(name, partial(owner.with_credential, name, headers, new_session=new_session), owner, owner, variation)


@contextmanager
def separate_invalid_credential(client: IdentityClient, call_count: int) -> Iterator[None]:
    """Hold the lockout guard for an attempt and the valid call that must follow it inside this context."""
    context, handshake_calls = client.context, _HANDSHAKE_CALLS * client.session.needs_handshake
    if not context.run.lockout_guard.is_prioritized:
        context.run.http_client.wait_for_backoff()
    with context.reserve_calls(0):
        # Before the guard, since a wait for the rate limit inside it would delay a timed attempt.
        context.run.http_client.rate_limiter.top_up(context.count_limited_calls(call_count + handshake_calls))
        with context.run.lockout_guard:
            yield
