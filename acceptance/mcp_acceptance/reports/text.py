"""Escapes a target's text, and formats numbers and lists for reports."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from mcp_acceptance.model.text import format_duration

# Control characters except tab and newline, and those that hide or reorder text. Emoji and scripts need the joiners.
_CONTROL_CHARACTERS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069"
    r"\ud800-\udfff\ufeff\ufff9-\uffff\U000e0000-\U000e007f]"
)


def escape_control_characters(text: str) -> str:
    """Replace each control or invisible character with its escape sequence, such as `\\x1b`."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_line(text: str, limit: int = 2000) -> str:
    line = " ".join(escape_control_characters(text).split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def format_seconds(seconds: float) -> str:
    """Like `format_duration`, with a sign and with milliseconds."""
    if abs(seconds) >= 1:
        return "-" * (seconds < 0) + format_duration(abs(seconds))
    return f"{round(seconds * 1000, 1 if abs(seconds) < 0.01 else 0):g} ms" if seconds else "0 s"


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def format_names(names: Sequence[str], limit: int = 4) -> str:
    """The first few names, and how many more there are."""
    if len(names) <= limit + 1:
        return ", ".join(names)
    return f"{', '.join(names[:limit])} and {len(names) - limit} more"


def format_tool_name(tool: str, action: str | None) -> str:
    return f"{tool} ({action})" if action else tool


def deduplicate(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
