"""Builds the call of a `[tools]` entry on one record type, and refuses a write that could reach other records."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_acceptance.drivers.id_space import get_sample_ids, has_random_ids
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.tool_entries.arguments import ArgumentBuilder, find_id_arguments
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.schemas import split_name
from mcp_acceptance.profile.consistency import format_suggestion
from mcp_acceptance.profile.placeholders import fill_template, find_placeholders
from mcp_acceptance.profile.requirements import RECORD
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.profile.tool_mapping import find_any_dispatcher
from mcp_acceptance.transport.concurrency import cached_method

RECORD_PLACEHOLDERS = frozenset({"id", "parent_id", "marker", "text"})
_GENERIC_ID_NAME = re.compile(r"((doc|document|record|row|item|entry|object|entity|resource|node)_)?[^_]*")


@cached_method
def get_entry_step(context: RevisionContext, key: str) -> Step:
    """From then on, `run_step(key)` makes the call. Raise `Untested`, with the profile key to set, if none is safe."""
    context.entry_steps[key] = step = _build_step(context, key, get_definition(context, key))
    return step


def get_shared_subject(client: IdentityClient, sent_parts: frozenset[str]) -> Record:
    context = client.context
    if client.identity.record or not context.has("steps.create"):
        return client.get_readable_record() if context.has(RECORD) else client.build_record()
    return _create_subject(context.get_client(client.name), sent_parts, context.run.cleanup_registry.cleanup_count)


@cached_method
def _create_subject(client: IdentityClient, _sent_parts: frozenset[str], _cleanup_count: int) -> Record:
    return client.create_record()


def get_definition(context: RevisionContext, key: str) -> Json:
    name, listing = context.profile.tool_entries[key][0], context.owner.get_listing("tools")
    name = context.owner.identity.tools.get(name, name)
    if definition := context.owner.get_tool_definition(name):
        return definition
    context.require_credential(listing.pages[-1])
    require_served(listing.pages[-1], "the owner can list tools")
    if any(other.owner.get_tool_definition(name) for other in context.run.contexts):
        raise NotApplicable(f"The tool {name} is not listed in {context.revision}.")
    suggestion = format_suggestion(name, (str(tool.get("name")) for tool in listing.items))
    raise Untested(key, reason=f"The owner is listed no tool {name}{suggestion or '.'}")


def _build_step(context: RevisionContext, key: str, definition: Json) -> Step:
    name, entry = context.profile.tool_entries[key]
    is_write, takes_id = entry.access == "write", entry.record is not False and context.has(RECORD)
    if is_write:
        context.require("steps.create")
    known = dict(_find_known_arguments(context))
    known = {argument: value for argument, value in known.items() if takes_id or not _names_record(value)}
    if dispatcher := find_any_dispatcher(definition):
        known[dispatcher.argument] = dispatcher.get_action(entry.arguments)
    known |= {argument: f"{{{argument}}}" for argument in entry.ids_from}
    sample_id = takes_id and get_shared_subject(context.owner, frozenset({"id"})).id
    builder = ArgumentBuilder(
        key, definition.get("inputSchema") or {}, is_write, known, takes_id, isinstance(sample_id, int)
    )
    step = Step.model_validate({"tool": name, "arguments": builder.build_arguments(entry.arguments), "ok": entry.ok})
    if "parent_id" in step.placeholders and not context.profile.parent_type and "parent_id" not in context.owner.vars:
        raise Untested(f"{key}.record", reason=f"It sends {{parent_id}}. Set {key}.record to a type with a parent.")
    if "id" in step.placeholders and (sample_id is None or not takes_id):
        raise Untested(context.profile.get_step_key("create") + ".id")
    if entry.after or entry.ids_from or "other_id" in step.placeholders - context.owner.vars.keys():
        context.require("steps.create")
    if is_write:
        _require_own_record(context, key, step, builder)
    return step


def _require_own_record(context: RevisionContext, key: str, step: Step, builder: ArgumentBuilder) -> None:
    """A write must name a record of the run, by an id that cannot be taken for that of another kind of object."""
    entry = context.profile.tool_entries[key][1]
    given = [*entry.arguments.values(), *(value for name, value in builder.known.items() if name in step.arguments)]
    if "id" not in step.placeholders and not _is_addressed_by_marker(context, given):
        reason = f"It is a write that names no record of this run. Put {{id}} in {key}.arguments, or exclude it."
        raise Untested(f"{key}.arguments", reason=reason)
    if "id" not in step.placeholders or (
        None not in get_sample_ids(context.owner, "create") and has_random_ids(context.owner)
    ):
        return
    for name in _find_changed_scopes(context, step, builder):
        reason = (
            f"Ids are not random, and {key}.arguments.{name} differs from the steps' value, so a record's id could name"
            " another object there. Describe those objects in [records], or exclude it."
        )
        raise Untested(f"{key}.arguments.{name}", reason=reason)
    if entry.record:
        return
    arguments = find_id_arguments(step.arguments)
    others = [context.for_record_type(name) for name in context.record_types if name != context.record_type]
    own_names = get_id_arguments(context).difference(*map(get_id_arguments, others))
    # `ticket_id` says whose id it is. A plain `id` does so only in a tool that is named after the same noun.
    is_specific = arguments <= own_names and not any(map(_GENERIC_ID_NAME.fullmatch, arguments))
    has_same_noun = split_name(str(step.tool))[1:] == split_name(str(context.get_step("create").tool))[1:] != []
    is_declared = "id" in find_placeholders(entry.arguments)
    if not (is_specific or (not others and (is_declared or (has_same_noun and arguments <= own_names)))):
        reason = (
            f"Ids are not random, so as {', '.join(sorted(arguments))} a record's id could name an object of another"
            f' type. Set {key}.record to the type whose id it takes ("default" for [steps]), or exclude it.'
        )
        raise Untested(f"{key}.record", reason=reason)


def _is_addressed_by_marker(context: RevisionContext, values: list[Any]) -> bool:
    """The marker names a record only if a step names one by it. Otherwise it is a value that the write stores."""
    steps = context.profile.steps.get_defined()
    by_marker = (steps[name] for name in ("get", "delete") if name in steps and "id" not in steps[name].placeholders)
    addresses = [value for other in by_marker for value in other.arguments.values()]
    return any(value in addresses and "marker" in find_placeholders(value) for value in values)


def _find_changed_scopes(context: RevisionContext, step: Step, builder: ArgumentBuilder) -> Iterator[str]:
    """Yield each argument that names another project, collection or parent than the proof of ownership does."""
    created, variables = context.get_step("create").arguments, context.owner.vars
    for name, value in step.arguments.items():
        scope = builder.known.get(name)
        is_scope = name in builder.known and (created.get(name) == scope or find_placeholders(scope) - {"id", "marker"})
        is_literal = is_scope and find_placeholders(value) <= variables.keys()
        if is_literal and (_names_record(scope) or fill_template(scope, variables) != fill_template(value, variables)):
            yield name


def _find_known_arguments(context: RevisionContext) -> Iterator[tuple[str, Any]]:
    """Yield how the steps name a record, its parent and its container. A later pair replaces an earlier one."""
    yield from ((name, f"{{{name}}}") for name in context.owner.vars)
    steps = context.profile.steps.get_defined()
    for name in (name for name in ("create", "search", "update", "delete", "get") if name in steps):
        for argument, value in steps[name].arguments.items():
            placeholders = find_placeholders(value)
            is_scope = placeholders and placeholders <= {"id", "parent_id", *context.owner.vars}
            is_address = name == "get" and not isinstance(value, bool) and placeholders <= {"marker"}
            if not isinstance(value, dict) and (is_scope or is_address):
                yield argument, value


def _names_record(template: Any) -> bool:
    return not find_placeholders(template).isdisjoint(RECORD_PLACEHOLDERS)


def get_id_arguments(context: RevisionContext) -> set[str]:
    return find_id_arguments(dict(_find_known_arguments(context)))
