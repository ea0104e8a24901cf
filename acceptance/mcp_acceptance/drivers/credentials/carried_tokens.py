"""Stores used access tokens between runs, so that a later run can present them after their expiry."""

import hashlib
import json
import time
from contextlib import suppress

from mcp_acceptance.drivers.credentials.sign_ins import SignIn, SignInFile
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive

_SLOT_COUNT = 2
"""An expired token is kept until its successor has expired, so that every run has one."""


class CarriedTokens:
    def __init__(self, run: RunContext, source: TokenSource) -> None:
        profile, identity = run.profile, source.declared
        account = identity.model_dump(include={"client_id", "command", "scope", "resource", "params", "vars", "tenant"})
        account["subject"] = source.sign_in_file.read().subject if source.has_one_grant else None
        account["refresh_token"], account["url"] = identity.refresh_token, identity.url or profile.endpoint
        self._key = ["carried token", profile.oauth and profile.oauth.issuer, profile.name, source.name, account]
        self._run = run
        self._files = [SignInFile(run.clock, *self._key, slot) for slot in range(_SLOT_COUNT)]
        self.has_invalid_file = False
        self._tokens = {file: token for file in self._files if (token := self._read_token(file))}

    @property
    def tokens(self) -> list[Token]:
        """The one that expires last comes first."""
        return sorted(self._tokens.values(), key=lambda token: token.expires_at or 0, reverse=True)

    def store_token(self, value: str, expires_at: float) -> None:
        """Replace the oldest token. `expires_at` is on the monotonic clock."""
        files = [file for file in self._files if file not in self._tokens]
        file = files[0] if files else min(self._tokens, key=lambda file: self._tokens[file].expires_at or 0)
        with file.open_transaction() as stored:
            stored.access_token, stored.expires_at = value, time.time() + expires_at - time.monotonic()
            stored.subject = self._compute_checksum(stored)

    def _read_token(self, file: SignInFile) -> Token | None:
        """A damaged token, or another target's, would be denied like an expired one, so its file is deleted."""
        with suppress(Inconclusive, ValueError, TypeError):
            if (stored := file.read()) == SignIn():
                return None
            if stored.access_token and stored.expires_at and stored.subject == self._compute_checksum(stored):
                self._run.protect_credential(stored.access_token, "a token of an earlier run")
                return Token(stored.access_token, expires_at=time.monotonic() + stored.expires_at - time.time())
        self.has_invalid_file = True
        with suppress(OSError):
            file.path.unlink()
        return None

    def _compute_checksum(self, stored: SignIn) -> str:
        text = json.dumps([self._key, stored.access_token, stored.expires_at], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()
