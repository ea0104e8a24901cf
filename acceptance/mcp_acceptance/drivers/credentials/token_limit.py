"""Detects an issuer that revokes a client's token whenever it issues a new one."""

from contextlib import suppress

from mcp_acceptance.drivers.credentials.tokens import Token
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.protocol.session import PROBE


def has_one_token_per_client(context: RevisionContext) -> bool:
    """Call it before any concurrent request. The older token is unused, so no cache of the target's knows it."""
    run, source = context.run, context.owner.source
    if not source.can_issue or source.identity.sign:
        return False
    with suppress(NoVerdict):
        if context.has_capability("tools"):
            # A tool call needs the listing, which is cached, so it is fetched while the owner's token is valid.
            context.owner.get_listing("tools")
        older, newer = (
            source.issue_token() if source.has_one_grant else run.get_token_source("owner", copy).get_token()
            for copy in (1, 2)
        )
        if older.value != newer.value and _send_request(context, older) is Outcome.DENIED:
            return _send_request(context, newer) is Outcome.SERVED
    return False


def _send_request(context: RevisionContext, token: Token) -> Outcome:
    owner, read_step = context.owner, context.profile.steps.read
    client = owner.with_credential(owner.name, owner.source.build_headers(token.value), new_session=True)
    # A listing may need no credential, and a read by id would need a record.
    if read_step and read_step.is_mcp and "id" not in read_step.placeholders:
        return client.run_read_step().outcome
    return client.send_control_request(PROBE).outcome
