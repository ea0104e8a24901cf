"""Finds the parts of a URL that may be a vendor's key."""

import re
from collections.abc import Iterable

URL_PART = re.compile(
    r"(?P<prefix>(?<=[^/])/(?!/)|(?P<query>[?&#])((?P<name>[^=&#\s]*)=(?!=))?)(?P<value>(?(query)[^&#\s]|[^/?#\s])+)"
)
"""A path segment, or a value in the query or the fragment, after its `prefix`."""
_CONVENTIONAL_SEGMENT = re.compile(
    r"mcp|sse|api|v\d{1,2}|http|stream(able)?(-http)?|oauth2?|token|realms?|\.well-known", re.I
)
_KEY_LIKE_WORD = re.compile(r"[\w=%+~./-]{16,}")
_RANDOM_CHARACTERS = re.compile(r"\d|([a-z][A-Z].*?){4}")


def is_key_like(value: str) -> bool:
    """Whether `value` has a long word with a digit, or with more changes of case than a name has."""
    return any(map(_RANDOM_CHARACTERS.search, _KEY_LIKE_WORD.findall(value)))


def find_url_secrets(urls: Iterable[str], environment_values: Iterable[str]) -> set[str]:
    """Return each path segment and query value that looks like a key, or overlaps one of `environment_values`."""
    values = [value for value in environment_values if value]
    secrets = set()
    for url in urls:
        spans = [found.span() for value in values for found in re.finditer(re.escape(value), url)]
        for part in URL_PART.finditer(url):
            is_from_environment = any(start < part.end() and part.start("value") < end for start, end in spans)
            value = part["value"]
            if is_key_like(value) or (is_from_environment and not _CONVENTIONAL_SEGMENT.fullmatch(value)):
                secrets.add(value)
    return secrets
