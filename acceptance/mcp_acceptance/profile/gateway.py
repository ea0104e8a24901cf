"""The effects of `[upstream]` on a profile: the steps that it adds and the checks that it excludes."""

from collections.abc import Iterator

from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.origins import get_origin, is_private_channel
from mcp_acceptance.profile.consistency import Violation, format_suggestion
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.profile.upstream import Upstream
from mcp_acceptance.profile.values import Arguments

_PLATFORM_STEPS = (
    "risky",
    "other_risky",
    "request_approval",
    "request_other_approval",
    "grant_approval",
    "revoke",
    "revoke_second",
    "other_service",
    "refresh",
    "read_audit",
)
_APPROVAL = 9
_RECORD_STEPS = ("get", "get_resource", "search", "update", "delete")
_OWNERSHIP_REASON = "Behind a gateway, record ownership is enforced by the backend, which here is the suite's mock."
_STORAGE_REASON = "Behind a gateway, the backend stores the text; see injection.gateway-filter."
_EXCLUSION_REASONS = {
    **{f"steps.{name}": _OWNERSHIP_REASON for name in _RECORD_STEPS},
    "isolation.send": _OWNERSHIP_REASON,
    "isolation.risky": _OWNERSHIP_REASON,
    "isolation.colleague": _OWNERSHIP_REASON,
    "injection.stays-data": _STORAGE_REASON,
    "injection.fencing": _STORAGE_REASON,
    "schema.bad-arguments": "Behind a gateway the backend may do the validation; see schema.gateway-arguments.",
    "schema.change": "Behind a gateway the change is made at the backend; see schema.gateway-change.",
}
_ENABLING_KEYS = {
    "steps.risky": ["approval.style"],
    "steps.send": ["injection.allowed_destination", "injection.forbidden_destination"],
    "steps.count_sent": [],
    "steps.get": [],
}


def add_backend_steps(profile: Profile) -> list[Violation]:
    """Add the steps that call the backend and count its requests, or return the violations that prevent it."""
    upstream = profile.upstream
    if not upstream:
        return []
    if violations := list(_validate_upstream(profile, upstream)):
        return violations
    backend_steps = _build_steps(upstream)
    if not profile.approval_style and _APPROVAL not in profile.not_offered:
        # With no approval.style, the platform may not be configured to require approval for this tool.
        del backend_steps["risky"]
    if not profile.injection.allowed_destination:
        # A step that cannot be sent would leave every check of invalid credentials untested.
        del backend_steps["send"], backend_steps["count_sent"]
    for name, step in backend_steps.items():
        if getattr(profile.steps, name) is None:
            setattr(profile.steps, name, step)
    for name in _RECORD_STEPS:
        setattr(profile.steps, name, False)
    if profile.steps.risky and "cents" in profile.steps.risky.arguments:
        profile.approval.changed = profile.approval.changed or {"cents": 90000}
    for name, identity in profile.identities.items():
        if name in upstream.tool_prefixes:
            prefixed_names = {upstream.get_tool_name(tool): upstream.get_tool_name(tool, name) for tool in Tool}
            identity.tools = prefixed_names | identity.tools
    return []


def get_exclusion_reason(profile: Profile, name: str) -> str | None:
    """Why the check or profile key `name` would test the mock backend instead of the platform, if it would."""
    if not profile.upstream:
        return None
    if name == "idempotency" and not profile.has_key_contract:
        return "Behind a gateway the backend enforces idempotency keys. Add [idempotency] if the platform does."
    return _EXCLUSION_REASONS.get(name)


def get_gateway_requirements(profile: Profile, needs: list[str]) -> list[str]:
    """Replace each step that `[upstream]` can add with the profile keys that enable it."""
    if not profile.upstream:
        return needs
    return [enabling_key for key in needs for enabling_key in _ENABLING_KEYS.get(key, [key])]


def _build_steps(upstream: Upstream) -> dict[str, Step]:
    def build_call_step(tool: Tool, arguments: Arguments, **fields: str) -> Step:
        return Step.model_validate({"tool": upstream.get_tool_name(tool), "arguments": arguments, **fields})

    def build_count_step(query: str) -> Step:
        url = f"{upstream.get_control_url('arrivals')}?marker={{marker}}&{query}"
        return Step.model_validate({"http": f"GET {url}", "headers": upstream.control_headers, "items": "arrivals"})

    return {
        "read": build_call_step(Tool.STATUS, {}),
        "create": build_call_step(
            Tool.WRITE,
            {"marker": "{marker}", "text": "{text}", "password": "{secret}"},
            # A platform may drop the structured content, and fence the text.
            id="match(to_string(@), 'receipt-[0-9a-f]{16}')",
        ),
        "count": build_count_step(f"tool={Tool.WRITE}"),
        "send": build_call_step(Tool.SEND, {"marker": "{marker}", "destination": "{destination}"}),
        "count_sent": build_count_step(f"tool={Tool.SEND}"),
        "risky": build_call_step(Tool.REFUND, {"marker": "{marker}", "cents": 500, "approval": "{approval}"}),
        "count_risky": build_count_step(f"tool={Tool.REFUND}&tool={Tool.WRITE_OFF}"),
    }


def _validate_upstream(profile: Profile, upstream: Upstream) -> Iterator[Violation]:
    if not is_private_channel(upstream.url):
        yield "upstream.url", "would send the control key over plain HTTP; use loopback or an https:// URL"
    if get_origin(upstream.url) == get_origin(profile.endpoint):
        yield "upstream.url", "is on the target's origin; url is the platform, and upstream.url the backend behind it"
    if upstream.control_key == upstream.credential:
        yield "upstream.credential", "is the control key, which the platform must never hold"
    other_identities = profile.identities.keys() - {"owner"}
    for name in upstream.tool_prefixes.keys() - other_identities:
        suggestion = format_suggestion(name, other_identities)
        yield f"upstream.tool_prefixes.{name}", f"is not an identity other than the owner{suggestion}"
    for name in profile.steps.get_defined().keys() - set(_PLATFORM_STEPS):
        message = "cannot be combined with [upstream], which supplies the steps; give it a profile of its own"
        yield f"steps.{name}", message
    for name in ("read_only", "public"):
        if getattr(profile, name):
            yield name, "cannot be combined with [upstream], whose backend takes writes and holds no public records"
