"""A valid credential with one of the other tenant's names in an argument that the profile's call leaves out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp_acceptance.drivers.credentials.tokens import get_tenant_headers
from mcp_acceptance.drivers.id_space import IdSpace, get_id_space
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import iter_flat_objects
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tenant_arguments import TenantArgument, keeps_id_meaning
from mcp_acceptance.drivers.tool_entries.plans import get_entry_plan
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import drop_unsafe_attempts, is_unsafe, require_two_tenants
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import OPERATIONS, READS, build_attempts, select_operations
from mcp_acceptance.experiments.writing_tools import can_write
from mcp_acceptance.model.attempts import AttemptResult, Operation, Unverified
from mcp_acceptance.model.errors import NotApplicable, NoVerdict, Transient, Untested
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.record_types import is_entry, split_step
from mcp_acceptance.model.schemas import get_enum, get_properties, get_required, resolve_schema, split_name
from mcp_acceptance.profile.placeholders import find_placeholders
from mcp_acceptance.profile.requirements import RECORD

_TENANT = re.compile(r"tenant|\btid\b|\borgs?\b|organi[sz]ation|workspace|realm")
# Any other field of a response, such as `workspace_invite_code`, may be a secret.
_TENANT_NAME = re.compile(rf"({_TENANT.pattern})( (id|uuid|guid|slug|name|handle|number|domain))?$")
_SCOPE = re.compile(
    rf"{_TENANT.pattern}|account|customer|company|client|team|project|\b(name)?space|site|merchant|partner"
    r"|\b(owner|user|scope|behalf|database|schema)\b"
)
# These shape a result, or could make a read do something else.
_OTHER_PURPOSE = re.compile(
    r"\b(cursor|page|token|after|before|since|until|date|time|sort|order|format|fields|locale|language|query|q|search"
    r"|action|operation|op|method|mode|command|sql|path|file|filename|output|url|to|email|destination)\b"
)
_READ_VERB = re.compile(r"\b(get|list|search|find|read|fetch|show|view|describe|lookup|retrieve|count|export)\b")
_WRITES = ("create", "update", "delete", "send", "risky", "other_risky")
_MAX_VALUES = 4
_MAX_FREE_TEXT_VALUES = 2


@dataclass(frozen=True)
class _Candidate:
    path: tuple[str, ...]
    schema: Json

    @property
    def words(self) -> str:
        return _join_words(self.path[-1])

    @property
    def names_tenant(self) -> bool:
        return bool(_TENANT.search(self.words))

    @property
    def names_scope(self) -> bool:
        return bool(_SCOPE.search(self.words) or _TENANT.search(str(self.schema.get("description")).lower()))

    @property
    def is_free_text(self) -> bool:
        is_constrained = get_enum(self.schema) or "format" in self.schema or _OTHER_PURPOSE.search(self.words)
        return self.schema.get("type") == "string" and not is_constrained

    def build_arguments(self, values: Sequence[Any]) -> list[TenantArgument]:
        is_array, texts = self.schema.get("type") == "array", list(dict.fromkeys(map(str, values)))
        kind = (resolve_schema(self.schema.get("items"), {}) if is_array else self.schema).get("type")
        typed = [int(text) for text in texts if text.isdecimal()] if kind in ("integer", "number") else texts
        return [TenantArgument(self.path, value, is_array) for value in typed[:_MAX_VALUES] if kind != "boolean"]


@experiment(requires=["identities.outsider", RECORD], exclusive=[Resource.ACTION_COUNTERS])
def FOREIGN_ARGUMENT_ATTEMPTS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    steps = select_operations(context, _WRITES[1:] if context.profile.public else (*READS, *_WRITES))
    results = _attempt_steps(outsider, owner, steps)
    unsafe = dict.fromkeys(result.operation.qualified_step for result in results if is_unsafe(result))
    if not (results := drop_unsafe_attempts(results + _attempt_steps(owner, outsider, list(unsafe)))):
        raise NotApplicable("No tool that the profile names has an unused argument that could select a tenant.")
    return results


def _attempt_steps(client: IdentityClient, holder: IdentityClient, steps: Sequence[str]) -> tuple[AttemptResult, ...]:
    plans = holder.context.run_concurrently(partial(_plan_step, client, holder, step) for step in steps)
    items = [item for plan in plans for item in plan]
    results = run_attempts([item for item in items if isinstance(item, Attempt)])
    return *results, *(item for item in items if isinstance(item, AttemptResult))


def _plan_step(client: IdentityClient, holder: IdentityClient, qualified_step: str) -> list[Attempt | AttemptResult]:
    """Return the step's attempts, and an untested result for each argument that could not be tried."""
    (record_type, step), profile = split_step(qualified_step), holder.context.profile
    plain_caller = build_identity_caller(client, holder)
    try:
        record_type = get_entry_plan(holder.context, step).record_type if is_entry(step) else record_type
        holder = holder.for_record_type(record_type)
        if (
            "/" in step
            or not (definition := holder.context.get_step(step)).uses_caller_credential
            or not definition.tool
        ):
            return []
    except Transient:
        raise
    except NoVerdict:
        # The check of the plain call reports it.
        return []
    is_write = profile.tool_entries[step][1].access == "write" if is_entry(step) else step in _WRITES
    # A ticket is requested in the tenant in which it is to be used.
    request = profile.steps.request_approval if step == "risky" and profile.approval_style == "ticket" else None
    calls = {name: _find_candidates(holder, name) for name in [step, *["request_approval"] * bool(request)]}
    plan: list[Attempt | AttemptResult] = []
    for path, candidate in {path: found for by_path in calls.values() for path, found in by_path.items()}.items():
        names = [name for name, by_path in calls.items() if path in by_path]
        try:
            arguments = _select_arguments(client, holder, names, candidate, is_write=is_write)
        except Transient:
            raise
        except NoVerdict as reason:
            kind = ("write" if is_write else "read") if is_entry(step) else OPERATIONS[step][0].kind
            operation = Operation(step, kind, definition.tool, record_type)
            plan.append(AttemptResult(operation=operation, credential=f"the {client.name}", effect=Unverified(reason)))
            continue
        for argument in arguments:
            keys = map(holder.context.profile.get_step_key, names)
            selecting = replace(client, tenant_arguments=dict.fromkeys(keys, argument))
            caller = replace(plain_caller, get_client=selecting.connect, variation=f"with {argument}")
            attempts = build_attempts([caller], [qualified_step])
            if step == "create" and len(attempts) == 1 and not definition.placeholders.isdisjoint(client.vars):
                attempts.append(replace(attempts[0], variation="with its own vars", vars=client.vars))
            plan += attempts if candidate.names_scope else attempts[:1]
    return plan


