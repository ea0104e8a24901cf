"""Collects the responses that depend on the tenant, whose `cacheScope` must therefore not be public."""

import json
from dataclasses import dataclass

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.matrix.cross_identity import require_private_data
from mcp_acceptance.experiments.matrix.selection import require_resource_step
from mcp_acceptance.judgment.assertions import require_control, require_served
from mcp_acceptance.model.errors import NotApplicable, NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import RECORD, RECORD_READERS
from mcp_acceptance.protocol.listing import LISTINGS, Listing, list_all


@dataclass(frozen=True)
class CacheableResponse:
    description: str
    exchange: Exchange
    depends_on_tenant: bool


@dataclass(frozen=True)
class CacheScopeObservation:
    responses: tuple[CacheableResponse, ...]
    gaps: tuple[NoVerdict, ...]
    """Why a step or a listing could not be observed."""


@experiment(requires=["identities.outsider"])
def CACHE_SCOPES(context: RevisionContext) -> CacheScopeObservation:
    if not context.is_stateless:
        raise NotApplicable("This revision has no cache hints.")
    require_private_data(context)
    owner, outsider = context.owner, context.get_client("outsider")
    # No cache mixes two URLs, so definitions may differ between them.
    kinds = LISTINGS if owner.session.url == outsider.session.url else ["resources"]
    parts = [step for step in RECORD_READERS if context.has(f"steps.{step}", RECORD)]
    parts += [kind for kind in kinds if context.has_capability(kind.replace("templates", "resources"))]
    responses, gaps = list[CacheableResponse](), list[NoVerdict]()
    for part in (*parts, None):
        try:
            if part is None:
                require_resource_step(context)
            elif part in LISTINGS:
                responses.append(_observe_listing(part, owner, outsider))
            else:
                responses.append(_observe_step(owner, part))
        except NoVerdict as reason:
            gaps.append(reason)
    return CacheScopeObservation(tuple(responses), tuple(gap for gap in gaps if not isinstance(gap, NotApplicable)))


def _observe_step(owner: IdentityClient, step: str) -> CacheableResponse:
    record = owner.get_readable_record(*([] if step == "search" else [step]))
    require_served(response := owner.run_step(step, record), f"the owner can run steps.{step}")
    return CacheableResponse(f"steps.{step}", response.exchange, depends_on_tenant=True)


def _observe_listing(kind: str, owner: IdentityClient, outsider: IdentityClient) -> CacheableResponse:
    """The owner lists twice, since what changes from call to call is no tenant's."""
    method, listing = LISTINGS[kind][0], list_all(owner.session, kind)
    if listing.pages[0].outcome is Outcome.DENIED:
        raise NotApplicable(f"{method} got {listing.pages[0]}.")
    require_control(listing.is_complete, f"the owner's {method} reaches its last page", listing.pages[-1])
    public_page = next((page for page in listing.pages if page.result.get("cacheScope") == "public"), None)
    if not public_page:
        return CacheableResponse(method, listing.pages[0], depends_on_tenant=False)
    listings = [listing, list_all(outsider.session, kind), list_all(owner.session, kind)]
    for compared in listings:
        require_control(compared.is_complete, f"{method} reaches its last page for both tenants", compared.pages[-1])
    first, foreign, again = ({json.dumps(item, sort_keys=True) for item in compared.items} for compared in listings)
    first_names, foreign_names, names_again = map(_get_names, listings)
    has_other_names = not (first_names & names_again) <= foreign_names <= (first_names | names_again)
    return CacheableResponse(method, public_page, has_other_names or first == again != foreign)


def _get_names(listing: Listing) -> set[str]:
    return {str(item.get("uri", item.get("name"))) for item in listing.items}
