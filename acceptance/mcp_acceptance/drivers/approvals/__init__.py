"""Obtains approvals and presents them, in whichever style and era the target uses."""

from mcp_acceptance.drivers.approvals.elicitation import Elicitation, HandshakeElicitation, StatelessElicitation
from mcp_acceptance.drivers.approvals.procedure import CALLS_PER_APPROVAL, ApprovalProcedure, NoApproval
from mcp_acceptance.drivers.approvals.tickets import Tickets
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.transport.concurrency import cached_method

__all__ = [
    "CALLS_PER_APPROVAL",
    "ApprovalProcedure",
    "Elicitation",
    "Tickets",
    "get_approval_procedure",
    "get_elicitation",
]


@cached_method
def get_approval_procedure(context: RevisionContext) -> ApprovalProcedure:
    style = context.profile.approval_style
    if style == "elicitation":
        return get_elicitation(context)
    return (Tickets if style == "ticket" else NoApproval)(context, get_approval_procedure)


@cached_method
def get_elicitation(context: RevisionContext) -> Elicitation:
    """Also for a step, such as `delete`, that asks for confirmation whatever `approval.style` is."""
    return (StatelessElicitation if context.is_stateless else HandshakeElicitation)(context, get_approval_procedure)
