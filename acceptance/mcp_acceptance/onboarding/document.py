"""The text of a draft. `##` starts advice and `#` a suggestion, so that uncommenting a suggestion confirms it."""

import json
import re
import textwrap
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.profile.loading import parse_toml
from mcp_acceptance.profile.values import BLANK
from mcp_acceptance.reports.text import format_line

_LINE_WIDTH = 116
_HEADER = r"[ \t]*(?:# )?\[+[\w\"'][^\n=]*\][ \t]*(?:#.*)?$"
_KEY = r'(?:[\w.-]+|"(?:[^"\\\n]|\\.)*")'
_SUGGESTION = re.compile(
    rf"^(?P<advice>(?:## .*\n)*)(?P<text># (?P<header>\[.+\])\n(?:# {_KEY} = .*\n)+|# {_KEY} = .*\n)"
    rf"|^[ \t]*(?P<table>\[[\w\"'][^\n=]*?\]+)[ \t]*(?:#.*)?$",
    re.M,
)
_SUGGESTED_LINES = re.compile(r"not_offered|read_only|steps\.\w+|tools\..+")
_QUOTED_BLANK = re.compile(f'"{BLANK.pattern}"')

type Redactor = Callable[[str], str]


@dataclass
class Block:
    """A table, or one key of a table, to add to a draft."""

    key: tuple[str, ...]
    value: Any
    advice: str = ""
    header: str = "[{}]"
    """Empty for a key that takes one line in its parent table."""
    is_confirmed: bool = False

    def render(self, redact: Redactor) -> str:
        values = self.value if self.header else {self.key[-1]: self.value}
        lines = [self.header.format(".".join(_format_key(redact(part)) for part in self.key))] * bool(self.header)
        for name, value in values.items():
            if self.key[0] == "records" and name == "steps":
                lines += [f"steps.{format_assignment(role, step, redact)}" for role, step in value.items()]
            else:
                lines.append(format_assignment(name, value, redact))
        advice = [f"## {line}" for line in textwrap.wrap(format_line(redact(self.advice)), _LINE_WIDTH)]
        return "\n".join([*advice, *(line if self.is_confirmed else f"# {line}" for line in lines), ""])


@dataclass
class Suggestion:
    """A block that is commented out in a draft."""

    key: tuple[str, ...]
    value: Any
    text: str
    advice: str

    @property
    def name(self) -> str:
        return ".".join(self.key)

    @property
    def toml(self) -> str:
        return re.sub(r"^# ", "", self.text, flags=re.M)

    @property
    def blanks(self) -> list[tuple[str, bool]]:
        """The description of each blank, and whether it takes a number."""
        return [(match[2], bool(match[1])) for match in _QUOTED_BLANK.finditer(self.text)]


def format_assignment(key: str, value: Any, redact: Redactor = str) -> str:
    return f"{_format_key(redact(key))} = {_format_value(value, redact)}"


def add_blocks(text: str, blocks: Iterable[Block], redact: Redactor = str) -> str:
    """Add each block that `text` neither sets nor suggests. No existing line changes."""
    document, suggested = (
        parse_toml(text, None),
        {_identify(found.key, found.value) for found in iter_suggestions(text)},
    )
    text = text if text.endswith("\n") else f"{text}\n"
    lines: dict[str, str] = {}
    for block in (block for block in blocks if _identify(block.key, block.value) not in suggested):
        if _is_set(document, block.key, block.value):
            continue
        if block.header:
            text += f"\n{block.render(redact)}"
        else:
            table = "".join(block.key[:-1])
            lines[table] = lines.get(table, "") + block.render(redact)
    for table, added in lines.items():
        text = _insert_lines(text, table, added)
    return text


def iter_suggestions(text: str) -> Iterator[Suggestion]:
    """Omit those whose key `text` already sets."""
    document, table = parse_toml(text, None), ""
    for match in _SUGGESTION.finditer(text):
        table = match["table"] or table
        with suppress(tomllib.TOMLDecodeError, ValueError):
            suggestion = Suggestion(
                (), None, match["text"] or "", " ".join(re.findall("## (.*)", match["advice"] or ""))
            )
            header = match["header"] or table
            key, value = _get_header_key(header), tomllib.loads(suggestion.toml.removeprefix(header))
            if not match["header"]:
                [(name, value)] = value.items()
                key += (name,)
            suggestion.key, suggestion.value = key, value
            is_known = match["header"] or (len(key) <= 2 and _SUGGESTED_LINES.fullmatch(suggestion.name))
            if is_known and not _is_set(document, key, value):
                yield suggestion


def confirm_suggestion(text: str, suggestion: Suggestion, answers: Mapping[str, str | int]) -> str:
    """Uncomment `suggestion`, without any line whose blank is not in `answers`."""
    filled = _QUOTED_BLANK.sub(
        lambda match: _format_value(answers[match[2]], str) if match[2] in answers else match[0], suggestion.toml
    )
    filled = re.sub(rf"(?m)^.*{_QUOTED_BLANK.pattern}.*\n", "", filled)
    return text.replace(f"\n{suggestion.text}", f"\n{filled}", 1)


def remove_suggestion(text: str, suggestion: Suggestion) -> str:
    return re.sub(rf"^\n?(?:## .*\n)*{re.escape(suggestion.text)}", "", text, count=1, flags=re.M)


def _format_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _format_value(key, str)


def _format_value(value: Any, redact: Redactor) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(format_assignment(*member, redact) for member in value.items())} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(_format_value(item, redact) for item in value)}]"
    return json.dumps(redact(value) if isinstance(value, str) else value, ensure_ascii=False)


def _get_header_key(header: str) -> tuple[str, ...]:
    key, table = list[str](), tomllib.loads(header)
    while isinstance(table, dict) and table:
        [(name, table)] = table.items()
        key.append(name)
    return tuple(key)


def _identify(key: tuple[str, ...], value: Any) -> tuple[object, ...]:
    """The entries of a dispatcher share a key, and differ in their first argument."""
    arguments = get_nested(value, "arguments") if key[0] == "tools" else None
    return (*key, str(next(iter(arguments.items())))) if isinstance(arguments, dict) and arguments else key


def _is_set(document: Json, key: tuple[str, ...], value: Any) -> bool:
    current = get_nested(document, *key)
    if key[0] == "tools" and current is not None:
        entries = current if isinstance(current, list) else [current]
        identity = _identify(key, value)
        return identity == key or identity in [_identify(key, entry) for entry in entries]
    return current is not None


def _insert_lines(text: str, table: str, lines: str) -> str:
    """Insert `lines` after the last line of `table` that is not advice. An empty `table` is the top level."""
    header = re.search(rf"^[ \t]*\[{table}\].*\n" if table else r"\A", text, re.M)
    if not header:
        return f"{text}\n[{table}]\n{lines}"
    end = re.compile(rf"^(?:[ \t]*\n)*(?:#(?! \[| {_KEY} = ).*\n)*{_HEADER}|\Z", re.M).search(text, header.end())
    index = end.start() if end else len(text)
    return f"{text[:index]}\n{lines}{text[index:]}"
