"""The encodings in which a secret may be written."""

import base64
import json
import re
from urllib.parse import quote, quote_plus

# Serializers that keep their output safe for HTML escape some punctuation, and not all the same.
_JSON_ESCAPES = [
    {ord(char): f"\\u{ord(char):04{case}}" for char in chars}
    for chars in ("=<>&'", "+<>&'", "<>&", "+/=")
    for case in "xX"
]


def get_encoded_forms(secret: str) -> dict[str, str]:
    """Return the forms of `secret` that a log or a response may hold, each with the name of its encoding."""
    raw = secret.encode(errors="replace")
    forms = {
        **{case(form): "hexadecimal" for form in (raw.hex(), raw.hex(" ")) for case in (str.upper, str.lower)},
        f"%{raw.hex('%')}".upper(): "URL-escaped",
        f"%{raw.hex('%')}": "URL-escaped",
        "".join(f"\\u{ord(char):04x}" for char in secret): "JSON-escaped",
        "".join(f"\\u{ord(char):04X}" for char in secret): "JSON-escaped",
        re.sub("%..", lambda escape: escape[0].lower(), quote(raw, safe="")): "URL-escaped",
        quote(raw, safe=""): "URL-escaped",
        quote(raw): "URL-escaped",
        quote_plus(raw): "URL-escaped",
        json.dumps(secret)[1:-1].replace("/", "\\/"): "JSON-escaped",
        json.dumps(secret)[1:-1]: "JSON-escaped",
    }
    for escapes in _JSON_ESCAPES:
        forms[json.dumps(secret)[1:-1].translate(escapes)] = "JSON-escaped"
    for shift in range(3):
        # Only the characters that the secret alone decides: those at either end depend on its neighbors.
        stable = slice(-(-shift * 8 // 6), (shift + len(raw)) * 8 // 6)
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            forms[encode(bytes(shift) + raw).decode()[stable]] = "Base64"
    forms[secret] = "plain"
    return forms
