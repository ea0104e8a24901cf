"""Validates the constraints between profile keys, before any request."""

from collections.abc import Iterable, Iterator
lazy import difflib

from mcp_acceptance.model.origins import is_private_channel
from mcp_acceptance.profile.credentials import ROLES
from mcp_acceptance.profile.host import HOST_PLACEHOLDERS
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.placeholders import BUILT_IN, PLACEHOLDER, find_placeholders
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.profile.tools import is_pattern

Violation = tuple[str, str]
"""A profile key, and a message that continues from the key."""

WRITING_STEPS = ("create", "update", "delete", "send", "risky", "other_risky", "prepare_risky")
_HOST_PROFILE_KEYS = {"name", "host", "revisions", "not_offered", "seed", "policy", "network", "sizing", "waivers"}


def format_suggestion(unknown: str, known: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(unknown.lower(), list(known), n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""


def find_violations(profile: Profile) -> Iterator[Violation]:
    yield from _validate_identities(profile)
    yield from _validate_credentials(profile)
    yield from find_step_violations(profile)
    yield from _validate_tool_entries(profile)
    yield from _validate_tables(profile)


def find_step_violations(profile: Profile) -> Iterator[Violation]:
    for name, step in profile.steps.get_defined().items():
        yield from _validate_step(profile, name, step)


def find_host_violations(profile: Profile) -> Iterator[Violation]:
    assert profile.host
    for key in sorted(profile.model_fields_set - _HOST_PROFILE_KEYS):
        yield key, "describes a server, and cannot be combined with [host]"
    for unknown in profile.host.task_fields - HOST_PLACEHOLDERS:
        suggestion = format_suggestion(unknown, HOST_PLACEHOLDERS)
        yield "host.http", f"uses {{{unknown}}}, which is not a placeholder{suggestion}"
    if profile.host.headers and not is_private_channel(profile.endpoint):
        yield "host.http", "would carry host.headers over plain HTTP; use an https:// URL"
    if 0 in profile.not_offered:
        yield "not_offered", "cannot hold 0, the contract"


def _validate_identities(profile: Profile) -> Iterator[Violation]:
    references = {f"{key}.as": step.identity for key, step in profile.all_steps.items()}
    references["rate_limit.as"] = profile.rate_limit.identity if profile.rate_limit else None
    for key, name in references.items():
        if name and name != "owner" and name not in profile.identities:
            yield key, f"names {name}, which is not under [identities]{format_suggestion(name, profile.identities)}"
    for name, identity in profile.identities.items():
        if name not in ROLES and name not in references.values():
            yield f"identities.{name}", f"is not a role, and no `as` names it{format_suggestion(name, ROLES)}"
        for shadowed in BUILT_IN & identity.vars.keys():
            yield f"identities.{name}.vars.{shadowed}", "has the name of a built-in placeholder"


def _validate_credentials(profile: Profile) -> Iterator[Violation]:
    credentials = {f"identities.{name}": identity for name, identity in profile.identities.items()}
    if (second := profile.second_credential) and not (second.kind or second.headers):
        yield "second_credential", "needs one of token, headers, command, client_id, login and sign"
    if profile.single_audience and profile.tokens.wrong_audience:
        yield "single_audience", "contradicts tokens.wrong_audience; remove one of them"
    for key, credential in (credentials | profile.special_tokens).items():
        if credential.kind in ("client_id", "login") and not profile.oauth:
            yield key, "needs oauth.issuer, the only origin to which its secrets are sent"
        if credential.client_secret and not credential.client_id:
            yield key, "has a client_secret but no client_id"
        url = credential.url or profile.endpoint
        if (credential.kind or credential.headers) and not is_private_channel(url):
            yield key, "would be sent over plain HTTP; use an https:// URL"
    for name, url in profile.oauth or ():
        if url and not is_private_channel(url):
            yield f"oauth.{name}", "would send client secrets over plain HTTP; use an https:// URL"


def _validate_step(profile: Profile, name: str, step: Step) -> Iterator[Violation]:
    key = profile.get_step_key(name)
    # A variable of that name was valid before there were record types.
    has_variable = any("parent_id" in identity.vars for identity in profile.identities.values())
    if "parent_id" in step.placeholders and not (profile.parent_type or has_variable):
        yield key, "uses {parent_id}, which only a type in [records] with a `parent` has"
    if profile.read_only and name in WRITING_STEPS:
        yield key, "writes, but the profile says read_only = true"
    if name == "create" and "marker" not in step.placeholders:
        yield key, "must send {marker}, by which its effects are counted"
    if name in ("update", "delete") and not step.placeholders & {"id", "marker"}:
        yield key, "must name its record by {id} or {marker}, or it could change records that this run did not make"
    if name == "update" and "text" not in step.placeholders:
        yield key, "must send {text}, by which a change is recognised"
    if name == "send" and "destination" not in step.placeholders:
        yield key, "must send {destination}"
    if name in ("request_approval", "request_other_approval") and not step.id and not step.manual:
        yield key, "needs an id expression, for the approval's id"
    if step.next and "cursor" not in step.placeholders:
        yield key, "has a next expression but does not send {cursor}"
    if step.http and "{" in step.request_line[1].split("/")[2]:
        yield f"{key}.http", "has a placeholder in its host, which must be fixed"
    elif step.http and (step.identity or step.headers) and not is_private_channel(step.request_line[1]):
        yield f"{key}.http", "would carry a credential over plain HTTP; use an https:// URL"
    if name == "change_schema" and not profile.steps.restore_schema:
        yield key, "needs steps.restore_schema, since a change is always undone"
    yield from _validate_placeholders(profile, key, set(step.placeholders))


def _validate_tool_entries(profile: Profile) -> Iterator[Violation]:
    for key, (name, entry) in profile.tool_entries.items():
        placeholders = find_placeholders(entry.arguments)
        if entry.access and is_pattern(name):
            yield key, "is a pattern, which can only `exclude`; name each tool that may be called"
        if entry.access == "write" and profile.read_only:
            yield key, "writes, but the profile says read_only = true; exclude it instead"
        if entry.record and entry.record not in (types := profile.record_types):
            suggestion = format_suggestion(entry.record, types)
            yield f"{key}.record", f'names {entry.record}, which is not "default" or in [records]{suggestion}'
        if entry.record is False and placeholders & {"id", "parent_id"}:
            yield key, "has record = false, but its arguments name a record"
        for unavailable in placeholders & {"token", "destination", "secret"}:
            yield key, f"uses {{{unavailable}}}, which only a step can send"
        yield from _validate_placeholders(profile, key, placeholders - {"other_id", *entry.ids_from})
        yield from _validate_preparation(profile, key)


def _validate_preparation(profile: Profile, key: str) -> Iterator[Violation]:
    entries = {other_key: other for other_key, (_, other) in profile.tool_entries.items()}
    entry, writes = (
        entries[key],
        [name for name, other in entries.items() if other.access == "write" and not other.after],
    )
    reads = ["steps.get", *(name for name, other in entries.items() if other.access == "read" and not other.ids_from)]
    if (entry.after or entry.ids_from) and entry.record is False:
        yield key, "has record = false, but `after` and `ids_from` need a record"
    if entry.after and entry.after not in writes:
        suggestion = format_suggestion(entry.after, writes)
        yield f"{key}.after", f"names {entry.after}, which is not a write entry without `after`{suggestion}"
    for name, source in entry.ids_from.items():
        if name in BUILT_IN | {"parent_id", "other_id"} or not PLACEHOLDER.fullmatch(f"{{{name}}}"):
            yield f"{key}.ids_from.{name}", "cannot be a placeholder; choose another name, and send it in `arguments`"
        if source not in reads:
            problem = f"names {source}, which is neither steps.get nor a read entry without `ids_from`"
            yield f"{key}.ids_from.{name}", problem + format_suggestion(source, reads)


def _validate_placeholders(profile: Profile, key: str, placeholders: set[str]) -> Iterator[Violation]:
    known = BUILT_IN.union(["parent_id"], *(identity.vars for identity in profile.identities.values()))
    # A credential's command may print further variables.
    if not any(source.command for source in (*profile.identities.values(), *profile.special_tokens.values())):
        for unknown in placeholders - known:
            if difflib.get_close_matches(unknown.lower(), known, cutoff=0.8):
                yield key, f"uses {{{unknown}}}, which is not a placeholder{format_suggestion(unknown, known)}"


def _validate_tables(profile: Profile) -> Iterator[Violation]:
    if contract := profile.idempotency:
        carriers = [name for name in ("argument", "header", "meta", "natural") if getattr(contract, name)]
        is_in_step = bool(profile.steps.create and "key" in profile.steps.create.placeholders)
        if len(carriers) > 1:
            yield "idempotency", f"gives both {carriers[0]} and {carriers[1]}; set only one of them"
        if not carriers and not is_in_step:
            yield "idempotency", "needs one of argument, header, meta and natural, or {key} in steps.create"
    if profile.approval_style == "host" and (profile.steps.request_approval or profile.approval.answer):
        yield "approval.style", "is host, but steps.request_approval or approval.answer describes the server's approval"
    if profile.steps.revoke_second and not profile.second_credential:
        yield "steps.revoke_second", "needs second_credential"
    if 0 in profile.not_offered:
        yield "not_offered", "cannot hold 0, the contract"
    risky, changed, injection = profile.steps.risky, profile.approval.changed, profile.injection
    if risky and changed and all(risky.arguments.get(name) == value for name, value in changed.items()):
        yield "approval.changed", "is the same as the arguments of steps.risky"
    if injection.allowed_destination and injection.allowed_destination == injection.forbidden_destination:
        yield "injection.forbidden_destination", "is the same as injection.allowed_destination"
    if profile.network.key and not profile.network.certificate:
        yield "network.key", "needs network.certificate"
