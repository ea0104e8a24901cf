"""Calls the tools that `[tools]` names."""
