"""Each experiment gives an agent host tasks, in which the scripted model or the backend misbehaves."""
