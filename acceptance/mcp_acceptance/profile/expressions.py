"""JMESPath over a response, with three extra functions for responses that are not JSON."""

import json
from typing import Any

import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathError, JMESPathTypeError
lazy import regex

from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.json_values import try_parse_json
from mcp_acceptance.model.masking import Masker
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.profile.placeholders import PLACEHOLDER, Values, fill_text

_TEXT: Any = {"types": ["string", "null"]}
_PATTERN: Any = {"types": ["string"]}


class _Functions(functions.Functions):
    @functions.signature(_TEXT)
    def _func_from_json(self, text: str | None) -> Any:
        return try_parse_json(text or "")

    @functions.signature(_TEXT, _PATTERN)
    def _func_match(self, text: str | None, pattern: str) -> str | None:
        return next(iter(self._func_find_all(text, pattern) or ()), None)

    @functions.signature(_TEXT, _PATTERN)
    def _func_find_all(self, text: str | None, pattern: str) -> list[str] | None:
        if text is None:
            return None
        try:
            matches = regex.finditer(pattern, text, timeout=limits.PATTERN_SECONDS)
            return [match[1 if match.groups() else 0] for match in matches]
        except (regex.error, TimeoutError) as error:
            raise ValueError(f"the pattern failed: {error}") from None


_OPTIONS = jmespath.Options(custom_functions=_Functions())


def validate_expression(expression: str) -> str:
    """Return `expression`, or raise `ValueError` if it is invalid."""
    try:
        pending: list[Any] = [jmespath.compile(PLACEHOLDER.sub("0", expression)).parsed]
    except JMESPathError as error:
        raise ValueError(f"is not a JMESPath expression: {str(error).splitlines()[0].rstrip(':')}") from None
    while pending:
        node: Any = pending.pop()
        if node["type"] == "function_expression" and node["value"] not in _Functions.FUNCTION_TABLE:
            raise ValueError(f"uses an unknown function, {node['value']}()")
        pending += [child for child in node["children"] if isinstance(child, dict)]
    return expression


def evaluate_expression(expression: str, data: Any, values: Values) -> Any:
    filled = fill_text(expression, values, lambda text: text.replace("'", "\\'").replace("`", "\\`"))
    try:
        return jmespath.search(filled, data, _OPTIONS)
    except (ValueError, TypeError) as error:
        # The library's own message quotes the data, at any length.
        excerpt = format_excerpt(json.dumps(Masker().mask_value(data)))
        message = f"The expression `{expression}` failed on the response {excerpt}: {_describe_error(error)}"
        raise Inconclusive(message) from None


def _describe_error(error: Exception) -> str:
    """The library's message for a type error quotes the value."""
    if isinstance(error, JMESPathTypeError):
        return f"{error.function_name}() expects {error.expected_types}, and got {error.actual_type}"
    return format_excerpt(error)


def is_true(value: Any) -> bool:
    """JMESPath's own rule, under which zero is true."""
    return not (value is None or value is False or value in ("", [], {}))
