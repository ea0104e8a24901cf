"""Alters a ticket or a `requestState`, never into a value that may have been issued to somebody else."""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

from mcp_acceptance.drivers.credentials import jwts

MIN_OPAQUE_LENGTH = 20
"""A shorter value may be a sequence number."""
_BASE64 = re.compile(r"[\w+/-]{16,}=*", re.ASCII)
_UNIX_TIME = re.compile(r"(?<![\w.])(\d{10}|\d{13}|\d{3,9}(?=\.\d{4}))(?!\w)", re.ASCII)
_ISO_SECOND = re.compile(r"(?<=[T ]\d\d:\d\d:\d)\d", re.ASCII)
_MAX_SHIFTED_TIMESTAMPS = 2


def build_alterations(proof: Any, *, is_random: bool) -> list[Any]:
    """A corrupt value is denied whether or not it is signed, so a value that can be decoded is kept decodable."""
    if not isinstance(proof, str):
        return [jwts.alter_identifier(proof)]
    if not is_random:
        # Far past the end of a sequence in any base.
        return [f"{proof}000003"]
    parts = list(_BASE64.finditer(proof))
    decodable = list(islice(_iter_with_shifted_timestamp(proof, parts), _MAX_SHIFTED_TIMESTAMPS))
    in_signature = [_replace_match(parts[-1], jwts.alter_identifier(parts[-1][0]))] if len(parts) > 1 else []
    return list(dict.fromkeys([*decodable, *in_signature, jwts.alter_identifier(proof)]))


def _iter_with_shifted_timestamp(proof: str, parts: list[re.Match[str]]) -> Iterator[str]:
    yield from _shift_each_timestamp(proof)
    for part in parts:
        with suppress(ValueError):
            for text in _shift_each_timestamp(base64.urlsafe_b64decode(part[0] + "==").decode()):
                encode = base64.b64encode if set(part[0]) & set("+/") else base64.urlsafe_b64encode
                yield _replace_match(part, encode(text.encode()).decode()[: len(part[0])])


def _shift_each_timestamp(text: str) -> Iterator[str]:
    yield from (_replace_match(match, str(int(match[0]) + 1)) for match in _UNIX_TIME.finditer(text))
    yield from (_replace_match(match, str(int(match[0]) ^ 1)) for match in _ISO_SECOND.finditer(text))


def _replace_match(match: re.Match[str], replacement: str) -> str:
    return match.string[: match.start()] + replacement + match.string[match.end() :]
