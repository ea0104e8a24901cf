"""Reads the target's audit log and other log files."""
