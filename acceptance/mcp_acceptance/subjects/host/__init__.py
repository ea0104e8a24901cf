"""Drives an agent host: submits its tasks, and collects what the mock servers recorded of each."""
