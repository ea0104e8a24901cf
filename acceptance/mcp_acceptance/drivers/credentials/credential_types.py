"""The owner's two credential types, which may differ on expiry and revocation."""

from dataclasses import dataclass

from mcp_acceptance.drivers.credentials.tokens import TokenSource
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.profile.credentials import SECOND_CREDENTIAL
from mcp_acceptance.profile.model import Profile


@dataclass(frozen=True)
class CredentialType:
    role: str
    table: str
    """The profile table that has its `short_lived`, `expired` and `revocable` keys."""
    revoke_step: str

    def find_source(self, run: RunContext, name: str) -> TokenSource | None:
        """Return the source of the key `name` in its table, if that is set."""
        key = f"{self.table}.{name}"
        return run.get_special_token_source(key.removeprefix("tokens.")) if key in run.profile.special_tokens else None

    def get_label(self, profile: Profile) -> str:
        """Return the noun for it in a message."""
        return profile.second_credential.name if self is SECOND and profile.second_credential else "token"


PRIMARY = CredentialType("owner", "tokens", "revoke")
SECOND = CredentialType(SECOND_CREDENTIAL, SECOND_CREDENTIAL, "revoke_second")


def get_credential_type(source: TokenSource) -> CredentialType:
    return SECOND if source.name.startswith(SECOND_CREDENTIAL) else PRIMARY
