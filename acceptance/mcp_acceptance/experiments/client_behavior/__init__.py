"""Experiments on a client of the mock backend: a gateway or an agent host."""
