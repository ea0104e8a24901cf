"""Searches any amount of text for a run's secrets, in one pass and in constant memory."""

import io
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property
from typing import BinaryIO, NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from mcp_acceptance.model import limits
from mcp_acceptance.model.encodings import get_encoded_forms

MIN_SECRET_LENGTH = 8
"""A shorter one could be in a log by chance."""
_SUFFIX_LENGTH = 24
_ANCHOR_LENGTH = 16
_CHUNK_BYTES = limits.MIB // 2
# Building the DFA takes as long as it saves on this much text.
_MIN_DFA_BYTES = 64 * limits.MIB
_OVERLAP_BYTES = 1024
# What a console inserts where it wraps a line: the end of that line, perhaps with another column, and an indent.
_LINE_WRAP = rb"(?:[ \t\\\"'+][^\n]{0,200})?(?:\r?\n|\\n)[^\n]{0,200}?"


class SecretMatch(NamedTuple):
    label: str
    encoding: str


class SecretSearch:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        """`secrets` maps each secret to its label."""
        self._forms_by_anchor: defaultdict[bytes, list[tuple[bytes, SecretMatch]]] = defaultdict(list)
        for secret, label in secrets.items():
            # The end of a token is its secret part; its beginning is often shown on purpose.
            forms = get_encoded_forms(secret[-_SUFFIX_LENGTH:]) if len(secret) >= MIN_SECRET_LENGTH else {}
            for text, encoding in forms.items():
                form = text.encode()
                # A line break splits one half at most.
                for half in (form[: len(form) // 2], form[len(form) // 2 :]):
                    self._forms_by_anchor[half[-_ANCHOR_LENGTH:]].append((form, SecretMatch(label, encoding)))
        self._anchors = list(self._forms_by_anchor)
        self._nfa = BytesAhoCorasick(self._anchors, implementation=Implementation.ContiguousNFA)

    @cached_property
    def _dfa(self) -> BytesAhoCorasick:
        """It is faster, and takes about 20 MB, so it is built only for a large log."""
        return BytesAhoCorasick(self._anchors, implementation=Implementation.DFA)

    def find_in_text(self, text: str) -> list[SecretMatch]:
        return self.find_in_file(io.BytesIO(text.encode(errors="replace")))

    def find_in_file(self, file: BinaryIO) -> list[SecretMatch]:
        matches: dict[SecretMatch, None] = {}
        overlap, byte_count = b"", 0
        while chunk := file.read(_CHUNK_BYTES):
            # Without its zero bytes, ASCII text in UTF-16 or UTF-32 is the same as in UTF-8.
            block = overlap + chunk.replace(b"\0", b"")
            byte_count += len(chunk)
            automaton = self._dfa if byte_count > _MIN_DFA_BYTES else self._nfa
            for index, start, end in automaton.find_matches_as_indexes(block, overlapping=True):
                window = block[max(0, start - _OVERLAP_BYTES // 2) : end + _OVERLAP_BYTES // 2]
                for form, match in self._forms_by_anchor[self._anchors[index]]:
                    wrapped_match = SecretMatch(match.label, "wrapped across lines")
                    if form in window:
                        matches[match] = None
                    elif match not in matches and wrapped_match not in matches and _is_wrapped(form, window):
                        matches[wrapped_match] = None
            overlap = block[-_OVERLAP_BYTES:]
        return list(matches)


def _is_wrapped(form: bytes, window: bytes) -> bool:
    return form in b"".join(window.split()) or any(
        re.search(re.escape(form[:index]) + _LINE_WRAP + re.escape(form[index:]), window)
        for index in range(1, len(form))
        if form[:index] in window and form[index:] in window
    )
