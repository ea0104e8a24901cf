"""Keyed hashes, by which the backend recognises a credential without storing it."""

import base64
import hmac
import re
from urllib.parse import unquote, unquote_plus

_WORD = re.compile(r"[\w.~+/-]{8,}", re.ASCII)
_BASE64 = re.compile(r"[\w+/-]{12,}", re.ASCII)
_TO_STANDARD_ALPHABET = str.maketrans("-_", "+/")


def compute_fingerprints(control_key: str, text: str) -> list[str]:
    """One for each word that is long enough to be a secret, so that a scheme or a cookie's name changes nothing."""
    return [hmac.digest(control_key.encode(), word.encode(), "sha256").hex()[:16] for word in _WORD.findall(text)]


def get_decodings(text: str) -> set[str]:
    """`text`, and its decoding from each encoding in which a platform might send a credential."""
    decodings = {text, unquote(text), unquote_plus(text), text.replace("\\/", "/")}
    runs = {run[:-1] if len(run) % 4 == 1 else run for decoding in decodings for run in _BASE64.findall(decoding)}
    return decodings | {base64.b64decode(f"{run.translate(_TO_STANDARD_ALPHABET)}==").decode("latin-1") for run in runs}
