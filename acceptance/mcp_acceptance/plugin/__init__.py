"""The pytest plugin: options, fixtures, and the mapping from test reports to verdicts."""
