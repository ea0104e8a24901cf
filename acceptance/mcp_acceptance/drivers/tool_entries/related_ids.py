"""Finds the ids that an entry's `ids_from` names: those of objects that belong to a record, such as its revisions."""

from collections.abc import Iterator
from typing import Any

from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.tool_entries.calls import get_entry_step
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.errors import Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.record_types import is_entry
from mcp_acceptance.model.schemas import split_name


def fetch_related_id(record: Record, key: str, name: str) -> Any:
    """Return the value of the argument `name` of the entry `key`, as its source lists it for `record`."""
    creator, context = record.creator, record.creator.context
    source, source_key = context.profile.tool_entries[key][1].ids_from[name], f"{key}.ids_from.{name}"
    step = get_entry_step(context, source) if is_entry(source) else context.get_step("get")
    if "id" not in step.placeholders:
        raise Untested(source_key, reason=f"{source} takes no record's id. Set {source_key} to a read that does.")
    for _ in context.poll_until_consistent():
        response = creator.run_step(source if is_entry(source) else "get", record)
        require_conclusive_response(response, f"{source}, which was to list a {name},")
        if response.outcome is Outcome.SERVED and (value := _select_id(response.data, name, source)) is not None:
            return value
    reason = f"{source} lists no {name} for a new record. Set {key}.after to a write that adds one."
    raise Untested(f"{key}.after", reason=reason)


def _select_id(data: Any, name: str, source: str) -> Any:
    """Take a field called `name`, or an `id` under its noun, as in `revisions[].id` or `list_revisions`' only list."""
    *nouns, suffix = words = split_name(name)
    cells = list(_iter_cells(data, ()))
    named = [value for path, value in cells if split_name(path[-1]) == words]
    ids = [(path[:-1], value) for path, value in cells if split_name(path[-1]) in ([suffix], ["id"])]
    under_noun = [value for path, value in ids if nouns and any(nouns[-1] in part.lower() for part in path[-2:])]
    in_rows = [(path, value) for path, value in ids if path[-1:] == ("[]",) and path.count("[]") == 1]
    # The list of another read may hold another kind of object, whose ids name bystanders.
    is_only_list = len(dict(in_rows)) == 1 and nouns and nouns[-1].removesuffix("y") in source.lower()
    in_only_list = [value for _, value in in_rows] if is_only_list else []
    return next(iter(named or under_noun or in_only_list), None)


def _iter_cells(data: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(data, dict):
        for name, member in data.items():
            yield from _iter_cells(member, (*path, name))
    elif isinstance(data, list):
        for item in data:
            yield from _iter_cells(item, (*path, "[]"))
    elif path and type(data) in (str, int) and data != "":
        yield path, data
