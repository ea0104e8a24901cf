"""Finds out how a write takes its idempotency key."""

from typing import TYPE_CHECKING

from mcp_acceptance.model.json_values import get_nested
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.profile.safeguards import Idempotency
from mcp_acceptance.profile.steps import Step

if TYPE_CHECKING:
    from mcp_acceptance.drivers.revision_context import RevisionContext


def get_key_contract(context: RevisionContext) -> Idempotency | None:
    """Return None if the type's `create` takes no key. A contract with no carrier means `{key}` in the step."""
    if context.profile.has_key_contract:
        return context.profile.idempotency or Idempotency()
    if context.record_type == DEFAULT_TYPE or context.profile.records[context.record_type].idempotency is False:
        return None
    name = find_key_argument(context, "create")
    if not name or name in context.get_step("create").arguments:
        return None
    contract = context.for_record_type(DEFAULT_TYPE).profile.idempotency or Idempotency()
    return contract.model_copy(update={"argument": name})


def find_key_argument(context: RevisionContext, step: str) -> str | None:
    """Return the argument of `step` that is `{key}`, or that its tool defines as `steps.create` defines its key."""
    default = context.for_record_type(DEFAULT_TYPE)
    if own_name := _find_key_placeholder(context.get_step(step)):
        return own_name
    contract = default.profile.idempotency
    if not (name := (contract and contract.argument) or _find_key_placeholder(default.get_step("create"))):
        return None
    # The name alone, such as `request_id`, may mean something else in another tool.
    schema = _get_argument_schema(context, step, name)
    return name if schema and schema == _get_argument_schema(default, "create", name) else None


def _find_key_placeholder(step: Step) -> str | None:
    return next((name for name, value in step.arguments.items() if value == "{key}"), None)


def _get_argument_schema(context: RevisionContext, step: str, name: str) -> object:
    definition = context.owner.get_tool_definition(context.owner.get_tool_name(step) or "")
    return get_nested(definition, "inputSchema", "properties", name)
