"""Formatting of values for messages and reports."""

import re
from collections.abc import Iterable

_EXCERPT_LENGTH = 200


def format_duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1 if seconds >= 1 else 2):g} s"


def format_excerpt(value: object) -> str:
    """Return one short line. It ends between words, since half a secret may escape redaction."""
    line = " ".join(str(value)[: 10 * _EXCERPT_LENGTH].split())
    return line if len(line) <= _EXCERPT_LENGTH else re.sub(r"[^\s\"',:]*$", "…", line[:_EXCERPT_LENGTH], count=1)


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` distinct items."""
    unique = list(dict.fromkeys(map(str, items)))
    suffix = f"; and {len(unique) - max_count} more" if len(unique) > max_count else ""
    return "; ".join(unique[:max_count]) + suffix


def capitalize(text: str) -> str:
    """A leading identifier, such as a tool name, a profile key or a URL, keeps its case."""
    return text if re.match(r"\w*(_|[./]\w|://)", text) else text[:1].upper() + text[1:]
