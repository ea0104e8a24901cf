"""Judges the audit entry of a call, and a search of the logs."""

import re
from collections.abc import Iterable, Mapping

from mcp_acceptance.judgment.assertions import assert_that, select_reason
from mcp_acceptance.model.audit import AuditEntry, LogLeak, LogSearch, Match
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.text import capitalize, format_excerpt, format_list

_WARNINGS = {
    Match.CONTENT: "The log keeps no trace id from the caller: a call can be found only by its content or its tool.",
    Match.TIMING: "The log has denials, but no trace id by which to correlate them with their calls.",
}


def assert_entry_exists(entry: AuditEntry, description: str) -> Evidence:
    """`description` names the call, as in "the approved call"."""
    if not entry.match and entry.no_verdict:
        raise entry.no_verdict
    assert_that(entry.match, f"the audit log has no entry for {description}, which got {entry.exchange}.", entry)
    warnings = tuple(warning for match, warning in _WARNINGS.items() if match is entry.match)
    return Evidence((entry.exchange,), capitalize(f"{description} has an audit entry."), warnings)


def assert_denial_audited(entry: AuditEntry, description: str) -> Evidence:
    warnings = assert_entry_exists(entry, description).warnings
    outcome = format_excerpt(", ".join(entry.get_values("outcome"))) or "missing"
    message = f"{description} got {entry.exchange}, and the outcome in its audit entry is {outcome}"
    assert_that(entry.is_denial, f"{message}, which does not match audit.denied.", entry)
    return Evidence((entry.exchange,), capitalize(f"{message}."), warnings)


def assert_not_logged(search: LogSearch, leaks: Iterable[LogLeak], description: str) -> Evidence:
    """`leaks` are those of `search` that count. `description` names what was searched for."""
    findings = [str(leak) for leak in leaks]
    assert_that(not findings, f"{format_list(findings)}.", *search.exchanges)
    if search.errors:
        raise select_reason(search.errors)
    unchanged = format_list(search.unchanged_logs)
    if not search.searched_logs:
        raise Inconclusive(f"No log grew during the run: {unchanged}.")
    summary = f"Searched {format_list(search.searched_logs)} for {description}, and found none."
    suffix = f" Not searched, since it did not grow: {unchanged}." if unchanged else ""
    return Evidence(search.exchanges, summary + suffix, search.warnings)


def find_field_faults(entry: AuditEntry, expected: Mapping[str, str | None]) -> list[str]:
    """Describe each field of `expected` that is missing or wrong. None stands for any value."""
    faults = []
    for name, expected_value in expected.items():
        values, is_match = entry.get_values(name), _is_same_tool if name == "tool" else has_name
        if not values:
            faults.append(f"the {name} is missing")
        elif expected_value and not any(is_match(value, expected_value) for value in values):
            faults.append(f"the {name} is {format_excerpt(values[0])}, not {expected_value}")
    return faults


def has_name(logged: str, name: str) -> bool:
    """A log may qualify a name, as in "user:svc-eval"."""
    return bool(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", logged, re.I))


def _is_same_tool(logged: str, called: str) -> bool:
    """A log may drop a gateway's prefix from a tool's name."""
    shorter, longer = sorted((re.sub(r"[\W_]+", "-", name.lower()) for name in (logged, called)), key=len)
    return has_name(logged, called) or longer == shorter or ("-" in shorter and longer.endswith(f"-{shorter}"))