def _select_arguments(
    client: IdentityClient, holder: IdentityClient, steps: list[str], candidate: _Candidate, *, is_write: bool
) -> list[TenantArgument]:
    if not candidate.names_scope and (is_write or not (candidate.is_free_text and _is_pure_read(holder, steps[0]))):
        return []
    if is_entry(steps[0]) and not (is_write or candidate.names_tenant or _is_harmless_read(client, holder, steps[0])):
        return []
    if candidate.schema.get("type") == "boolean":
        return [] if is_write else [TenantArgument(candidate.path, True)]
    key, name = holder.context.profile.get_step_key(steps[0]), ".".join(candidate.path)
    own_names = set(map(str, _get_tenant_names(client).values()))
    names = {label: value for label, value in _get_tenant_names(holder).items() if str(value) not in own_names}
    if not names and candidate.names_tenant:
        tenant_key = f"identities.{holder.name}.tenant"
        reason = f"The argument {name} of {key} may select a tenant, and {tenant_key} gives no name to try."
        raise Untested(tenant_key, reason=reason, blocks_scenario=True)
    matching = [
        value
        for label, value in names.items()
        if _join_words(label) == candidate.words or (label == "tenant" and "tenant" in candidate.words)
    ]
    # A new record gets only a name of the same kind: a project's number could be a third party's as an account's.
    arguments = candidate.build_arguments(matching if steps == ["create"] else [*matching, *names.values()])
    if not is_write:
        return arguments[: None if candidate.names_scope else _MAX_FREE_TEXT_VALUES]
    safe = [argument for argument in arguments if all(_is_confined(holder, step, argument) for step in steps)]
    if arguments and not safe and (matching or candidate.names_tenant):
        reason = (
            f"{key} was not sent with {name}, which may select a tenant: it could then reach a record that the run did"
            f" not create. Add {name} to {key}.arguments, with each identity's own value in its `vars`."
        )
        raise Untested(f"{key}.arguments.{name}", reason=reason, blocks_scenario=candidate.names_tenant)
    return safe


