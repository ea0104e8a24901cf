"""Immutable types and the results format. Nothing here imports another package of the suite."""
