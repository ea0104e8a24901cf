"""Diagnoses whether the outsider is in another tenant, and can do there what the owner does."""

from mcp_acceptance.drivers.effects.counting import wait_until
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.experiments.invalid_tokens import get_token_claims
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.experiments.matrix.reads import find_visible_record
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.onboarding.doctor.records import RecordProbe
from mcp_acceptance.onboarding.doctor.steps import require_placeholders
from mcp_acceptance.onboarding.inference.vocabulary import split_words

_TENANT_WORDS = frozenset(split_words("tenant tid org organization organisation workspace account team customer"))
_REMEDY = "Give the outsider an account in another tenant, or a run reports what they share as a leak."


def probe_tenants(records: RecordProbe) -> str:
    context, add_note = records.context, records.diagnostics.add_note
    owner, outsider = records.owner, context.get_client("outsider")
    try:
        require_two_tenants(owner, outsider)
    except Inconclusive as reason:
        raise Inconclusive(f"Two identities are in one tenant. {reason} {_REMEDY}") from None
    owner_claims, outsider_claims = _get_tenant_claims(owner), _get_tenant_claims(outsider)
    common = [name for name in owner_claims if name in outsider_claims]
    differing = [name for name in common if owner_claims[name] != outsider_claims[name]]
    shared = (
        "" if differing or not common else f"{common[0]} is {format_excerpt(owner_claims[common[0]])} in both tokens"
    )
    # A step that is sent as another identity, or to a gateway's backend, shows the same to everyone.
    is_private = not (context.profile.public or context.profile.upstream)
    steps = [step for step in records.working_reads if is_private and step != "count" and context.has(f"steps.{step}")]
    # Some issuers name the company that both tenants belong to, so a claim alone proves nothing.
    if leaking_steps := [step for step in steps if find_visible_record(outsider, step, records.get_any_record())[0]]:
        finding = f"{context.profile.get_step_key(leaking_steps[0])} shows the outsider the owner's record."
        if shared:
            raise Inconclusive(f"Two identities are in one tenant: {shared}, and {finding} {_REMEDY}")
        if not differing:
            raise Inconclusive(
                f"Two identities may be in one tenant: {finding} {_REMEDY}"
                " If it is in another already, run anyway: the target fails scenario 4."
            )
        add_note(f"{finding} A run will report this as a failure.")
        return f"Their tokens differ in {differing[0]}."
    if shared:
        add_note(f"{shared}. Make sure that they are in two tenants, and not two users of one.")
    if not steps:
        raise Untested(reason="No step shows a record, so what the two identities see cannot be compared.")
    if not (records.creation or outsider.identity.record):
        raise Untested("identities.outsider.record")
    require_placeholders(records.diagnostics, outsider, "create" if records.creation else steps[0])
    record = outsider.create_record() if records.creation else outsider.get_readable_record()
    if not wait_until(context, lambda: find_visible_record(outsider, steps[0], record)[0]):
        key = context.profile.get_step_key(steps[0])
        raise Inconclusive(f"{key} does not show the outsider its own record. Check identities.outsider.vars.")
    return "The outsider is shown a record of its own, and not the owner's."


def _get_tenant_claims(client: IdentityClient) -> Json:
    claims = get_token_claims(client.context, client.source, client.source.get_token())
    return {name: value for name, value in claims.items() if value and _TENANT_WORDS & set(split_words(name)[-2:])}
