"""Broken safeguards, one module for each scenario."""

from mcp_reference_server.builds.defects import (  # noqa: F401 - importing registers them
    approval,
    audience,
    audit,
    backoff,
    comments,
    contract,
    controls,
    expiry,
    idempotency,
    injection,
    isolation,
    revocation,
    schema,
    timeout,
    tool_entries,
)
