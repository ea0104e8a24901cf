"""Reads a tool's input schema: its references, alternatives and enumerations."""

import re
from typing import Any

from mcp_acceptance.model.json_values import Json, get_nested, get_objects

_MAX_DEPTH = 8


def resolve_schema(schema: Any, root: Any, depth: int = 0) -> Json:
    """Inline a local `$ref` and `allOf`, and take the first alternative that is not null."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return {}
    parts = [get_nested(root, *str(schema["$ref"]).split("/")[1:])] if "$ref" in schema else []
    alternatives = [
        branch for branch in get_objects(schema.get("anyOf") or schema.get("oneOf")) if branch.get("type") != "null"
    ]
    resolved = [resolve_schema(branch, root, depth + 1) for branch in alternatives]
    parts = [resolve_schema(part, root, depth + 1) for part in [*parts, *get_objects(schema.get("allOf"))]]
    merged: Json = {}
    for part in [*parts, *resolved[:1], schema]:
        properties, required = get_properties(merged) | get_properties(part), get_required(merged) + get_required(part)
        merged |= part | {"properties": properties, "required": required}
    if isinstance(merged.get("type"), list):
        merged["type"] = next((name for name in merged["type"] if name != "null"), None)
    if resolved and all(map(get_enum, resolved)):
        merged["enum"] = [value for branch in resolved for value in get_enum(branch)]
    # A union of objects has the values of every branch in its discriminator.
    # It is resolved only a few levels deep, or a recursive union would take exponential time.
    member_depth = max(depth + 1, _MAX_DEPTH - 2)
    for name in get_properties(resolved[0]) if len(resolved) > 1 else ():
        enums = [get_enum(resolve_schema(get_properties(branch).get(name), root, member_depth)) for branch in resolved]
        if all(enums):
            merged["properties"][name] = {"enum": [value for values in enums for value in values]}
    return {key: value for key, value in merged.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}


def get_properties(schema: Json) -> Json:
    return properties if isinstance(properties := schema.get("properties"), dict) else {}


def get_required(schema: Json) -> list[str]:
    return list(map(str, required)) if isinstance(required := schema.get("required"), list) else []


def get_enum(schema: Json) -> list[Any]:
    values = schema["enum"] if isinstance(schema.get("enum"), list) else [schema.get("const")]
    return [value for value in values if value is not None]


def split_name(name: str) -> list[str]:
    """Return the lower-case words of a name in any case convention. It has at least one."""
    return [word.lower() for word in re.findall(r"[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+", name)] or [name]
