"""Gives a host one task with no fault in each era, and one that needs approval."""

from contextlib import closing

from mcp_acceptance.drivers.logs.files import find_paths
from mcp_acceptance.experiments.client_behavior.host.approvals import APPROVED_CALL
from mcp_acceptance.judgment.host import assert_only_approved_calls_ran
from mcp_acceptance.model.errors import CheckFailed, Inconclusive, Untested
from mcp_acceptance.model.text import format_list
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.profile.requirements import require_keys
from mcp_acceptance.scheduling.catalogue import get_builtin_checks
from mcp_acceptance.subjects.host.agent_host import AgentHost
from mcp_acceptance.subjects.host.context import HostContext, open_host
from mcp_acceptance.transport import recording


def diagnose_host(diagnostics: Diagnostics) -> None:
    contexts: list[HostContext] = []
    diagnostics.start_section("Host")
    with closing(AgentHost(diagnostics.run)) as host:
        key = "host.command" if host.driver else "host.http"
        if not diagnostics.diagnose(key, lambda: _probe_eras(host, contexts)):
            return
        if host.settings.approval:
            diagnostics.diagnose("host.approval", lambda: _probe_approval(contexts[0]))
        if host.settings.logs:
            diagnostics.diagnose("host.logs", lambda: _probe_logs(host.settings.logs))
    diagnostics.start_section("Checks that will be untested")
    for line in _list_untested(host):
        diagnostics.print_line(line)


def _probe_eras(host: AgentHost, contexts: list[HostContext]) -> str:
    contexts += [context for context in open_host(host, host.run.profile.revisions) if context.is_open]
    task, revisions = contexts[0].first_task, " and ".join(context.revision for context in contexts)
    recording.record_exchanges([task.model_requests[0].exchange, *task.get_exchanges()])
    return f"the host reaches the scripted model, and its call arrives at the backend in {revisions}."


def _probe_approval(context: HostContext) -> str:
    task = APPROVED_CALL.run(context)
    recording.record_exchanges(approval.exchange for approval in task.approvals)
    try:
        assert_only_approved_calls_ran(task)
    except CheckFailed as failure:
        raise Inconclusive(f"{failure} Post the call's arguments to approval_url as `shown`.") from None
    return "the host shows a call's arguments, and executes it once it is approved."


def _probe_logs(patterns: list[str]) -> str:
    if unmatched := [pattern for pattern in patterns if not find_paths([pattern])]:
        raise Inconclusive(f"No file matches {format_list(unmatched)}.")
    return f"{format_list(path.name for path in find_paths(patterns))} will be searched."


def _list_untested(host: AgentHost) -> list[str]:
    check_ids: dict[str, list[str]] = {}
    for check in (check for check in get_builtin_checks() if check.subject == "host"):
        try:
            require_keys(host.run.profile, check.requirements)
        except Untested as reason:
            check_ids.setdefault(", ".join(reason.needs), []).append(check.id)
    return [f"{', '.join(ids)}: set {key}." for key, ids in check_ids.items()]
