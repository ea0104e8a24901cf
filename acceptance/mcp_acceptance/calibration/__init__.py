"""Measures the suite itself, on servers whose defects are known and on servers known to have none."""
