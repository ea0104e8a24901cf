"""Lists the owner's tools repeatedly, on several sessions."""

from itertools import cycle, islice, pairwise

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.definitions import OWNER_TOOLS, ToolListing, fetch_tool_listing
from mcp_acceptance.judgment.drift import find_changed_tools
from mcp_acceptance.model.errors import NotApplicable

_PAGE_BUDGET = 6
"""Enough requests to reach a second replica."""


@experiment(after=[OWNER_TOOLS])
def REPEATED_LISTINGS(context: RevisionContext, first: ToolListing) -> tuple[ToolListing, ...]:
    if not context.has_capability("tools"):
        raise NotApplicable("The target offers no tools.")
    owner = context.owner
    clients = [owner.with_new_session() for _ in range(2)]
    listing_count = max(2, _PAGE_BUDGET // len(owner.get_listing("tools").pages))
    listings = [first, *map(fetch_tool_listing, islice(cycle(clients), listing_count))]
    if any(find_changed_tools(old.by_name, new.by_name) for old, new in pairwise(listings)):
        # A new session may still be loading its tools. And since tools may be released at any time, only a second
        # change shows that the list is unstable.
        clients += [owner.with_new_session().connect() for _ in range(4)]
        context.clock.sleep(context.policy.settle)
        listings[1:] = map(fetch_tool_listing, islice(cycle(clients), 2 * len(listings)))
    return tuple(listings)
