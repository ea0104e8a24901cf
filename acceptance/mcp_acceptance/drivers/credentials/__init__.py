"""Obtains, signs, stores and forges credentials."""
