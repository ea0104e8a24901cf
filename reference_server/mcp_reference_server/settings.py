"""The data directory, the base URL and the time limits, in seconds."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

REFRESH_TOKEN_LIFETIME = 30 * 24 * 3600


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    base_url: str
    """The origin that clients use. It names the issuer and the audience, so replicas share it."""
    token_lifetime: int = 3600
    short_token_lifetime: int = 6
    revocation_window: int = 5
    approval_ttl: int = 8

    @property
    def url(self) -> str:
        return f"{self.base_url}/mcp"

    @property
    def billing_url(self) -> str:
        """A second resource of the same issuer."""
        return "https://billing.disputes.example/api"

    @cached_property
    def log_dir(self) -> Path:
        return self.data_dir / "logs"
