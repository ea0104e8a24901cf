"""Alternative conforming behaviours. The suite must accept each of them."""

from mcp_reference_server.builds.variants import (  # noqa: F401 - importing registers them
    denials,
    features,
    framing,
    lists,
    logs,
    negotiation,
    throttling,
    tokens,
    writes,
)
