"""Starts a run's journal, and first undoes what earlier runs on the same target left."""

from contextlib import suppress

from mcp_acceptance.drivers.cleanup import clean_up_records, restore_entries
from mcp_acceptance.drivers.journal import Journal
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.subjects.server import open_server


def start_journal(run: RunContext) -> int:
    """Return how many changes earlier runs had left. `run.close` closes the journal."""
    steps = run.profile.steps
    # Behind a gateway the records are in the suite's own backend.
    if run.profile.upstream or not (steps.create or steps.prepare_risky or steps.change_schema):
        return 0
    journal = run.cleanup_registry.journal = Journal(run.profile)
    if changes := journal.adopt_abandoned():
        with suppress(NoVerdict):
            open_server(run, run.profile.revisions)
        if run.contexts:
            restore_entries(run, changes)
            clean_up_records(run)
    return len(changes)
