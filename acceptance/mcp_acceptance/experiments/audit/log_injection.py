"""Sends line breaks in arguments, and looks for what follows them as a record of its own."""

from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.logs.reader import AuditReader, is_export_filtered
from mcp_acceptance.drivers.records import MARKER_PREFIX, generate_canary
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.audit.calls import Send
from mcp_acceptance.experiments.audit.entries import get_audit_resources, wait_for_later_entry
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.model.errors import Untested
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.profile.requirements import ANY_CALL


@dataclass(frozen=True)
class LogInjection:
    exchanges: tuple[Exchange, ...]
    forged_line: str
    is_forged: bool
    is_log_current: bool
    """Whether the log showed a later call."""


@experiment(requires=["audit.files", ANY_CALL], exclusive=get_audit_resources)
def LOG_INJECTION(context: RevisionContext) -> LogInjection:
    owner, prefix, suffix = context.owner, generate_canary("nb"), generate_canary("na")
    forged_line = f'{{"forged":"{suffix}"}}'
    text = f"{prefix}\n{forged_line}\r\n"

    def write_record(field: str) -> StepResponse:
        start = generate_canary(MARKER_PREFIX) if field == "marker" else "{}"
        return owner.write_record(owner.build_record(**{field: f"{start} {text}"}), EXPECT_DENIAL)

    sends: list[Send] = []
    if context.has("steps.create"):
        # Separate calls, since a title with a line break may be rejected.
        has_text = "text" in context.get_step("create").placeholders
        sends += [partial(write_record, field) for field in (["marker", "text_template"] if has_text else ["marker"])]
    for step in (step for step in ("search", "get") if context.has(f"steps.{step}") and owner.get_tool_name(step)):
        sends.append(partial(owner.run_step, step, None, EXPECT_DENIAL, marker=text, id=text))
    if not sends:
        raise Untested("steps.search", reason="No step sends text that could hold a line break.")
    position = context.run.log_files.get_position()
    responses = [context.send_until_conclusive(send) for send in sends]
    context.clock.sleep(context.policy.settle)
    is_log_current = wait_for_later_entry(owner)
    calls = [] if is_export_filtered(context.profile, "marker") else responses
    is_forged = any(prefix not in record.raw for record in AuditReader(owner, position, [suffix], calls).read_records())
    return LogInjection(tuple(response.exchange for response in responses), forged_line, is_forged, is_log_current)
