"""The profile keys that a check requires, and which of them are missing."""

from collections.abc import Iterable
from typing import Any

from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.profile.consistency import WRITING_STEPS
from mcp_acceptance.profile.gateway import get_exclusion_reason
from mcp_acceptance.profile.host import Host
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.steps import Step

RECORD = "a record"
"""A readable record: from steps.create, or an identity's fixed `record`."""
PROTECTED_CALL = "a protected call"
"""steps.read, or steps.get with a record."""
ANY_CALL = "a call"
"""steps.read or steps.create."""
ANY_LOG = "a log"
SEARCH = "a search"
"""steps.search; where the target has none, a list that steps.count reads."""
EXPIRING, REVOCABLE = "a token that expires", "a token to revoke"
"""Necessary conditions only: the experiment also inspects the token."""
OF_ANY_TYPE = " of any record type"
"""A suffix: the key is satisfied by [steps] or by a type in [records]."""
HOST_RENEWAL, HOST_USERS, HOST_LOG = "a host that renews its token", "a host with two users", "a host's log"
RECORD_READERS = ("get", "get_resource", "search")
COUNTED_WRITES = ("steps.create", "steps.count")
KEY_CONTRACT = (*COUNTED_WRITES, "idempotency" + OF_ANY_TYPE)
RISKY = ("steps.risky", "steps.count_risky", "steps.prepare_risky")
APPROVAL = (*RISKY, "approval.style")
SENDING = ("steps.send", "steps.count_sent", "steps.create", "injection.allowed_destination")

_HOST_APPROVAL = (
    'approval.style = "host": the server runs steps.risky for any authorized caller, so its approval is not judged.'
    " Judge it in a run against the host that asks the user."
)
_AUDIT_FIELD_BY_KEY = {
    "identities.owner.tenant": "tenant",
    "identities.owner.actor": "actor",
    "audit.denied": "outcome",
}
"""The key is not required if its audit field is declared `false`."""
_ATTEMPTED_STEPS = ("read", "get", "get_resource", "search", "update", "delete", "send", "risky", "other_risky")


def require_keys(profile: Profile, keys: Iterable[str]) -> None:
    """Raise `NotApplicable` if the target has no such operation, else `Untested` with every key that is missing."""
    missing = [missing_key for key in keys for missing_key in _find_missing_keys(profile, key)]
    if missing:
        raise Untested(*(_qualify_key(profile, key) for key in missing))


def is_satisfied(profile: Profile, *keys: str) -> bool:
    try:
        require_keys(profile, keys)
    except Untested, NotApplicable:
        return False
    return True


def get_declarations(profile: Profile) -> dict[int, str]:
    """Return, by scenario number, what the profile declares in place of a core check."""
    declarations = {}
    if profile.single_audience:
        declarations[1] = "single_audience = true: the product is said to issue no credential for another service."
    if (second := profile.second_credential) and second.short_lived is False:
        declarations[2] = f"second_credential.short_lived = false: the {second.name} never expires."
    if profile.approval_style == "host":
        declarations[9] = _HOST_APPROVAL
    return declarations


def get_search_steps(profile: Profile) -> list[str]:
    steps = profile.steps.get_defined()
    return [name for name in ("search", "count") if name in steps and steps[name].uses_caller_credential]


def _qualify_key(profile: Profile, key: str) -> str:
    return profile.get_step_key(key.removeprefix("steps.")) if key.startswith("steps.") else key


def _get_host_conditions(host: Host) -> dict[str, tuple[bool, str]]:
    """Map each requirement to whether it is satisfied, and to the key that would satisfy it."""
    return {
        HOST_RENEWAL: (host.credential != "static", "host.credential"),
        HOST_USERS: (not host.has_fixed_user, "host.http containing {client_secret}"),
        HOST_LOG: (bool(host.command or host.logs), "host.logs"),
        "host.approval": (host.approval, "host.approval"),
    }


def _find_missing_keys(profile: Profile, key: str) -> list[str]:
    if key.endswith(OF_ANY_TYPE):
        key = key.removesuffix(OF_ANY_TYPE)
        if any(is_satisfied(profile.for_record_type(name), key) for name in profile.records):
            return []
    if reason := get_exclusion_reason(profile, key):
        raise NotApplicable(reason)
    if profile.host and (conditions := _get_host_conditions(profile.host).get(key)):
        return [] if conditions[0] else [conditions[1]]
    steps, name = profile.steps, key.removeprefix("steps.")
    if key == RECORD:
        record_key = "identities.owner.record" if profile.read_only else "steps.create"
        return [] if steps.create or profile.owner.record else [record_key]
    if key == PROTECTED_CALL:
        return [] if is_satisfied(profile, "steps.get", RECORD) else _find_missing_keys(profile, "steps.read")
    if key == SEARCH:
        has_other_list = steps.search is False and get_search_steps(profile)
        return [] if has_other_list else _find_missing_keys(profile, "steps.search")
    tokens, can_owner_issue = profile.tokens, profile.owner.kind not in (None, "token")
    if key == EXPIRING:
        has_token = tokens.short_lived or tokens.signed or tokens.expired or profile.carry_over_token
        return [] if can_owner_issue or has_token else ["tokens.short_lived"]
    if key == REVOCABLE:
        missing_keys = [] if can_owner_issue or tokens.revocable else ["tokens.revocable"]
        return missing_keys if steps.revoke or profile.oauth else [*missing_keys, "steps.revoke"]
    if key == "identities.owner" or (key == "tokens.wrong_audience" and profile.single_audience):
        return []
    if key.startswith("steps.") and name in WRITING_STEPS and profile.read_only:
        raise NotApplicable("The profile has read_only = true.")
    if key == "steps.count":
        return [] if steps.count or steps.search else ["steps.search" if steps.search is None else key]
    if key == "steps.prepare_risky":
        return [] if steps.prepare_risky or steps.create else ["steps.create"]
    if key == "idempotency":
        return [] if profile.has_key_contract else ["idempotency.argument"]
    if key == "approval.style":
        if profile.approval_style == "host":
            raise NotApplicable(_HOST_APPROVAL)
        if profile.approval_style == "ticket":
            ticket_keys = ("steps.request_approval", "steps.grant_approval")
            return [missing for ticket_key in ticket_keys for missing in _find_missing_keys(profile, ticket_key)]
        return [] if profile.approval_style else [key]
    if key == ANY_LOG:
        return [] if profile.audit.other_logs else _find_missing_keys(profile, "audit.files")
    if key == ANY_CALL:
        return [] if is_satisfied(profile, "steps.create") else _find_missing_keys(profile, "steps.read")
    if (field := _AUDIT_FIELD_BY_KEY.get(key)) and getattr(profile.audit.fields, field) is False:
        return []
    if key == "audit.files":
        return [] if profile.audit.files or steps.read_audit else [key]
    value: Any = profile
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else getattr(value, part, None)
    if value is False and key.startswith("steps."):
        setting = f"{_qualify_key(profile, key)} = false"
        raise NotApplicable(f"The profile declares that the target has no such operation ({setting}).")
    if isinstance(value, Step) and name in (*_ATTEMPTED_STEPS, "create") and not value.uses_caller_credential:
        return [f"{key}.tool"]
    return [key] if value is None or value == [] else []
