"""Experiments of scenario 9: the risky action with no approval, and with one that does not cover it."""
