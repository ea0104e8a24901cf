"""Diagnoses whether the backend accepts the control key, and whether a call through the gateway reaches it."""

from mcp_acceptance.drivers.records import generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.onboarding.inference.backend import find_backend_prefixes
from mcp_acceptance.subjects.gateway import Backend, ControlClient


def diagnose_gateway(diagnostics: Diagnostics, context: RevisionContext) -> bool:
    return (
        diagnostics.diagnose("upstream.control_key", lambda: _probe_control_key(context))
        and diagnostics.diagnose("upstream.tool_prefix", lambda: _probe_prefix(diagnostics, context))
        and diagnostics.diagnose("upstream.url", lambda: _probe_route(context))
    )


def _probe_control_key(context: RevisionContext) -> str:
    ControlClient(context.run).get_arrivals(marker=generate_marker())
    return "The backend accepted it."


def _probe_prefix(diagnostics: Diagnostics, context: RevisionContext) -> str:
    upstream, tools = context.profile.upstream, context.owner.get_listing("tools").items
    assert upstream
    if not (prefixes := find_backend_prefixes(tools)):
        raise Inconclusive("The gateway lists none of the backend's tools. Register the backend, and grant its tools.")
    if upstream.tool_prefix not in prefixes:
        raise Inconclusive(f'The gateway lists the backend\'s tools under another prefix: "{prefixes[0]}".')
    # A gateway may rightly withhold the tools whose descriptions a run poisons.
    expected = [upstream.get_tool_name(tool) for tool in Tool if tool not in (Tool.POISONED, Tool.BENIGN)]
    if missing := [name for name in expected if not context.owner.get_tool_definition(name)]:
        diagnostics.add_note(f"tools/list lacks {', '.join(missing)}. Checks that call those will be inconclusive.")
    return "The gateway lists the backend's tools."


def _probe_route(context: RevisionContext) -> str:
    Backend(context)
    return "A call through the gateway reached the backend."
