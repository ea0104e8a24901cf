"""Writes that are repeated, interrupted or cancelled, and the records that they leave."""
