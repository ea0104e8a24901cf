"""Tries each credential, step and tool of a profile, and finds the misconfigurations that would look like a verdict."""
