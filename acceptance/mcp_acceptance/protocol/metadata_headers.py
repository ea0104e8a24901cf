"""The headers that repeat parts of the body in the stateless revision."""

import base64
from collections.abc import Iterator
from typing import Any

from mcp_acceptance.judgment.tool_definitions import HTTP_TOKEN
from mcp_acceptance.model.json_values import Json, get_nested

_NAME_PARAMETER = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}


def build_metadata_headers(method: str, params: Json, input_schema: Any) -> dict[str, str]:
    headers = {"Mcp-Method": method}
    name = params.get("taskId" if method.startswith("tasks/") else _NAME_PARAMETER.get(method, ""))
    if isinstance(name, str):
        headers["Mcp-Name"] = _encode_value(name)
    for header, value in _find_header_arguments(input_schema, params.get("arguments")):
        headers[f"Mcp-Param-{header}"] = _encode_value(str(value).lower() if isinstance(value, bool) else str(value))
    return headers


def _find_header_arguments(schema: Any, value: Any) -> Iterator[tuple[str, object]]:
    header = get_nested(schema, "x-mcp-header")
    if isinstance(header, str) and HTTP_TOKEN.fullmatch(header) and isinstance(value, str | int):
        yield header, value
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _find_header_arguments(get_nested(schema, "properties", name), member)


def _encode_value(value: str) -> str:
    has_sentinel = value.startswith("=?base64?") and value.endswith("?=")
    if value.isascii() and value.isprintable() and value == value.strip() and not has_sentinel:
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="
