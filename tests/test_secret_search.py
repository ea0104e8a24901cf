"""A secret is found in any encoding, at any offset of a log of any size."""

import base64
import io
from urllib.parse import quote

import pytest

from mcp_acceptance.judgment.secret_search import _CHUNK_BYTES, _MIN_DFA_BYTES, SecretSearch

SECRET = "first-part-of-a-token.k3Jx9+Qm7/Zr2Lw8Vb5Tn1Yc=="
SEARCH = SecretSearch({SECRET: "the token", "pwq8z3k1m7x2": "a planted secret"})
FORMS = [
    (SECRET, "plain"),
    (quote(SECRET, safe=""), "URL-escaped"),
    (quote(SECRET, safe="").replace("%3D", "%3d").replace("%2B", "%2b").replace("%2F", "%2f"), "URL-escaped"),
    (SECRET.replace("=", "\\u003d"), "JSON-escaped"),
    (SECRET.replace("+", "\\u002B"), "JSON-escaped"),
    ("".join(f"\\u{ord(char):04x}" for char in SECRET), "JSON-escaped"),
    *((base64.b64encode(f"{user}:{SECRET}".encode()).decode(), "Base64") for user in ("a", "ab", "abc")),
    (SECRET.encode().hex(), "hexadecimal"),
    (SECRET.encode().hex(" ").upper(), "hexadecimal"),
    (f"{SECRET[:-7]}\n    {SECRET[-7:]}", "wrapped across lines"),
    (f"{SECRET[:-17]}\n    {SECRET[-17:]}", "wrapped across lines"),
]


@pytest.mark.parametrize(("form", "encoding"), FORMS)
def test_secret_is_found_in_text_and_across_a_chunk_boundary(form, encoding):
    logs = [io.BytesIO(b" " * (_CHUNK_BYTES - len(form) + shift) + form.encode()) for shift in (0, 5, 15, 30)]

    for matches in [SEARCH.find_in_text(form), *map(SEARCH.find_in_file, logs)]:
        assert matches == [("the token", encoding)]


def test_secret_is_found_at_the_end_of_a_large_log():
    assert SEARCH.find_in_file(io.BytesIO(b" " * _MIN_DFA_BYTES + SECRET.encode())) == [("the token", "plain")]


def test_prefix_or_short_suffix_of_a_token_is_no_leak():
    assert SEARCH.find_in_text(f"{SECRET[:30]}... and ...{SECRET[-12:]}") == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_secret_is_found_in_a_log_with_wide_characters(encoding):
    assert SEARCH.find_in_file(io.BytesIO(f"token={SECRET}\n".encode(encoding))) == [("the token", "plain")]
