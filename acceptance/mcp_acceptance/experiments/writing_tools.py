"""Whether a tool that the profile calls as a read may also write, and so must get no argument that it was not given."""

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.steps import READING_STEPS
from mcp_acceptance.model.json_values import get_nested


def can_write(client: IdentityClient, step: str) -> bool:
    """Whether another step, an entry or an annotation says so of the tool of `step`."""
    profile, tool = client.context.run.profile, client.context.get_step(step).tool
    writing_tools = {other.tool for key, other in profile.all_steps.items() if key.split(".")[-1] not in READING_STEPS}
    writing_tools |= {name for name, entry in profile.tool_entries.values() if entry.access != "read"}
    annotations = client.get_tool_definition(client.get_tool_name(step) or "").get("annotations")
    is_read_only, is_destructive = (get_nested(annotations, hint) for hint in ("readOnlyHint", "destructiveHint"))
    return tool in writing_tools or is_read_only is False or (is_destructive is True and not is_read_only)
