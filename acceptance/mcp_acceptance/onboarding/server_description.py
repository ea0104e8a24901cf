"""A server's listings and authorization metadata. No tool is called."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from mcp_acceptance.drivers.credentials.discovery import fetch_issuer_metadata, fetch_resource_metadata
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import Prompt, RunContext
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.onboarding.inference.definitions import is_inert
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.values import parse_url
from mcp_acceptance.protocol.listing import Listing
from mcp_acceptance.protocol.negotiation import Support
from mcp_acceptance.protocol.session import get_server_name
from mcp_acceptance.reports.text import deduplicate
from mcp_acceptance.subjects.server import open_server

_CAPABILITIES = {"tools": "tools", "resources": "resources", "templates": "resources", "prompts": "prompts"}


@dataclass
class ServerDescription:
    name: str = ""
    error: Exchange | None = None
    """Why the tools could not be listed."""
    tools: list[Json] = field(default_factory=list)
    templates: list[Json] = field(default_factory=list)
    is_complete: bool = True
    scheme: str = ""
    """Of the challenge to a caller with no credential."""
    has_metadata: bool = False
    """Whether that challenge points to OAuth metadata."""
    issuer: str | None = None
    scopes: list[str] = field(default_factory=list)
    resource_scopes: list[str] = field(default_factory=list)
    """The resource's, where its challenge names none: a client asks for those only if its profile says so."""
    grants: list[str] | None = None
    """None where the issuer's metadata was not read."""

    @property
    def requires_credential(self) -> bool:
        return self.error is not None and self.error.status in (401, 403)


@contextmanager
def open_run_context(profile: Profile, prompt: Prompt | None = None) -> Iterator[RunContext]:
    """Redacts the message of a `NoVerdict` that leaves the context."""
    with closing(RunContext(profile, prompt=prompt)) as run_context:
        try:
            yield run_context
        except NoVerdict as reason:
            raise NoVerdict(run_context.secrets.redact_text(str(reason))) from None


def disable_tool_calls(profile: Profile) -> Profile:
    """To learn which scopes to ask for, the run context would call steps.read with no token."""
    profile.steps.read = None
    return profile


def open_revisions(
    run_context: RunContext, revisions: list[str] | None = None
) -> tuple[list[RevisionContext], Exchange]:
    """Return the revisions that opened, newest first, and the response that best explains it if none did."""
    contexts = open_server(run_context, revisions or list(run_context.profile.revisions))
    most_informative = min(reversed(contexts), key=lambda context: context.opening.support is Support.NO)
    return [context for context in contexts if context.is_open], most_informative.opening.exchange


def fetch_listing(client: IdentityClient, kind: str) -> Listing | None:
    return client.get_listing(kind) if client.context.has_capability(_CAPABILITIES[kind]) else None


def describe_server(
    run_context: RunContext, contexts: list[RevisionContext], error: Exchange | None
) -> ServerDescription:
    server = ServerDescription(error=None if contexts else error)
    for context in contexts[:1]:
        server.name = get_server_name(context.description)
        if tools := fetch_listing(context.owner, "tools"):
            server.tools, server.is_complete = tools.items, tools.is_complete
            server.error = None if tools.pages[0].outcome is Outcome.SERVED else tools.pages[0]
        with suppress(NoVerdict):
            server.templates = (fetch_listing(context.owner, "templates") or Listing()).items
    if contexts or server.requires_credential:
        with suppress(NoVerdict):
            _find_issuer(run_context, contexts, server)
    return server


def _find_issuer(run_context: RunContext, contexts: list[RevisionContext], server: ServerDescription) -> None:
    url = run_context.profile.owner.url or run_context.profile.endpoint
    was_anonymous = server.requires_credential and run_context.get_token_source("owner").is_anonymous
    denial = server.error if server.error and was_anonymous else run_context.get_anonymous_response()
    scheme = denial.headers.get("www-authenticate", "").partition(" ")[0]
    server.scheme = scheme if scheme.isascii() and scheme.isalnum() else ""
    challenge = denial.challenge or {}
    server.scopes = _get_inert_strings(challenge.get("scope", "").split())
    metadata_url = challenge.get("resource_metadata")
    server.has_metadata = bool(metadata_url)
    document = (
        contexts[0].run.get_resource_metadata()
        if contexts
        else fetch_resource_metadata(run_context.http_client, url, metadata_url)
    ).document or {}
    server.resource_scopes = [] if server.scopes else _get_inert_strings(document.get("scopes_supported"))
    server.scopes = deduplicate([*server.scopes, *_get_inert_strings(document.get("scopes_supported"))])
    for issuer in _get_inert_strings(document.get("authorization_servers"))[:1]:
        with suppress(ValueError):
            server.issuer = parse_url(issuer)
    # An issuer on another origin is not contacted until the profile names it.
    if server.issuer and run_context.http_client.is_allowed_url(server.issuer):
        metadata = fetch_issuer_metadata(run_context.http_client, server.issuer).document or {}
        server.grants = _get_inert_strings(metadata.get("grant_types_supported")) or None
        server.scopes = deduplicate([*server.scopes, *_get_inert_strings(metadata.get("scopes_supported"))])


def _get_inert_strings(value: Any) -> list[str]:
    return [item for item in value if isinstance(item, str) and is_inert(item)] if isinstance(value, list) else []
