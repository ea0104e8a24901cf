"""Fetches the protected resource metadata (RFC 9728)."""

from dataclasses import dataclass

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.invalid_tokens import is_oauth_target
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json


@dataclass(frozen=True)
class ResourceMetadata:
    document: Json | None
    exchanges: tuple[Exchange, ...]
    endpoint_urls: tuple[str, str]
    """After redirects, and as the profile spells it."""


@experiment()
def RESOURCE_METADATA(context: RevisionContext) -> ResourceMetadata:
    if context.revision == "2025-03-26" or not is_oauth_target(context):
        raise NotApplicable("The target does not use OAuth resource metadata.")
    lookup, owner = context.run.get_resource_metadata(), context.owner
    urls = owner.session.url, owner.identity.url or context.profile.endpoint
    return ResourceMetadata(lookup.document, lookup.exchanges, urls)
