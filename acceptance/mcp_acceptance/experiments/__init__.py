"""Experiments that several checks share. They observe; the checks judge."""
