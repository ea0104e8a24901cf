"""Experiments in which one tenant or user tries to reach what is another's."""
