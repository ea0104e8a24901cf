"""Decodes, signs and forges tokens."""

import base64
import json
import secrets
import string
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy import jwt
lazy from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
lazy from cryptography.hazmat.primitives.serialization import load_pem_private_key
lazy from joserfc.errors import JoseError

from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.json_values import Json, parse_json
from mcp_acceptance.profile.credentials import Signing
from mcp_acceptance.profile.values import resolve_path

_FORGED_SUFFIX_LENGTH = 14
_ID_OFFSET = 1_000_003


def decode_part(token: str, index: int) -> Json | None:
    """Return a JWT's header (0) or claims (1), unverified. None if the token is opaque."""
    parts = token.split(".")
    with suppress(ValueError):
        value = parse_json(base64.urlsafe_b64decode(parts[index] + "==")) if len(parts) == 3 else None
        return value if isinstance(value, dict) else None
    return None


@contextmanager
def report_key_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, TypeError, NotImplementedError, jwt.PyJWTError, JoseError) as error:
        raise Inconclusive(f"Cannot sign a token with the profile's key: {type(error).__name__}: {error}") from None


def load_signing_key(signing: Signing, profile_directory: Path) -> tuple[bytes, str]:
    """Return the PEM or the HMAC secret, and the algorithm."""
    key, algorithm = signing.key, signing.algorithm
    with report_key_errors():
        if algorithm and algorithm.upper().startswith("HS"):
            is_file = len(key) < 200 and (path := Path(resolve_path(key, profile_directory))).is_file()
            return (path.read_text(encoding="utf-8-sig").strip() if is_file else key).encode(), algorithm
        pem = key.encode() if "-----BEGIN" in key else Path(resolve_path(key, profile_directory)).read_bytes()
        private_key = load_pem_private_key(pem, None)
    is_ec, is_rsa = isinstance(private_key, ec.EllipticCurvePrivateKey), isinstance(private_key, rsa.RSAPrivateKey)
    return pem, algorithm or ("ES256" if is_ec else "RS256" if is_rsa else "EdDSA")


def build_header(signing: Signing) -> Json:
    return {"typ": signing.typ} | ({"kid": signing.kid} if signing.kid else {})


def sign_claims(signing: Signing, claims: Json, profile_directory: Path) -> str:
    key, algorithm = load_signing_key(signing, profile_directory)
    with report_key_errors():
        payload = json.dumps(claims).encode()
        return jwt.PyJWS().encode(payload, jwt.Key.load(key, algorithm), algorithm, build_header(signing))


def sign_with_untrusted_key(token: str) -> str:
    """Keep the header and the claims, and sign them with a new key of the same type."""
    algorithm = str((decode_part(token, 0) or {}).get("alg"))
    curves = {"ES256": ec.SECP256R1(), "ES384": ec.SECP384R1(), "ES512": ec.SECP521R1()}
    key: Any = secrets.token_bytes(64)
    if algorithm in curves:
        key = ec.generate_private_key(curves[algorithm])
    elif algorithm[:2] in ("RS", "PS"):
        key = rsa.generate_private_key(65537, 2048)
    elif algorithm == "EdDSA":
        key = ed25519.Ed25519PrivateKey.generate()
    elif algorithm[:2] != "HS":
        return randomize_suffix(token)
    signing_input = token.rpartition(".")[0]
    return f"{signing_input}.{_encode_base64(jwt.get_algorithm_by_name(algorithm).sign(signing_input.encode(), key))}"


def alter_payload(token: str) -> str:
    header, _, signature = token.split(".")
    claims = (decode_part(token, 1) or {}) | {"jti": secrets.token_hex(16)}
    return f"{header}.{_encode_base64(json.dumps(claims).encode())}.{signature}"


def remove_signature(token: str) -> str:
    header = (decode_part(token, 0) or {}) | {"alg": "none"}
    return f"{_encode_base64(json.dumps(header).encode())}.{token.split('.')[1]}."


def forge_token(token: str, scheme: str) -> str:
    if decode_part(token, 0):
        return sign_with_untrusted_key(token)
    if scheme.lower() == "basic" and (pair := decode_basic_credentials(token)):
        return base64.b64encode(f"{pair[0]}:{_forge_suffix(pair[1] or pair[0])}".encode()).decode()
    return _forge_suffix(token)


def decode_basic_credentials(token: str) -> tuple[str, str] | None:
    with suppress(ValueError):
        user, password = base64.b64decode(token, validate=True).decode().split(":", 1)
        return user, password
    return None


def randomize_suffix(token: str) -> str:
    """Replace the second half, and keep the length and each character's class."""
    half = len(token) // 2
    classes = (string.digits, "abcdef", "ABCDEF", string.ascii_lowercase, string.ascii_uppercase)
    suffix = (
        next((secrets.choice(alphabet.replace(char, "")) for alphabet in classes if char in alphabet), char)
        for char in token[half:]
    )
    changed = token[:half] + "".join(suffix)
    return changed if changed != token else f"{token}x"


def alter_identifier(value: Any) -> Any:
    """Change one character, or add an offset that is too large to give a neighbouring record's id."""
    if isinstance(value, int):
        return value + _ID_OFFSET
    text = str(value)
    prefix = text.rstrip(string.digits)
    if prefix != text and len(text) < 20:
        return f"{prefix}{int(text[len(prefix) :]) + _ID_OFFSET}"
    indexes = [index for index, char in enumerate(text) if char.isalnum()]
    index = indexes[len(indexes) * 3 // 4] if indexes else 0
    # These differ in their high bits from what they replace, so the change survives Base64's padding.
    return text[:index] + ("a" if text[index : index + 1] in "wxyz0123456789" else "0") + text[index + 1 :]


def _forge_suffix(token: str) -> str:
    """A long prefix, or a payload before its signature, must stay unchanged."""
    return token[:-_FORGED_SUFFIX_LENGTH] + randomize_suffix(token[-_FORGED_SUFFIX_LENGTH:])


def _encode_base64(raw: bytes) -> str:
    return base64.urlsafe_b64encode(raw).decode().rstrip("=")
