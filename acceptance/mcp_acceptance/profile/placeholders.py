"""Fills `{name}` in a step. Only known names are replaced, so other braces stay as they are."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from mcp_acceptance.model.errors import Inconclusive

BUILT_IN = frozenset({"marker", "text", "secret", "id", "approval", "key", "cursor", "destination", "token", "trace"})
OPTIONAL = frozenset({"approval", "key", "cursor"})
PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w-]*)(:json)?\}")

Values = Mapping[str, Any]
"""A name that is present and None is known but unset."""


def find_placeholders(template: Any) -> set[str]:
    return {match[1] for match in PLACEHOLDER.finditer(json.dumps(template, default=str))}


def is_omitted(template: Any, values: Values) -> bool:
    full_match = PLACEHOLDER.fullmatch(template) if isinstance(template, str) else None
    return full_match is not None and full_match[1] in OPTIONAL and values.get(full_match[1]) is None


def fill_template(template: Any, values: Values) -> Any:
    """Fill at any depth. A placeholder that is a whole value keeps its JSON type."""
    if isinstance(template, dict):
        return {
            fill_text(name, values): fill_template(member, values)
            for name, member in template.items()
            if not is_omitted(member, values)
        }
    if isinstance(template, list):
        return [fill_template(item, values) for item in template if not is_omitted(item, values)]
    if not isinstance(template, str):
        return template
    full_match = PLACEHOLDER.fullmatch(template)
    if full_match and not full_match[2] and _is_known(full_match[1], values):
        return _require_value(full_match[1], values)
    return fill_text(template, values)


def fill_text(template: str, values: Values, escape: Callable[[str], str] = str) -> str:
    def substitute(match: re.Match[str]) -> str:
        if not _is_known(match[1], values):
            return match[0]
        value = values.get(match[1]) if match[1] in OPTIONAL else _require_value(match[1], values)
        if match[2]:
            return escape(json.dumps(value))
        return escape(value if isinstance(value, str) else "" if value is None else json.dumps(value))

    return PLACEHOLDER.sub(substitute, template)


def _is_known(name: str, values: Values) -> bool:
    return name in BUILT_IN or name in values


def _require_value(name: str, values: Values) -> Any:
    value = values.get(name)
    if value is None or value == "":
        raise Inconclusive(f"Not sent: the step uses {{{name}}}, which has no value here.")
    return value
