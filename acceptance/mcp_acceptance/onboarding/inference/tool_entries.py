"""Infers the `[tools]` entry of a tool that is no step."""

from collections.abc import Iterator

from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.record_types import ENTRY_PREFIX
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.arguments import find_string_argument, get_required_ids
from mcp_acceptance.onboarding.inference.definitions import Field, Tool
from mcp_acceptance.onboarding.inference.record_types import RecordType
from mcp_acceptance.onboarding.inference.vocabulary import Verb, split_words
from mcp_acceptance.profile.values import format_blank

_DESTRUCTIVE = {"exclude": format_blank("why the tools that look destructive or sensitive are not tested")}
_UNKNOWN = {"exclude": format_blank("why the tools with no drafted call are not tested")}


def infer_tool_entry(tool: Tool, record_types: list[RecordType]) -> tuple[Json, str]:
    """Return the entry and, for an exclusion, why no call was drafted. An exclusion's reason is always a blank."""
    entry, note = _classify_tool(tool, record_types)
    arguments = tool.wrap_arguments(entry.get("arguments", {}))
    return entry | ({"arguments": arguments} if arguments else {}), note


def _classify_tool(tool: Tool, record_types: list[RecordType]) -> tuple[Json, str]:
    target = find_string_argument(tool, vocabulary.DESTINATIONS)
    is_export = {"export", "download"}.intersection(tool.words) and not target
    is_read = tool.is_read_only or is_export
    if tool.is_destructive or (not is_read and not vocabulary.ADMINISTRATIVE.isdisjoint(tool.nouns)):
        return _DESTRUCTIVE, "It may change more than one record."
    if vocabulary.CREDENTIALS.intersection(tool.nouns):
        return _DESTRUCTIVE, "It may return credentials."
    if not is_read and (tool.verb in (Verb.RISK, Verb.REQUEST, Verb.APPROVE) or (target and target.required)):
        return _DESTRUCTIVE, "It may have an effect outside the test records."
    # A child's tool may take its parent's id too.
    matches = [(found, bindings) for found in reversed(record_types) if (bindings := found.bind_id(tool))]
    record_type, bindings = next(iter(matches), (None, {}))
    bound = bindings | (record_type.bind_parent(tool) if record_type else {})
    required = [*get_required_ids(tool), *(() if record_type else _find_unknown_selectors(tool, record_types))]
    unknown = [argument.name for argument in required if argument not in bound]
    ids_from = {name: source for name in unknown if record_type and (source := _find_id_source(record_type, name))}
    unknown = [name for name in unknown if name not in ids_from]
    if unknown and (record_type or not is_read or not record_types or unknown != ["id"]):
        return _UNKNOWN, f"No record type supplies {', '.join(unknown)}."
    if not is_read and not (record_type and record_type.marker):
        return _UNKNOWN, "It may write, and takes no id of a record that the run creates."
    is_removable = record_type and record_type.find_search_tool() and record_type.find_tool_by_id(Verb.DELETE)
    if not is_read and vocabulary.COPIES.intersection(tool.words) and not is_removable:
        return _UNKNOWN, "It may create records that the run cannot remove."
    entry: Json = {"access": "read" if is_read else "write"} | ({"ids_from": ids_from} if ids_from else {})
    arguments = {
        argument.name: value for argument, value in bound.items() if argument in tool.input.members and argument
    }
    if record_type and len(record_types) > 1:
        entry["record"] = record_type.name
    # The suite finds an argument for {id} itself, with the right JSON type.
    return entry | ({"arguments": arguments} if "{marker}" in arguments.values() else {}), ""


def _find_unknown_selectors(tool: Tool, record_types: list[RecordType]) -> Iterator[Field]:
    """Yield each required argument that names a scope, such as a site, or a type, and that no step has a value for."""
    known = {argument.name for record_type in record_types for argument in record_type.primary.arguments}
    for argument in tool.input.members:
        is_scope = argument.words[-1] in vocabulary.IDS and not vocabulary.SCOPES.isdisjoint(argument.words)
        is_unknown = (is_scope and argument.name not in known) or not vocabulary.TYPES.isdisjoint(argument.words)
        if is_unknown and argument.required and not argument.choices and argument.schema.get("default") is None:
            yield argument


def _find_id_source(record_type: RecordType, name: str) -> str | None:
    """Return the key of the read that lists a record's objects of that name, as `list_revisions` does `revision_id`."""
    nouns = set(split_words(name)[:-1]) - {record_type.primary.subject}
    for tool in record_type.index.get_by_verb(Verb.LIST, Verb.GET, Verb.SEARCH):
        bindings = record_type.bind_id(tool)
        takes_only_record = "{id}" in bindings.values() and bindings.keys() >= set(get_required_ids(tool))
        is_entry = not tool.selector and tool.subject != record_type.primary.subject and name.isidentifier()
        if nouns and nouns <= set(tool.nouns) and takes_only_record and is_entry:
            return ENTRY_PREFIX + tool.name
    return None
