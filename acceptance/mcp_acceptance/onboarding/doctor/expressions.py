"""Candidate expressions for a response or a log record. The caller keeps the one that an experiment confirms."""

import json
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from mcp_acceptance.model.json_values import try_parse_json
from mcp_acceptance.onboarding.inference.definitions import build_path_expression, is_inert
from mcp_acceptance.onboarding.inference.records import MARKER_FILTER
from mcp_acceptance.onboarding.inference.vocabulary import CURSORS, IDS, split_words

_MAX_MEMBERS = 500
_MAX_PROSE_LENGTH = 2000
_MAX_ERROR_LENGTH = 120
_EMBEDDED_JSON = {r"(?s)\x60{3}\w*\s*(.*?)\x60{3}": "```", r"(?s)(\[\s*[\x7b\x22\]].*\]|\x7b\s*\x22.*\x7d)": ""}
"""The patterns that select JSON in prose, each with a substring that the prose must contain."""
_LABELLED_VALUE = re.compile(r"\b([A-Za-z_]{1,30})[ :#=*`\"']{1,5}(?=([\w-]*\d[\w-]*))", re.ASCII)
_VOLATILE_WORDS = frozenset(
    split_words("time timestamp at date version revision etag took ms seconds duration elapsed")
)
_ERROR_PREFIX = r"Error\b|ERROR\b|Failed\b"
_ERROR_WORDING = re.compile(r"not (found|exist|allowed|permitted)|no such|denied|forbidden|unauthori|invalid", re.I)
_REMOVED_STATE = re.compile(r"(delet|remov|archiv|clos|trash|cancell?|void|disabl)(ed|e)?|inactive|gone", re.I)


@dataclass(frozen=True)
class Member:
    expression: str
    words: tuple[str, ...]
    """Those of its name and of its ancestors' names."""
    value: Any


def get_members(data: Any) -> list[Member]:
    """Breadth first. It descends into JSON inside a string, and into an array only if that has one item."""
    members, pending = list[Member](), deque([Member("@", (), data)])
    while pending and len(members) < _MAX_MEMBERS:
        members.append(pending.popleft())
        pending += _iter_children(members[-1])
    return members


def iter_id_candidates(data: Any) -> Iterator[str]:
    scalars = [member for member in get_members(data) if type(member.value) in (str, int)]
    yield from (member.expression for member in scalars if IDS.intersection(member.words[-1:]))
    for member in (member for member in scalars if isinstance(member.value, str)):
        text = member.value[:_MAX_PROSE_LENGTH]
        if re.search(r"://\S+/\d+\Z", text):
            yield f"to_number(match({member.expression}, '/([0-9]+)\\Z'))"
        elif re.fullmatch(r"\S+", text):
            yield member.expression
        for label, value in _LABELLED_VALUE.findall(text) if " " in text else ():
            match = f"match({member.expression}, '\\b{label}\\W+([\\w-]*\\d[\\w-]*)')"
            yield from [f"to_number({match})", match] if value.isdecimal() else [match]


def get_items_candidates(*results: Any) -> list[str]:
    """Rows come before numbers, and those before a search of prose, whose heading may repeat the query."""
    members = [member for data in results for member in get_members(data) if "[0]" not in member.expression]
    rows = [member.expression for member in members if isinstance(member.value, list)]
    marked_rows = [f"{expression}{MARKER_FILTER}".removeprefix("@") for expression in rows]
    numbers = [
        member.expression
        for member in members
        if type(member.value) in (int, float) and _VOLATILE_WORDS.isdisjoint(member.words[-1:])
    ]
    texts = [member.expression for member in members if isinstance(member.value, str) and len(member.words) < 2]
    matches = [f"find_all({text}, '{{marker}}'){suffix}" for text in texts for suffix in ("", "[1:]")]
    return list(dict.fromkeys([*rows, *marked_rows, *numbers, *matches]))


def find_cursor_expression(data: Any) -> str | None:
    for member in get_members(data):
        has_cursor_name = CURSORS.intersection(member.words[-2:]) and {"prev", "has"}.isdisjoint(member.words)
        if has_cursor_name and "[0]" not in member.expression and type(member.value) in (str, int, type(None)):
            return member.expression
    return None


def iter_ok_candidates(error: Any, record_id: object) -> Iterator[str]:
    """Each is false for `error`, the result of a read by `record_id`, and true for a result of any other shape."""
    for member in (member for member in get_members(error) if len(member.words) < 3 and "[0]" not in member.expression):
        path, value, name = member.expression, member.value, member.words[-1:]
        if value is False and name in (("ok",), ("success",)):
            yield f"{path} != `false`"
        elif value and name == ("error",):
            yield f"!({path})"
        elif value in ("error", "fail", "failed", "failure"):
            yield f"{path} != '{value}'"
        elif isinstance(value, str) and re.match(_ERROR_PREFIX, value):
            yield f"!match(to_string({path}), '^(?:{_ERROR_PREFIX})')"
        elif isinstance(value, str) and len(value) < _MAX_ERROR_LENGTH and _ERROR_WORDING.search(value):
            # The whole message is matched, since a record's own text may contain any part of it.
            parts = (re.sub(r"[^A-Za-z\d :,]", ".", part) for part in value.split(str(record_id)))
            pattern = re.sub(r"\d+", r"\\d+", r"\S+".join(parts))
            yield f"!match(to_string({path}), '^(?:{_ERROR_PREFIX}|{pattern}\\Z)')"


def iter_gone_candidates(data: Any) -> Iterator[str]:
    for member in get_members(data):
        value = member.value
        if isinstance(value, str) and _REMOVED_STATE.fullmatch(value):
            yield f"{member.expression} == '{value}'"
        elif value is False and member.words[-1:] in (("active",), ("enabled",), ("open",)):
            yield f"{member.expression} == `{json.dumps(value)}`"
        elif value and any(map(_REMOVED_STATE.fullmatch, member.words[-2:])):
            yield member.expression


def _iter_children(parent: Member) -> Iterator[Member]:
    value, path = parent.value, parent.expression
    if isinstance(value, dict):
        for name in filter(is_inert, islice(value, _MAX_MEMBERS)):
            expression = f"{path}.{build_path_expression(name)}".removeprefix("@.")
            yield Member(expression, parent.words + split_words(name), value[name])
    elif isinstance(value, list) and len(value) == 1:
        yield Member(f"{path}[0]".removeprefix("@"), parent.words, value[0])
    elif isinstance(value, str):
        sources = {path: value}
        for pattern, substring in _EMBEDDED_JSON.items():
            if substring in value and (match := re.search(pattern, value[: 10 * _MAX_PROSE_LENGTH])):
                sources[f"match({path}, '{pattern}')"] = match[1]
        for source, text in sources.items():
            if isinstance(parsed := try_parse_json(text), dict | list):
                yield Member(f"from_json({source})", parent.words, parsed)
                return
