"""Infers a profile's steps, record types and declarations from a server's definitions."""

import re
from dataclasses import dataclass, field

from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.actions import find_risky_tools, infer_risky_tables, infer_send_tables
from mcp_acceptance.onboarding.inference.arguments import Bindings, StepBuilder, find_idempotency_key
from mcp_acceptance.onboarding.inference.definitions import Field, Tool, is_inert, parse_tools
from mcp_acceptance.onboarding.inference.record_types import (
    RecordType,
    ToolIndex,
    build_record_type,
    find_default_type,
    find_other_types,
)
from mcp_acceptance.onboarding.inference.records import build_record_steps
from mcp_acceptance.onboarding.inference.vocabulary import Verb, split_words

_URI_VARIABLE = re.compile(r"\{(\w+)\}")
_STEP_VERBS = {"get": Verb.GET, "update": Verb.UPDATE, "delete": Verb.DELETE, "send": Verb.SEND}


@dataclass
class InferredTables:
    tables: dict[str, Json] = field(default_factory=dict)
    """By profile key, such as `steps.create`."""
    vars: Json = field(default_factory=dict)
    absent_steps: list[str] = field(default_factory=list)
    not_offered: list[int] = field(default_factory=list)
    read_only: bool = False


def infer_tables(definitions: list[Json], templates: list[Json], document: Json) -> InferredTables:
    """`document` is the parsed profile so far. Its record types are kept."""
    index = ToolIndex(parse_tools(definitions))
    own_vars = get_nested(document, "identities", "owner", "vars")
    builder, inferred = StepBuilder(dict(own_vars or {}), can_add_vars=not own_vars), InferredTables()
    if read := _find_harmless_tool(index):
        texts = {"query", "q", "message", "text"}
        bindings: Bindings = {text: "acceptance" for text in read.arguments if text.required and texts & {*text.words}}
        inferred.tables["steps.read"] = builder.build_step(read, bindings)
    known = get_declared_types(index, document)
    if not get_nested(document, "steps", "create"):
        known = list(filter(None, [find_default_type(index)]))
    for default in (record_type for record_type in known[:1] if record_type.name == DEFAULT_TYPE):
        inferred.tables |= {f"steps.{name}": step for name, step in build_record_steps(default, builder).items()}
        inferred.tables |= _infer_resource_table(default, templates, builder)
        if not default.marker:
            break
        if (key := find_idempotency_key(default.primary)) and not default.primary.wrapper:
            inferred.tables["idempotency"] = {"argument": key.name}
        # Each of the remaining tables may be declined, so none may add to the `vars` that these steps need.
        builder.can_add_vars = False
        inferred.tables |= infer_send_tables(default, builder) | infer_risky_tables(default, builder)
        for other in find_other_types(index, known):
            steps = build_record_steps(other, builder)
            absent = [name for name in ("get", "update", "delete") if not other.get_tools(_STEP_VERBS[name])]
            table: Json = {"parent": other.parent.name} if other.parent else {}
            table["steps"] = steps | {name: False for name in absent if name not in steps}
            inferred.tables[f"records.{other.name}"] = table
    inferred.vars = {} if own_vars else builder.vars
    # A definition that could not be parsed may be the one that seems absent.
    if definitions and len({tool.name for tool in index.all_tools}) == len(definitions):
        _infer_absences(inferred, index)
        inferred.absent_steps += ["get_resource"] * (bool(known) and "steps.get_resource" not in inferred.tables)
    return inferred


def get_step_tables(document: Json) -> dict[str, Json]:
    """Return the `steps` table of each record type in the parsed profile `document`."""
    others = {name: table.get("steps", {}) for name, table in document.get("records", {}).items()}
    return {DEFAULT_TYPE: document.get("steps", {})} | others


def get_declared_types(index: ToolIndex, document: Json) -> list[RecordType]:
    record_types: dict[str, RecordType] = {}
    for name, steps in get_step_tables(document).items():
        if create := index.find_tool(steps.get("create") or {}):
            record_types[name] = build_record_type(index, create, name)
            record_types[name].parent = record_types.get(get_nested(document, "records", name, "parent"))
        elif get := index.find_tool(steps.get("get") or {}):
            record_types[name] = RecordType(index, get, None, name)
    return list(record_types.values())


def _find_harmless_tool(index: ToolIndex) -> Tool | None:
    def score_tool(tool: Tool) -> tuple[int, bool, bool]:
        is_hinted = get_nested(tool.definition, "annotations", "readOnlyHint") is True
        required_count = sum(argument.required for argument in tool.input.members)
        return -required_count, not vocabulary.SELF_DESCRIPTIONS.isdisjoint(tool.nouns), is_hinted

    reads = (tool for tool in index.all_tools if tool.is_read_only or tool.words in (("whoami",), ("ping",)))
    harmless = (tool for tool in reads if vocabulary.SENSITIVE.isdisjoint(tool.nouns) and not tool.is_destructive)
    usable = (tool for tool in harmless if not any(key.required and key.name == "key" for key in tool.arguments))
    return max(usable, key=score_tool, default=None)


def _infer_resource_table(record_type: RecordType, templates: list[Json], builder: StepBuilder) -> dict[str, Json]:
    for uri in (str(template.get("uriTemplate")) for template in templates):
        names, literal = _URI_VARIABLE.findall(uri), _URI_VARIABLE.sub("", uri)
        if names and is_inert(literal) and "$" not in literal and record_type.primary.subject in split_words(uri):
            is_keyed = record_type.marker and names[-1] == record_type.marker.name
            values = {name: builder.build_variable(Field(name, {}), "record") for name in names[:-1]}
            values[names[-1]] = "{marker}" if is_keyed else "{id}"
            return {"steps.get_resource": {"resource": _URI_VARIABLE.sub(lambda match: values[match[1]], uri)}}  # noqa: B023
    return {}


def _infer_absences(inferred: InferredTables, index: ToolIndex) -> None:
    """A step is absent only if no tool has its verb. One whose tool was not understood must stay untested."""
    tools = index.all_tools
    inferred.read_only = all(tool.is_read_only for tool in tools)
    if inferred.read_only:
        return
    verbs = {tool.verb for tool in tools}
    absent = (name for name, verb in _STEP_VERBS.items() if verb not in verbs)
    inferred.absent_steps = [name for name in absent if f"steps.{name}" not in inferred.tables]
    if not any(map(find_idempotency_key, index.get_by_verb(Verb.CREATE))):
        inferred.not_offered.append(8)
    # A listing does not show which tools ask for approval, so any that does more than edit a record might.
    only_edits = all(tool.is_read_only or tool.verb in (Verb.CREATE, Verb.UPDATE) for tool in tools)
    if only_edits and not find_risky_tools(index):
        inferred.not_offered.append(9)
