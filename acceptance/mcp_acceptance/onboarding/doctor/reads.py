"""Candidate calls for `get` and `search`. Each uses a tool that the profile names as a read, and no other."""

from collections.abc import Iterator
from typing import Any

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.onboarding.doctor.steps import get_step_path
from mcp_acceptance.onboarding.inference.definitions import parse_schema
from mcp_acceptance.onboarding.inference.vocabulary import IDS, QUERIES, SCOPES, split_words
from mcp_acceptance.profile.placeholders import BUILT_IN, fill_template, find_placeholders
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.profile.tool_mapping import find_dispatcher

_MAX_CANDIDATES = 40
_SELECTOR_WORDS = frozenset(split_words("action operation method command op mode verb function tool"))
_PREFERRED_VERBS = {"get": split_words("get read fetch retrieve"), "search": split_words("search find list scan query")}


def get_read_candidates(diagnostics: Diagnostics, owner: IdentityClient, name: str) -> list[Step]:
    """`name` is "get" or "search". The step's own tool comes first, with other arguments."""
    profile = owner.context.profile
    step = getattr(profile.steps, name)
    if step is False or profile.upstream or (step and (not step.tool or step.identity)):
        return []
    entries = [
        (tool, entry.arguments)
        for tool, entry in profile.tool_entries.values()
        if entry.access == "read"
        and not (entry.after or entry.ids_from)
        and entry.record in (None, False, profile.record_type)
    ]
    entries.sort(key=lambda call: (set(split_words(call[0])).isdisjoint(_PREFERRED_VERBS[name]), len(call[0])))
    candidates = (
        Step(tool=tool, arguments=arguments)
        for tool, given in ([(step.tool, step.arguments)] if step else []) + entries
        for arguments in iter_argument_variants(owner, tool, given, name)
        if diagnostics.can_propose([tool, arguments])
    )
    return list(candidates)[:_MAX_CANDIDATES]


def iter_argument_variants(owner: IdentityClient, tool: str, given: Json, name: str) -> Iterator[Json]:
    """Add the scope arguments of `create` to `given`, and the id ("get"), the marker ("search") or either."""
    definition, create = owner.get_tool_definition(tool), owner.context.profile.steps.create
    if not definition or ((dispatcher := find_dispatcher(definition)) and dispatcher.argument not in given):
        return
    # An argument that may select the operation is never set, since another value could make the call a write.
    members = parse_schema(definition.get("inputSchema")).members
    fields = [field for field in members if _SELECTOR_WORDS.isdisjoint(field.words)]
    scope: Json = {variable: f"{{{variable}}}" for variable in owner.vars}
    scope |= {key: value for key, value in (create.arguments if create else {}).items() if _is_scope_value(value)}
    is_scope = {field.name: field.required or not SCOPES.isdisjoint(field.words) for field in fields}
    base = {key: value for key, value in scope.items() if is_scope.get(key)} | given
    has_id = "id" in find_placeholders(base)
    variants = [base] if name == "entry" or has_id == (name == "get") else []
    for field in (field for field in fields if not (field.choices or field.members or field.name in scope)):
        values = []
        is_id_like = IDS.intersection(field.words[-1:]) or (name == "entry" and field.required)
        if name != "search" and is_id_like and field.name not in given:
            values.append("{id}")
        if name != "get" and not has_id and field.type == "string" and QUERIES.intersection(field.words):
            values += ["{marker}", "*{marker}*"]
        variants[:0] = [base | {field.name: [value] if field.is_array else value} for value in values]
    for arguments in variants:
        has_parent = owner.context.profile.parent_type or "parent_id" not in find_placeholders(arguments)
        if has_parent and all(field.name in arguments for field in members if field.required):
            yield arguments


def send_candidate(owner: IdentityClient, candidate: Step, record: Record) -> StepResponse:
    response = owner.call_tool(str(candidate.tool), fill_template(candidate.arguments, record.values))
    return StepResponse(response.exchange, record.values, tool=candidate.tool)


def propose_step(diagnostics: Diagnostics, owner: IdentityClient, name: str, candidate: Step) -> None:
    """Change only the keys in which `candidate` differs from the profile's step."""
    step, path = getattr(owner.context.profile.steps, name), get_step_path(owner, name)
    if not step:
        diagnostics.propose(path, candidate)
        return
    if step.tool != candidate.tool:
        diagnostics.propose((*path, "tool"), candidate.tool)
    if step.arguments != candidate.arguments:
        diagnostics.propose((*path, "arguments"), candidate.arguments)


def _is_scope_value(value: Any) -> bool:
    return isinstance(value, str | int) and find_placeholders(value).isdisjoint(BUILT_IN - {"parent_id"})
