"""Experiments on the audit log and the other logs."""
