"""Opens an MCP server in each revision."""

from collections.abc import Sequence

from mcp_acceptance.drivers.credentials.token_limit import has_one_token_per_client
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.protocol.negotiation import open_revisions
from mcp_acceptance.protocol.session import Session


def open_server(run: RunContext, revisions: Sequence[str] = ()) -> list[RevisionContext]:
    """Return a context for each revision that was tried, newest first. `run.contexts` gets those that opened."""
    if run.profile.host:
        raise UsageError(f"{run.profile.path} has a [host] table, and this command needs an MCP server.")
    owner = run.get_token_source("owner")
    url = owner.identity.url or run.profile.endpoint
    owner.get_token()
    openings = open_revisions(
        lambda revision: Session(run.http_client, url, revision, "owner", owner.get_headers), revisions
    )
    contexts = [RevisionContext(run, opening) for opening in openings]
    contexts.sort(key=lambda context: context.revision, reverse=True)
    run.contexts = [context for context in contexts if context.is_open]
    run.has_one_token_per_client = bool(run.contexts) and has_one_token_per_client(run.contexts[0])
    return contexts
