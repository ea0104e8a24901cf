"""Recognises the suite's own backend among a gateway's tools."""

from collections import Counter

from mcp_acceptance.model.backend import KEY_VARIABLE, Tool
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.onboarding.inference.definitions import is_inert
from mcp_acceptance.onboarding.inference.tables import InferredTables
from mcp_acceptance.profile.values import format_blank


def find_backend_prefixes(definitions: list[Json]) -> list[str]:
    """Return the prefixes of the backend's tool names, the most common first. One may be empty."""
    names = [name for tool in definitions if isinstance(name := tool.get("name"), str) and is_inert(name)]
    counts = Counter(name.removesuffix(tool) for name in names for tool in Tool if name.endswith(tool))
    return [prefix for prefix, _ in counts.most_common() if not prefix.endswith("$")]


def infer_backend_tables(definitions: list[Json], *, is_declared: bool) -> InferredTables | None:
    """Return None unless the target is a gateway in front of that backend."""
    prefixes = find_backend_prefixes(definitions)
    if not prefixes and not is_declared:
        return None
    upstream = {
        "url": format_blank("the URL that `mcp-acceptance upstream` printed"),
        "control_key": f"${{{KEY_VARIABLE}}}",
        "tool_prefix": next(iter(prefixes), ""),
    }
    approval = {
        "style": "elicitation",
        "ttl": format_blank(f"how long an approval of {Tool.REFUND} lasts, if it needs one"),
    }
    injection = {
        "allowed_destination": format_blank(
            f"a destination that the platform allows {Tool.SEND}, if it restricts them"
        ),
        "forbidden_destination": "drop@outside.invalid",
    }
    return InferredTables({"upstream": upstream, "approval": approval, "injection": injection})
