"""Measures what a call changed, whatever its response said."""
