"""Tells a listing that an invalid token was served from one that anyone may see."""

from dataclasses import replace

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.invalid_tokens import NO_TOKEN, get_invalid_headers
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_credential_caller
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.model.attempts import AttemptResult, Unverified
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import TRANSIENT
from mcp_acceptance.model.json_values import Json, get_objects
from mcp_acceptance.protocol.listing import list_all


def drop_public_listing(context: RevisionContext, result: AttemptResult) -> AttemptResult | None:
    """Return None for a listing that shows no more than it does to a caller with no token."""
    if not (result.attempt and result.was_served and result.operation.kind == "list"):
        return result
    method, kind = result.operation.step, result.operation.step.removesuffix("/list")
    caller = build_credential_caller(context.owner, NO_TOKEN, get_invalid_headers(context, NO_TOKEN), new_session=True)
    (anonymous,) = run_attempts([Attempt(caller, method)])
    if not anonymous.attempt or anonymous.attempt.outcome in TRANSIENT:
        reason = Inconclusive(f"{method} was served, and the same call with no token got {anonymous.attempt}.")
        return replace(result, was_served=False, disclosures=frozenset(), effect=Unverified(reason))
    public_items = list_all(caller.get_client().session, kind).items if anonymous.was_served else None
    shown_items = get_objects(result.attempt.result.get(kind))
    return None if public_items is not None and _get_names(shown_items) <= _get_names(public_items) else result


def _get_names(items: list[Json]) -> set[str]:
    return {str(item.get("uri") or item.get("name")) for item in items}
