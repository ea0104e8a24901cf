"""A card-disputes MCP server that passes the acceptance suite, with defects and variants for calibration."""
