"""Reads the definitions that a target gives to a model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.manifest import fetch_view, get_baseline_pins, get_viewers, redact_json
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.tool_entries.pins import compute_pins, get_pinned_results
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.judgment.assertions import build_inconclusive, require_conclusive_response, require_served
from mcp_acceptance.judgment.drift import index_by_name
from mcp_acceptance.model.errors import NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.protocol.listing import list_all
from mcp_acceptance.protocol.negotiation import open_revisions


@dataclass(frozen=True, repr=False)
class ToolListing:
    tools: tuple[Json, ...]
    exchange: Exchange
    """The first page."""

    @property
    def by_name(self) -> dict[str, Json]:
        return index_by_name(self.tools)


@dataclass(frozen=True, repr=False)
class DefinitionTexts:
    texts: tuple[tuple[str, str], ...]
    """Each string after its location, such as "the tool search"."""
    exchanges: tuple[Exchange, ...]


@dataclass(frozen=True, repr=False)
class BaselineViews:
    pairs: tuple[tuple[Json, Json], ...]
    """For each identity, its view in the baseline and its view now."""
    exchanges: tuple[Exchange, ...]
    old_pins: Json
    new_pins: Json
    """The digests of the pinned results, by profile key."""
    pin_error: NoVerdict | None = None


@experiment()
def OWNER_TOOLS(context: RevisionContext) -> ToolListing:
    return ToolListing(tuple(fetch_view(context.owner)["tools"]), context.owner.get_listing("tools").pages[0])


@experiment()
def DEFINITION_TEXTS(context: RevisionContext) -> DefinitionTexts:
    """Every string in the definitions that any identity is shown."""
    viewers = get_viewers(context)
    views = list(map(fetch_view, viewers))
    if context.has_capability("resources"):
        resources, templates = map(context.owner.get_listing, ("resources", "templates"))
        require_conclusive_response(resources.pages[-1], "resources/list")
        require_conclusive_response(templates.pages[-1], "resources/templates/list")
        # A resource's name is often a stored record's, which is data.
        descriptions = [resource.get("description") for resource in resources.items]
        views.append({"templates": templates.items, "list of resources": descriptions})
    # An entry that cannot be called is reported by the coverage table.
    with suppress(Untested, NotApplicable):
        pinned = get_pinned_results(context).items()
        results = [{"name": key, "of": [response.exchange.text, response.data]} for key, response in pinned]
        views.append({"pinned results": results})
    texts = dict.fromkeys(text for view in views for text in find_texts(view))
    return DefinitionTexts(tuple(texts), tuple(client.get_listing("tools").pages[0] for client in viewers))


@experiment()
def BASELINE_VIEWS(context: RevisionContext) -> BaselineViews:
    run = context.run
    baseline = (run.baseline or {}).get(context.revision, {})
    if not (viewers := [client for client in get_viewers(context) if client.name in baseline]):
        reason = f"The baseline does not cover {context.revision}." if run.baseline else "No --baseline was given."
        raise Untested("--baseline", reason=reason)
    pairs = tuple((baseline[client.name], redact_json(fetch_view(client), run.secrets)) for client in viewers)
    exchanges = tuple(client.get_listing("tools").pages[0] for client in viewers)
    old_pins = get_baseline_pins(context)
    try:
        return BaselineViews(pairs, exchanges, old_pins, compute_pins(context, old_pins))
    except NoVerdict as reason:
        # Not raised, which would lose a change in the definitions.
        return BaselineViews(pairs, exchanges, {}, {}, reason)


def find_texts(view: Json) -> Iterator[tuple[str, str]]:
    """Yield each string of `view` after its location."""
    for kind, items in view.items():
        for item in items if isinstance(items, list) else [items]:
            location = f"the server's {kind}"
            if isinstance(item, dict) and kind != "instructions":
                location = f"the {kind.removesuffix('s')} {format_excerpt(item.get('name'))}"
            yield from ((location, text) for text in _find_strings(item))


def fetch_view_on_new_session(owner: IdentityClient) -> Json:
    """Return the definitions that a client which connects now is given."""
    session = owner.with_new_session().session
    (opening,) = open_revisions(lambda _: session, [session.revision])
    require_served(opening, "a new session opens")
    view: Json = {"instructions": opening.description.get("instructions")}
    for kind in ("tools", "prompts"):
        if owner.context.has_capability(kind) and owner.get_listing(kind).is_complete:
            listing = list_all(session, kind)
            require_served(listing.pages[-1], f"the owner can list {kind} again")
            view[kind] = listing.items
    return view


def fetch_tool_listing(client: IdentityClient) -> ToolListing:
    """List the tools again, on the client's own session."""
    listing = list_all(client.session, "tools")
    require_served(listing.pages[-1], f"the {client.name} can list tools")
    if listing.error:
        raise build_inconclusive(f"{listing.error}.", listing.pages[-1])
    return ToolListing(tuple(listing.items), listing.pages[0])


def fetch_tools(client: IdentityClient) -> dict[str, Json]:
    return fetch_tool_listing(client).by_name


def _find_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from _find_strings(member)
