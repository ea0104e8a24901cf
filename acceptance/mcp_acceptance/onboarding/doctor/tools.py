"""Diagnoses each `[tools]` entry, and lists the coverage that a run would reach."""

import difflib
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.tool_entries.plans import EntryPlan, get_entry_plan
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.onboarding.doctor.reads import iter_argument_variants, send_candidate
from mcp_acceptance.onboarding.editing import Key
from mcp_acceptance.onboarding.inference.vocabulary import split_words
from mcp_acceptance.profile.requirements import RECORD
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.profile.tool_mapping import map_tools
from mcp_acceptance.reports.text import format_count, format_names, format_tool_name

_UNMAPPED_REASON = "Until [tools] has an entry for each, the decision is at best `incomplete`."
_MAX_LISTED_TOOLS = 20
_MAX_PRECEDING_WRITES = {"read": 8, "write": 3}


def diagnose_tools(diagnostics: Diagnostics, context: RevisionContext, unusable_types: set[str]) -> None:
    """`unusable_types` are the record types of which no record was created."""
    profile, record_types = context.profile, dict(context.profile.records)
    # An entry is tried on a record of every type, and one whose id is unproven could not be deleted.
    for name in unusable_types - {DEFAULT_TYPE}:
        del profile.records[name]
    try:
        # A write may show only in a read that has been completed first.
        for key, (_, entry) in sorted(profile.tool_entries.items(), key=lambda item: item[1][1].access == "write"):
            if entry.access:
                has_records = unusable_types.isdisjoint([DEFAULT_TYPE, entry.record])
                diagnostics.diagnose(key, partial(_probe_entry, diagnostics, context, key, has_records=has_records))
    finally:
        profile.records.update(record_types)


def print_coverage(diagnostics: Diagnostics, context: RevisionContext, *, can_write: bool) -> None:
    """A tool counts as tested unless every step and entry that names it failed its diagnosis."""
    if not context.has_capability("tools") or context.run.clock.outage:
        return
    failures = {
        key: message
        for subject, message in diagnostics.failures.items()
        for key in subject.split(", ")
        if can_write or subject in diagnostics.problems
    }
    rows = map_tools(context.profile, context.owner.get_listing("tools").items)
    tools_by_reason: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for row in rows:
        name = format_tool_name(row.tool, row.action)
        if not row.profile_keys:
            tools_by_reason["unmapped", _UNMAPPED_REASON].append(name)
        elif row.exclusion_reason:
            tools_by_reason["excluded", row.exclusion_reason].append(name)
        elif failures.keys() >= set(row.profile_keys):
            tools_by_reason["untested", failures[row.profile_keys[0]]].append(name)
    counts = Counter(status for (status, _), names in tools_by_reason.items() for _ in names)
    diagnostics.print_heading(
        f"Expected coverage{', at best' * (not can_write)}: {len(rows) - counts.total()} of"
        f" {format_count(len(rows), 'tool')} tested"
        + "".join(f", {counts[status]} {status}" for status in sorted(counts))
    )
    for (status, reason), names in sorted(tools_by_reason.items()):
        diagnostics.print_line(f"{status}: {format_names(names, _MAX_LISTED_TOOLS)}. {reason}")


def _probe_entry(diagnostics: Diagnostics, context: RevisionContext, key: str, *, has_records: bool) -> str:
    if not has_records:
        raise Untested(reason="No record was created to try it on.")
    try:
        plan = get_entry_plan(context, key)
    except Untested as reason:
        if finding := _find_read_arguments(diagnostics, context, key):
            return finding
        plan = _find_preceding_write(diagnostics, context, key, reason)
    if plan.limitation:
        plan = _find_preceding_write(diagnostics, context, key, plan.limitation)
    if plan.makes_copies:
        return f"The owner's call copied a {plan.record_type} record."
    if plan.changed_fields:
        fields = format_names(sorted({path or "the result" for _, path in plan.changed_fields}))
        return f"The owner's call changed {fields} of a {plan.record_type} record."
    for entry in context.run.cleanup_registry.created:
        if plan.control.shows(entry.record):
            return f"The owner's call shows a {entry.record.record_type} record."
    if context.profile.tool_entries[key][1].after:
        return "The owner's call was served."
    return _find_read_arguments(diagnostics, context, key) or (
        "The owner's call was served. It shows no record of this run, so it cannot prove isolation."
    )


def _find_preceding_write(diagnostics: Diagnostics, context: RevisionContext, key: str, reason: Untested) -> EntryPlan:
    """Propose the confirmed write `after` which the entry works, as `unpublish` does after `publish`."""
    entries, (tool, entry) = context.profile.tool_entries, context.profile.tool_entries[key]
    steps = [context.for_record_type(name).entry_steps.get(key) for name in context.record_types]
    names_record = any(step and step.placeholders & {"id", "marker"} for step in steps)
    if (
        entry.after
        or entry.record is False
        or not names_record
        or any(other.after == key for _, other in entries.values())
    ):
        raise Inconclusive(str(reason))
    writes = [
        other_key
        for other_key, (other_tool, other) in entries.items()
        if other.access == "write" and other_key != key and not other.after and _are_related(tool, other_tool)
    ]
    for candidate in difflib.get_close_matches(key, writes, _MAX_PRECEDING_WRITES[str(entry.access)], cutoff=0):
        entry.after = candidate
        with suppress(Untested, NotApplicable):
            if not (plan := get_entry_plan(context, key)).limitation:
                diagnostics.propose((*_get_entry_path(context, key), "after"), candidate)
                return plan
    entry.after = None
    raise Inconclusive(str(reason))


def _are_related(tool: str, other_tool: str) -> bool:
    has_common_word = not set(split_words(tool)).isdisjoint(split_words(other_tool))
    return has_common_word or bool(difflib.get_close_matches(tool, [other_tool]))


def _get_entry_path(context: RevisionContext, key: str) -> Key:
    tool, entry = context.profile.tool_entries[key]
    return "tools", tool, [other is entry for other in context.profile.tools[tool]].index(True)


def _find_read_arguments(diagnostics: Diagnostics, context: RevisionContext, key: str) -> str | None:
    """Propose the `record` and `arguments` with which a read shows a record. A write is never varied."""
    tool, entry = context.profile.tool_entries[key]
    if entry.access != "read" or entry.record is False or entry.pin or entry.after or entry.ids_from:
        return None
    for owner in map(context.owner.for_record_type, [entry.record] if entry.record else context.record_types):
        for arguments in (
            iter_argument_variants(owner, tool, entry.arguments, "entry") if owner.context.has(RECORD) else ()
        ):
            record = owner.get_readable_record()
            response = send_candidate(owner, Step(tool=tool, arguments=arguments), record)
            if response.outcome is Outcome.SERVED and response.shows(record) and diagnostics.can_propose(arguments):
                path = _get_entry_path(context, key)
                if arguments != entry.arguments:
                    diagnostics.propose((*path, "arguments"), arguments)
                if context.profile.records and not entry.record:
                    diagnostics.propose((*path, "record"), record.record_type)
                return f"The owner's call shows a {record.record_type} record."
    return None
