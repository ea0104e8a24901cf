"""Experiments on a gateway, seen from both sides: from the caller's, and from the suite's own backend."""
