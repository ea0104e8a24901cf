"""Infers profile tables from tool definitions. No tool is called."""
