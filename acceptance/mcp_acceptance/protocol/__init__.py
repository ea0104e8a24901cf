"""MCP over Streamable HTTP in both eras: sessions, negotiation, listings and streams."""
