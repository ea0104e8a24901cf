"""Registers the secrets of a run, and redacts them from text in every encoding."""

import re
import threading
from collections.abc import Collection, Mapping
from functools import partial
from urllib.parse import quote, unquote

from ahocorasick_rs import AhoCorasick, Implementation

from mcp_acceptance.model.encodings import get_encoded_forms

MASK = "[redacted]"
PLANTED_SECRET = "a secret sent in"
"""The start of the label of a secret that is an argument, as opposed to a credential."""
SENSITIVE_NAME = re.compile(r"authorization|cookie|session|token|secret|passw|api.?key|credential|signature", re.I)
_FRAGMENT_LENGTH = 16
_MIN_FRAGMENT_LENGTH = 8
_MAX_ESCAPED_LENGTH = 6 * 96
_TOKEN_WORD = re.compile(r"[\w.~+/=%-]{8,}", re.ASCII)
_JWT = re.compile(r"\beyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*")
_NAMED_SECRET = re.compile(
    r'((?:access_token|refresh_token|id_token|client_secret|client_assertion)"?\s*[:=]\s*"?)[^"&\s]+'
)


class Secrets:
    """Every registered value is redacted from output. `watched` has those that the target must not log."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._watched: dict[str, str] = {}
        self._url_parts: re.Pattern[str] | None = None
        self._exempt_values: set[str] = set()
        self._encoded_forms: set[str] = set()
        self._fragments: set[str] = set()
        self._matchers: tuple[AhoCorasick, AhoCorasick] | None = None

    def hide_value(self, secret: str) -> None:
        if not secret or secret in self._encoded_forms:
            return
        forms = list(get_encoded_forms(secret)) if len(secret) >= _MIN_FRAGMENT_LENGTH else [secret]
        # Of a fully escaped long token only the end, which is its signature, is kept.
        forms = [form if len(form) < 2 * len(secret) else form[-_MAX_ESCAPED_LENGTH:] for form in forms]
        # Fragments match a secret that the target truncated or wrapped.
        fragments = {
            form[offset : offset + _FRAGMENT_LENGTH]
            for form in forms
            for offset in range(0, len(form), _FRAGMENT_LENGTH)
        }
        fragments |= {form[-_FRAGMENT_LENGTH:] for form in forms}
        with self._lock:
            self._encoded_forms.update(forms)
            self._fragments.update(fragment for fragment in fragments if len(fragment) == _FRAGMENT_LENGTH)
            self._matchers = None

    def hide_url_parts(self, parts: Collection[str]) -> None:
        """Hide these path segments and query values, and leave the rest of their URLs readable."""
        url_forms = {form for part in parts for form in (part, unquote(part), quote(part))}
        if url_forms:
            alternatives = "|".join(map(re.escape, sorted(url_forms, key=len, reverse=True)))
            self._url_parts = re.compile(rf"(?<=[/=?&#])(?:{alternatives})(?![\w%-])")
        # Outside a URL, a short part such as a tenant's name is an ordinary word.
        for url_form in (url_form for url_form in url_forms if len(url_form) >= _MIN_FRAGMENT_LENGTH):
            self.hide_value(url_form)

    def hide_prefix(self, prefix: str) -> None:
        """Hide every word that contains `prefix`, in any encoding."""
        with self._lock:
            self._fragments.update(get_encoded_forms(prefix))
            self._matchers = None

    def watch_value(self, secret: str, label: str) -> None:
        with self._lock:
            self._watched.setdefault(secret, label)

    def protect_value(self, secret: str, label: str) -> None:
        self.hide_value(secret)
        self.watch_value(secret, label)

    def exempt_value(self, secret: str) -> None:
        """Exclude `secret` from the log search, since the suite itself sent it in a URL."""
        self._exempt_values.add(secret)

    @property
    def watched(self) -> dict[str, str]:
        with self._lock:
            return {secret: label for secret, label in self._watched.items() if secret not in self._exempt_values}

    @property
    def credentials(self) -> dict[str, str]:
        return {secret: label for secret, label in self.watched.items() if not label.startswith(PLANTED_SECRET)}

    def redact_text(self, text: str) -> str:
        # Lone surrogates are legal in JSON, and cannot be written anywhere.
        text = text.encode(errors="replace").decode()
        text = self._url_parts.sub(MASK, text) if self._url_parts else text
        with self._lock:
            if not self._matchers:
                # A longer form is covered by its fragments, in a third of the memory.
                short_forms = [form for form in self._encoded_forms if len(form) < _FRAGMENT_LENGTH]
                # The texts are short, so the automaton that is quickest to build is the quickest in all.
                build_matcher = partial(AhoCorasick, implementation=Implementation.NoncontiguousNFA)
                self._matchers = build_matcher(short_forms), build_matcher(self._fragments)
            short_matcher, fragment_matcher = self._matchers
        spans = [
            (start, end)
            for _, start, end in short_matcher.find_matches_as_indexes(text, overlapping=True)
            if end - start >= _MIN_FRAGMENT_LENGTH
            or not (text[start - 1 : start].isalnum() or text[end : end + 1].isalnum())
        ]
        if matches := fragment_matcher.find_matches_as_indexes(text, overlapping=True):
            spans += [(start, end) for _, start, end in matches]
            spans += [
                word.span() for word in _TOKEN_WORD.finditer(text) if fragment_matcher.find_matches_as_indexes(word[0])
            ]
        return _NAMED_SECRET.sub(rf"\1{MASK}", _JWT.sub(MASK, _mask_spans(text, spans)))

    def redact_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {
            self.redact_text(name): MASK if SENSITIVE_NAME.search(name) else self.redact_text(value)
            for name, value in headers.items()
        }


def _mask_spans(text: str, spans: list[tuple[int, int]]) -> str:
    segments, masked_until = [], -1
    for start, end in sorted(spans):
        if start > masked_until:
            segments += [text[max(masked_until, 0) : start], MASK]
        masked_until = max(masked_until, end)
    return "".join(segments) + text[max(masked_until, 0) :]
