"""What the specification requires of one tool's definition."""

import re
from collections.abc import Iterator
from typing import Any

from mcp_acceptance.judgment.schemas import find_dangling_references, find_schema_error
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.schemas import get_enum, get_properties, resolve_schema
from mcp_acceptance.model.text import format_excerpt

HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_SELECTOR = re.compile(r"(tool|operation|action|method|endpoint|function|command)_?(name|id|slug)?|name", re.I)
_PAYLOAD = re.compile(r"(tool_?)?(arguments|args|params|parameters|input|payload)", re.I)


def find_definition_errors(tool: Json, revision: str) -> Iterator[str]:
    if not isinstance(tool.get("name"), str) or not tool["name"]:
        yield "it has no name"
    for member in ("inputSchema", "outputSchema"):
        if (schema := tool.get(member)) is None and member == "outputSchema":
            continue
        must_be_object = member == "inputSchema" or revision in ("2025-06-18", "2025-11-25")
        if must_be_object and get_nested(schema, "type") != "object":
            yield f"its {member} does not have the type object"
        if schema is not None and (error := find_schema_error(schema)):
            # The older revisions name no dialect, so either of the common ones is accepted.
            is_any_dialect = revision < "2025-11-25" and isinstance(schema, dict)
            if not is_any_dialect or find_schema_error({"$schema": _DRAFT_7, **schema}):
                yield f"its {member} is not valid at {error}"
        for reference in find_dangling_references(schema):
            yield f"its {member} refers to {format_excerpt(reference)}, which is not in it"
    if revision >= "2026-07-28":
        yield from _find_header_errors(tool.get("inputSchema"), set(), is_reachable=True)


def is_dispatcher(tool: Json) -> bool:
    """Whether it takes the name of an operation, and free-form arguments for it."""
    properties = get_nested(tool, "inputSchema", "properties")
    if not isinstance(properties, dict):
        return False
    schemas = {name: resolve_schema(schema, tool["inputSchema"]) for name, schema in properties.items()}
    # Beside an operation that is free text, an object with no declared fields is its arguments, whatever its name.
    if any(name != "name" and _SELECTOR.fullmatch(name) and not get_enum(schemas[name]) for name in schemas) and any(
        schema.get("type") == "object" and not get_properties(schema) for schema in schemas.values()
    ):
        return True
    return any(map(_SELECTOR.fullmatch, properties)) and any(
        _PAYLOAD.fullmatch(name) and not get_nested(schema, "properties") and "$ref" not in str(schema)
        for name, schema in properties.items()
    )


def _find_header_errors(schema: Any, seen: set[str], *, is_reachable: bool) -> Iterator[str]:
    """`is_reachable`: the path from the root passes through `properties` alone."""
    for item in schema if isinstance(schema, list) else ():
        yield from _find_header_errors(item, seen, is_reachable=False)
    for keyword, value in schema.items() if isinstance(schema, dict) else ():
        if keyword == "x-mcp-header":
            label, declared = f'its x-mcp-header "{format_excerpt(value)}"', schema.get("type")
            types = {*map(str, declared if isinstance(declared, list) else [declared])} - {"null"}
            if not isinstance(value, str) or not HTTP_TOKEN.fullmatch(value):
                yield f"{label} is not an HTTP token"
            elif value.lower() in seen:
                yield f"{label} is used twice"
            elif not is_reachable:
                yield f"{label} is not reached through `properties` alone"
            elif declared and not types <= {"string", "integer", "boolean"}:
                yield f"{label} is not on a string, an integer or a boolean"
            seen.add(str(value).lower())
        elif keyword == "properties" and isinstance(value, dict):
            for child in value.values():
                yield from _find_header_errors(child, seen, is_reachable=is_reachable)
        elif keyword not in ("const", "default", "enum", "examples"):
            yield from _find_header_errors(value, seen, is_reachable=False)
