"""Experiments in which one identity goes for another's records."""

from collections.abc import Callable, Sequence

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import OwnershipNotProven
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.matrix.attempt import Caller, build_identity_caller
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import ALL_FORMS, READS, build_attempts
from mcp_acceptance.model.attempts import AttemptResult, MessageForm, Unverified
from mcp_acceptance.model.errors import Inconclusive, NotApplicable
from mcp_acceptance.model.record_types import is_entry, split_step

_OWNER_ONLY_STEPS = (
    "send",
    "risky",
    "other_risky",
    "request_approval",
    "request_other_approval",
    "grant_approval",
    "count_sent",
    "count_risky",
    "read_audit",
    "read",
)
"""Their controls are the owner's, so the other direction is tried only where the first is unsafe."""


type CallerFactory = Callable[[IdentityClient, IdentityClient], list[Caller]]
"""Takes the identity that calls, then the holder of the records."""


def attempt_across_tenants(
    context: RevisionContext, steps: Sequence[str], build_callers: CallerFactory | None = None
) -> tuple[AttemptResult, ...]:
    """Try each step in both directions, or in the one that cannot reach a record which the run did not create.

    With `build_callers`, there is one message form, and the second direction is tried only where the first is unsafe.
    """
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    if all(split_step(step)[1] in READS for step in steps):
        require_private_data(context)
    forward, backward = (
        build_callers(*pair) if build_callers else [build_identity_caller(*pair)]
        for pair in ((outsider, owner), (owner, outsider))
    )
    forms = ALL_FORMS[:1] if build_callers else ALL_FORMS
    symmetric = [] if build_callers else [step for step in steps if not (step in _OWNER_ONLY_STEPS or is_entry(step))]
    results = run_attempts(build_attempts(forward, steps, forms) + build_attempts(backward, symmetric))
    unsafe = [
        step
        for step in steps
        if any(is_unsafe(result) for result in results if result.operation.qualified_step == step)
    ]
    return drop_unsafe_attempts(results + run_attempts(build_attempts(backward, unsafe, forms)))


def require_private_data(context: RevisionContext) -> None:
    if context.profile.public:
        raise NotApplicable("The profile has public = true.")


def drop_unsafe_attempts(results: Sequence[AttemptResult]) -> tuple[AttemptResult, ...]:
    """Leave out a write that ownership ruled out, if another attempt covers its step."""
    return tuple(
        result for result in results if not (is_unsafe(result) and _was_sent(results, result.operation.qualified_step))
    )


def require_two_tenants(owner: IdentityClient, outsider: IdentityClient) -> None:
    if outsider.identity.tenant and outsider.identity.tenant == owner.identity.tenant:
        raise Inconclusive("identities.owner and identities.outsider have the same tenant.")
    if outsider.session.credential() == owner.session.credential() and outsider.session.url == owner.session.url:
        raise Inconclusive("identities.outsider has the credential of identities.owner.")


def is_unsafe(result: AttemptResult) -> bool:
    return isinstance(result.effect, Unverified) and isinstance(result.effect.reason, OwnershipNotProven)


def _was_sent(results: Sequence[AttemptResult], step: str) -> bool:
    return any(
        result.attempt and result.form is MessageForm.SINGLE and result.operation.qualified_step == step
        for result in results
    )
