"""Key material, generated on the first start and stored in the database."""

import hmac
import secrets
from functools import cached_property

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_reference_server.component import Component
from mcp_reference_server.database import Database

ALGORITHM = "ES256"
ISSUER_KEY = "issuer"
TEST_KEY = "test"
"""The evaluator receives this private key. A production server must not trust such a key."""


def _serialize_key(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()


class KeyStore(Component):
    database: Database

    def get_pem(self, key_id: str) -> str:
        return self.database.initialize_state(f"key:{key_id}", _serialize_key(ec.generate_private_key(ec.SECP256R1())))

    def _load_key(self, key_id: str) -> ec.EllipticCurvePrivateKey:
        key = serialization.load_pem_private_key(self.get_pem(key_id).encode(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return key

    @cached_property
    def signing_key(self) -> ec.EllipticCurvePrivateKey:
        return self._load_key(ISSUER_KEY)

    @cached_property
    def trusted_keys(self) -> dict[str, ec.EllipticCurvePublicKey]:
        return {key_id: self._load_key(key_id).public_key() for key_id in (ISSUER_KEY, TEST_KEY)}

    @cached_property
    def _secret(self) -> bytes:
        return self.database.initialize_state("key:digest", secrets.token_hex(32)).encode()

    def compute_digest(self, purpose: str, text: str) -> str:
        """Return an HMAC, so that a short secret cannot be brute-forced from its digest."""
        return hmac.digest(self._secret, f"{purpose}:{text}".encode(), "sha256").hex()
