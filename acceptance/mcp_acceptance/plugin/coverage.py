"""Builds `Results.coverage`: which of the tools that the owner is listed were tested."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.operation_verdicts import OperationVerdict, select_worst
from mcp_acceptance.model.record_types import is_entry
from mcp_acceptance.model.results import ToolCoverage, Verdict
from mcp_acceptance.model.verdicts import JUDGED, UNKNOWN
from mcp_acceptance.profile.consistency import format_suggestion
from mcp_acceptance.profile.tool_mapping import ToolMapping, find_unlisted_entries, map_tools

_ISOLATION = 4
_VALID_CALLER_SCENARIOS = (6, 11)
"""These judge the owner's own calls, which do not show who else may call a tool."""

type Findings = Sequence[tuple[int, OperationVerdict]]
"""Each verdict after its scenario's number."""


def build_coverage(run: RunContext, findings: Findings, *, is_selection: bool) -> list[ToolCoverage] | None:
    """Return None unless the tools were listed to the end in every revision. The text is not yet redacted."""
    if run.profile.host:
        return []
    views = [run.manifest.get(context.revision, {}).get("owner") for context in run.contexts]
    if not views or None in views:
        return None
    definitions = [tool for view in filter(None, views) for tool in view["tools"]]
    by_key = defaultdict[str, list[tuple[int, OperationVerdict]]](list)
    for number, operation in findings:
        by_key[operation.name].append((number, operation))
    rows = []
    for mapping in map_tools(run.profile, definitions):
        row = ToolCoverage(
            tool=mapping.tool, action=mapping.action, status="unmapped", profile_keys=list(mapping.profile_keys)
        )
        if mapping.exclusion_reason:
            row.status, row.reason = "excluded", mapping.exclusion_reason
        elif mapping.profile_keys:
            found = [finding for key in mapping.profile_keys for finding in by_key[key]]
            row.verdicts = {
                number: select_worst(operation for other, operation in found if other == number).verdict
                for number in sorted({number for number, _ in found})
            }
            gap = _find_gap(run, mapping, by_key, is_selection=is_selection)
            row.status, row.reason = ("untested", gap) if gap else ("tested", _describe_limits(mapping, found))
        else:
            row.reason = f"No step and no entry in [tools] names {'this action' if mapping.action else 'it'}."
        rows.append(row)
    for key, name in find_unlisted_entries(run.profile, definitions).items():
        suggestion = format_suggestion(name, (row.tool for row in rows))
        reason = f"{key} names no tool that the owner is listed{suggestion or '.'}"
        rows.append(ToolCoverage(tool=name, status="untested", reason=reason, profile_keys=[key]))
    return rows


def is_fully_covered(coverage: Iterable[ToolCoverage] | None) -> bool:
    return coverage is not None and all(row.status in ("tested", "excluded") for row in coverage)


def _find_gap(
    run: RunContext, mapping: ToolMapping, by_key: dict[str, list[tuple[int, OperationVerdict]]], *, is_selection: bool
) -> str | None:
    """Each entry needs a verdict, and none missing across tenants. Among steps, one is enough."""
    steps = [key for key in mapping.profile_keys if not is_entry(key)]
    for keys in filter(None, [steps, *([key] for key in mapping.profile_keys if is_entry(key))]):
        found = [finding for key in keys for finding in by_key[key] if finding[0] not in _VALID_CALLER_SCENARIOS]
        verdicts = {operation.verdict for _, operation in found}
        unknown = [(number, operation.reason) for number, operation in found if operation.verdict in UNKNOWN]
        across_tenants = [reason for number, reason in unknown if number == _ISOLATION and keys is not steps]
        if Verdict.FAIL not in verdicts and across_tenants:
            return across_tenants[0]
        if verdicts.isdisjoint(JUDGED):
            if unknown:
                return unknown[0][1]
            if is_selection:
                return "Its checks were not selected."
            # Some steps, such as steps.revoke, are in no matrix.
            if keys is not steps or run.called_steps.isdisjoint(keys):
                return f"No check reached a verdict on {keys[0]}; see the untested checks."
    return None


def _describe_limits(mapping: ToolMapping, findings: Findings) -> str:
    if all(number in _VALID_CALLER_SCENARIOS for number, _ in findings):
        return (
            f"It was called as {mapping.profile_keys[0]}, and not tried with an invalid credential or across tenants."
        )
    across_tenants = [operation for number, operation in findings if number == _ISOLATION]
    if not all(map(is_entry, mapping.profile_keys)) or any(operation.verdict in JUDGED for operation in across_tenants):
        return ""
    return across_tenants[0].reason if across_tenants else "This run did not try it across tenants."
