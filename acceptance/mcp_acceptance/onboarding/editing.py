"""Sets keys in a profile's text, and leaves every other line as the user wrote it."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.onboarding.document import format_assignment

type Key = tuple[str | int, ...]
"""The path to a value. An integer is an index in an array."""

_COMMENT = re.compile(r"^[ \t]*#.*", re.M)


def set_key(text: str, key: Key, value: Any) -> str:
    expected, comments = tomllib.loads(text), _COMMENT.findall(text)
    _set_nested(expected, key, value)
    for edited in _iter_edits(text if text.endswith("\n") else f"{text}\n", key, value):
        with suppress(tomllib.TOMLDecodeError):
            if tomllib.loads(edited) == expected and all(comment in edited for comment in comments):
                return edited
    raise UsageError(f"Cannot edit this file's layout. Add this by hand: {format_key_assignment(key, value)}")


def format_key(key: Key) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{tomlkit.key(part).as_string()}" for part in key)
    return "".join(parts).removeprefix(".")


def format_key_assignment(key: Key, value: Any) -> str:
    return f"{format_key(key)} = {_format_value(value)}"


def _iter_edits(text: str, key: Key, value: Any) -> Iterator[str]:
    # tomlkit would put a new key below the comments that end its table, which introduce the next one.
    for split in reversed(range(1, len(key))):
        header = rf"^[ \t]*\[{re.escape(format_key(key[:split]))}\].*\n(?:[\w.-]+ *=.*\n)*"
        if match := re.search(header, text, re.M):
            yield f"{text[: match.end()]}{format_key_assignment(key[split:], value)}\n{text[match.end() :]}"
    if len(key) == 1:
        # A top-level key must precede the first table, and any comments that introduce that table.
        match = re.search(r"^(?:#.*\n)*\[|\Z", text, re.M)
        assert match
        index = len(text[: match.start()].rstrip("\n"))
        yield f"{text[:index]}\n{format_key_assignment(key, value)}\n{text[index:].removeprefix('\n')}"
    if isinstance(value, dict):
        yield "\n".join([text, f"[{format_key(key)}]", *(format_assignment(*item) for item in value.items()), ""])
    with suppress(TOMLKitError, ValueError):
        document = tomlkit.parse(text)
        _set_nested(document, key, tomlkit.value(_format_value(value)))
        yield tomlkit.dumps(document)


def _format_value(value: Any) -> str:
    return format_assignment("value", value).partition(" = ")[2]


def _set_nested(table: Any, key: Key, value: Any) -> None:
    for part in key[:-1]:
        table = table[part] if isinstance(part, int) else table.setdefault(part, {})
    # A key without an index names the only item of an array.
    table = table[0] if isinstance(table, list) else table
    table[key[-1]] = value