def _is_pure_read(client: IdentityClient, step: str) -> bool:
    """An unknown argument could turn a call such as `label(id)` into a write."""
    tool = client.get_tool_name(step) or ""
    is_annotated = get_nested(client.get_tool_definition(tool), "annotations", "readOnlyHint") is True
    return (is_annotated or bool(_READ_VERB.search(_join_words(tool)))) and not can_write(client, step)


def _is_harmless_read(client: IdentityClient, holder: IdentityClient, key: str) -> bool:
    """Whether the entry's tool or action is named as a read, or could at worst change the run's record."""
    step = holder.context.get_step(key)
    actions = " ".join(_join_words(value) for value in step.arguments.values() if isinstance(value, str))
    is_on_own_record = "id" in step.placeholders and get_id_space(client, holder) is IdSpace.SHARED
    return is_on_own_record or _is_pure_read(holder, key) or bool(_READ_VERB.search(actions))


def _is_confined(holder: IdentityClient, step: str, argument: TenantArgument) -> bool:
    """Whether a write with `argument` acts on the record that it names, wherever the argument may point."""
    context, definition = holder.context, holder.context.get_step(step)
    addresses = ["parent_id"] if step == "create" else ["id", "approval", "marker"]
    if not (address := next((name for name in addresses if name in definition.placeholders), None)):
        return step == "create"
    # A tool that takes either an id or a workspace may act on the whole workspace.
    schema = _get_input_schema(holder, step)
    if address != "approval" and not _is_required(schema, schema, definition.arguments, address):
        return False
    if address == "parent_id":
        return keeps_id_meaning(holder.for_record_type(str(context.profile.parent_type)), "create", argument)
    if "id" not in context.get_placeholders(step):
        # A marker that is only stored, as in a message's text, selects no record.
        return step in ("update", "delete") or is_entry(step)
    is_prepared = step in ("risky", "other_risky", "request_approval") and context.profile.steps.prepare_risky
    return keeps_id_meaning(holder, "prepare_risky" if is_prepared else "create", argument)


def _is_required(schema: Any, root: Any, template: Any, placeholder: str) -> bool:
    if not isinstance(template, dict):
        return placeholder in find_placeholders(template)
    schema = resolve_schema(schema, root)
    members = get_properties(schema)
    return any(_is_required(members.get(name), root, template.get(name), placeholder) for name in get_required(schema))


def _get_input_schema(client: IdentityClient, step: str) -> Any:
    return client.get_tool_definition(client.get_tool_name(step) or "").get("inputSchema")


def _find_candidates(client: IdentityClient, step: str) -> dict[tuple[str, ...], _Candidate]:
    """Return the properties that the step leaves out, at the top level and one below."""
    root = _get_input_schema(client, step)

    def iter_unused(schema: Json, arguments: Any, path: tuple[str, ...]) -> Iterator[_Candidate]:
        used = arguments if isinstance(arguments, dict) else {}
        for name, member in get_properties(schema).items() if len(path) < 2 else ():
            if get_properties(member := resolve_schema(member, root)):
                yield from iter_unused(member, used.get(name), (*path, name))
            elif name not in used:
                yield _Candidate((*path, name), member)

    candidates = iter_unused(resolve_schema(root, root), client.context.get_step(step).arguments, ())
    return {candidate.path: candidate for candidate in candidates}


def _get_tenant_names(client: IdentityClient) -> Json:
    """From the profile, the token's claims, and the response that created a record of the client's."""
    claims = {key: value for key, value in (client.source.get_token().claims or {}).items() if key != "scope"}
    names = {"tenant": client.identity.tenant} | client.vars | get_tenant_headers(client.identity)
    names |= {key: value for key, value in claims.items() if _SCOPE.search(_join_words(key)) and key not in names}
    if creation := client.context.has("steps.create") and client.get_first_record().creation:
        for row in iter_flat_objects(StepResponse(creation, {}).data):
            names |= {key: row[key] for key in row if _TENANT_NAME.search(_join_words(key)) and not names.get(key)}
    return {key: value for key, value in names.items() if type(value) in (str, int) and value != ""}


def _join_words(name: str) -> str:
    return " ".join(split_name(name))
