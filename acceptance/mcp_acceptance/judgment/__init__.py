"""Classification, assertions and the decision: pure functions of what was observed."""
