"""Parses and navigates JSON that came from a target."""

import json
from collections.abc import Iterator
from typing import Any

from mcp_acceptance.model import limits

Json = dict[str, Any]


def parse_json(text: str | bytes) -> Any:
    """Like `json.loads`, but nesting past `limits.JSON_DEPTH` is a `ValueError` too."""
    depth_error = ValueError(f"JSON nested deeper than the limit of {limits.JSON_DEPTH}")
    try:
        value = json.loads(text)
    except RecursionError:
        raise depth_error from None
    if isinstance(text, str) and text.count("[") + text.count("{") <= limits.JSON_DEPTH:
        return value
    level = [value]
    for _ in range(limits.JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return value
    raise depth_error


def try_parse_json(text: str | bytes) -> Any:
    """Return None if `text` is not JSON."""
    try:
        return parse_json(text)
    except ValueError:
        return None


def get_nested(value: Any, *path: str) -> Any:
    """Return the member at `path`, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def iter_scalars(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each scalar at any depth, after the name of the innermost member that holds it."""
    if isinstance(value, dict | list):
        for key, member in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from iter_scalars(member, key)
    else:
        yield name, value


def get_objects(value: Any) -> list[Json]:
    """Return the objects in what should be a list of them."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []
