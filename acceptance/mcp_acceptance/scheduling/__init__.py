"""Starts experiments, grants exclusive resources, and collects the verdicts."""
