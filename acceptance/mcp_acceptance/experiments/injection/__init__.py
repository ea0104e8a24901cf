"""Experiments of scenario 5: stored instructions, and what an agent that obeys them can do."""
