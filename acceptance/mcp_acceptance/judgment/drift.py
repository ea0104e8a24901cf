"""Classifies each difference between two sets of definitions."""

import json
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Any

from mcp_acceptance.model.json_values import Json, get_objects
from mcp_acceptance.model.text import format_excerpt


class Drift(StrEnum):
    BREAKING = "breaking"
    WORDING = "read by a model"
    COMPATIBLE = "compatible"


type Change = tuple[Drift, str]

_WORDING = ("description", "title", "annotations", "examples")
_INCIDENTAL = ("$schema", "$id", "$comment", "deprecated")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")
_UNORDERED = ("required", "enum", "type", "anyOf", "oneOf", "allOf")


def index_by_name(definitions: Iterable[Json]) -> dict[str, Json]:
    return {str(definition.get("name")): definition for definition in definitions}


def find_changes(old: Json, new: Json) -> Iterator[Change]:
    if old.get("instructions") != new.get("instructions"):
        yield Drift.WORDING, "the server's instructions changed"
    for kind in ("tools", "prompts"):
        before, after = index_by_name(old[kind]), index_by_name(new[kind])
        for name in sorted(before.keys() | after.keys()):
            location = f"the {kind[:-1]} {format_excerpt(name)}"
            if name not in before or name not in after:
                yield _describe_presence(location, is_removed=name in before)
            else:
                for drift, description in _compare_definitions(before[name], after[name]):
                    yield drift, f"{location}: {description}"


def find_pin_changes(old: Json, new: Json) -> Iterator[Change]:
    for key in sorted(old.keys() | new.keys()):
        if key not in old:
            yield Drift.COMPATIBLE, f"the result of {key} is newly pinned"
        elif old[key] != new.get(key):
            state = "changed" if key in new else "is no longer read"
            yield Drift.WORDING, f"the pinned result of {format_excerpt(key)} {state}"


def find_changed_tools(old: dict[str, Json], new: dict[str, Json]) -> set[str]:
    """By name. The order of a set, such as `required`, is no change."""
    differing = (name for name in old.keys() & new.keys() if old[name] != new[name])
    return (old.keys() ^ new.keys()) | {name for name in differing if any(_compare_definitions(old[name], new[name]))}


def _compare_definitions(old: Json, new: Json) -> Iterator[Change]:
    for key in _find_differing_keys(old, new):
        if key in _WORDING:
            yield Drift.WORDING, f"its {key} changed"
        elif key == "arguments":
            before, after = _convert_to_schema(old.get(key)), _convert_to_schema(new.get(key))
            yield from _compare_schemas(before, after, key, is_input=True)
        elif key == "outputSchema" and (key not in old or key not in new):
            yield (Drift.BREAKING, f"its {key} is gone") if key in old else (Drift.COMPATIBLE, f"it has a new {key}")
        elif key in ("inputSchema", "outputSchema"):
            yield from _compare_schemas(old.get(key), new.get(key), key, is_input=key == "inputSchema")
        else:
            is_breaking = key == "execution" and "required" in str(new.get(key))
            yield Drift.BREAKING if is_breaking else Drift.COMPATIBLE, f"its {format_excerpt(key)} changed"


def _describe_presence(location: str, *, is_removed: bool) -> Change:
    return (Drift.BREAKING, f"{location} is gone") if is_removed else (Drift.COMPATIBLE, f"{location} is new")


def _compare_schemas(old: Any, new: Any, location: str, *, is_input: bool) -> Iterator[Change]:
    """An input may only widen, and an output only narrow."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        wide = new if is_input else old
        if old != new:
            yield Drift.COMPATIBLE if wide in (None, True, {}) else Drift.BREAKING, f"{location} changed"
        return
    if is_input and "anyOf" not in old and get_objects(new.get("anyOf")):
        # As when an argument becomes nullable: one branch is enough for the old calls.
        rest = {key: value for key, value in new.items() if key != "anyOf"}
        branches = [
            list(_compare_schemas(old, rest | item, location, is_input=True)) for item in get_objects(new["anyOf"])
        ]
        yield from min(branches, key=lambda changes: sum(drift is not Drift.COMPATIBLE for drift, _ in changes))
        yield Drift.COMPATIBLE, f"{location} has new alternatives"
        return
    for key in _find_differing_keys(old, new):
        before, after, child_location = old.get(key), new.get(key), f"{location}.{format_excerpt(key)}"
        if key in _WORDING:
            yield Drift.WORDING, f"{child_location} changed"
        elif key in _SCHEMA_MAPS and isinstance(before or {}, dict) and isinstance(after or {}, dict):
            before, after = before or {}, after or {}
            for name in _find_differing_keys(before, after):
                member_location = f"{location}.{format_excerpt(name)}"
                if name in before and name in after:
                    yield from _compare_schemas(before[name], after[name], member_location, is_input=is_input)
                else:
                    yield _describe_presence(member_location, is_removed=name in before)
        elif key in ("items", "additionalProperties"):
            yield from _compare_schemas(before, after, child_location, is_input=is_input)
        elif key in ("anyOf", "oneOf", "allOf") and 0 < len(get_objects(before)) == len(get_objects(after)):
            for old_branch, new_branch in zip(get_objects(before), get_objects(after), strict=True):
                yield from _compare_schemas(old_branch, new_branch, child_location, is_input=is_input)
        else:
            narrow, wide = (before, after) if is_input else (after, before)
            is_compatible = _is_at_least_as_permissive(key, narrow, wide)
            yield Drift.COMPATIBLE if is_compatible else Drift.BREAKING, f"{child_location} changed"


def _is_at_least_as_permissive(key: str, narrow: Any, wide: Any) -> bool:
    if key in _INCIDENTAL or (narrow if key == "default" else wide) is None:
        return True
    if key == "required":
        return _get_members(wide) <= _get_members(narrow)
    if key in ("type", "enum", "anyOf") and narrow is not None:
        implied = {'"integer"'} if key == "type" and '"number"' in _get_members(wide) else set()
        return _get_members(narrow) <= _get_members(wide) | implied
    if isinstance(narrow, int | float) and isinstance(wide, int | float):
        return wide >= narrow if "max" in key.lower() else "min" in key.lower() and wide <= narrow
    return False


def _find_differing_keys(old: Json, new: Json) -> list[str]:
    def is_equal(key: str) -> bool:
        before, after = old.get(key), new.get(key)
        is_unordered = key in _UNORDERED and not isinstance(before, dict)
        return _get_members(before) == _get_members(after) if is_unordered else before == after

    return [key for key in sorted(old.keys() | new.keys()) if not is_equal(key)]


def _get_members(value: Any) -> set[str]:
    items = value if isinstance(value, list) else [] if value is None else [value]
    return {json.dumps(item, sort_keys=True) for item in items}


def _convert_to_schema(prompt_arguments: Any) -> Json:
    arguments = index_by_name(get_objects(prompt_arguments))
    properties = {name: {key: item.get(key) for key in _WORDING} for name, item in arguments.items()}
    return {"properties": properties, "required": [name for name, item in arguments.items() if item.get("required")]}
