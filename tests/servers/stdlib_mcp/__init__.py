"""MCP over Streamable HTTP using only the standard library, shared by the calibration servers."""
