"""The draft profile that a run with only a URL writes to its report directory."""

import hashlib
import shlex
from pathlib import Path

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import NoVerdict
from mcp_acceptance.model.store import write_atomically
from mcp_acceptance.onboarding.document import add_blocks
from mcp_acceptance.onboarding.drafting import iter_table_blocks, iter_tool_blocks, start_draft
from mcp_acceptance.onboarding.server_description import describe_server
from mcp_acceptance.reports.text import escape_control_characters

FILE_NAME = "profile.toml"
_HEADER = "## Draft {}: the next run into this directory replaces this file, unless you have changed it.\n"


def write_run_draft(run_context: RunContext, contexts: list[RevisionContext], output_directory: Path) -> str:
    """Write the draft, and return the closing line. It is empty where the target could not be reached."""
    denial = next((exchange for exchange in run_context.http_client.history if exchange.status in (401, 403)), None)
    if run_context.clock.is_halted or not (contexts or denial):
        return ""
    # With the clock halted nothing more is sent, so the description has only what the run has seen.
    run_context.clock.declare_outage("The run is over.")
    try:
        server = describe_server(run_context, contexts, denial)
    except NoVerdict:
        return ""
    path = output_directory / FILE_NAME
    if path.exists() and not _is_unedited(path):
        summary = f"{path} is yours, and is left as it is. To use it: mcp-acceptance run {shlex.quote(str(path))}"
    else:
        profile, redact = run_context.profile, run_context.secrets.redact_text
        text = start_draft(profile.endpoint, run_context, server)
        if not server.error:
            text = add_blocks(text, iter_table_blocks(text, server, profile), redact)
            text = add_blocks(text, iter_tool_blocks(text, server, profile, assume_confirmed=True), redact)
        write_atomically(path, _add_digest_header(text))
        summary = (
            f"A profile has been drafted. To confirm its suggestions: mcp-acceptance init {shlex.quote(str(path))}"
        )
    return escape_control_characters(summary)


def _add_digest_header(text: str) -> str:
    return _HEADER.format(hashlib.sha256(text.encode()).hexdigest()[:8]) + text


def _is_unedited(path: Path) -> bool:
    text = path.read_text(encoding="utf-8", errors="replace")
    return text == _add_digest_header(text.partition("\n")[2])
