"""What becomes of a stream whose token expires or is revoked."""

from dataclasses import dataclass

from mcp_acceptance.model.exchange import Exchange


@dataclass(frozen=True, kw_only=True)
class StreamObservation:
    exchange: Exchange
    closed_after: float | None
    """Seconds from the expiry or the revocation. None if it was still open at `timeout`."""
    timeout: float
    is_control_open: bool
    """Whether a stream of a valid token, opened at the same time, outlasted it."""
