"""The profile: maps each role and step to one target."""
