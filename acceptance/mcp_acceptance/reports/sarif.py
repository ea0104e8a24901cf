"""SARIF 2.1.0, in the subset that GitHub code scanning reads."""

import hashlib
import json
import re
from pathlib import PurePath
from urllib.parse import quote

from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.results import Results, Severity, Verdict
from mcp_acceptance.reports import coverage, messages, operations, owasp
from mcp_acceptance.reports.findings import Finding, format_rerun_command, get_findings, get_profile_path
from mcp_acceptance.reports.text import format_line

# Most severe first. GitHub closes an alert that has no result as fixed, so an inconclusive check needs one too.
_LEVELS = {Verdict.FAIL: "error", Verdict.UNSUPPORTED: "warning", Verdict.WARN: "warning", Verdict.INCONCLUSIVE: "note"}
# GitHub shows over 9.0 as critical, 7.0 to 8.9 as high, 4.0 to 6.9 as medium, and 0.1 to 3.9 as low.
_SECURITY_SEVERITIES = {Severity.CRITICAL: "9.5", Severity.HIGH: "8.0", Severity.MEDIUM: "5.5", Severity.LOW: "2.0"}
_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_MAX_DESCRIPTION_LENGTH = 1024


def render_report(results: Results) -> str:
    alerts: dict[str, Finding] = {}
    notifications = []
    for finding in get_findings(results, *_LEVELS, Verdict.UNTESTED):
        # GitHub ignores `suppressions`, so a waived finding must not be a result.
        if finding.first.waived or finding.first.verdict is Verdict.UNTESTED:
            descriptor = {"id": format_line(finding.first.id)}
            notifications.append({"descriptor": descriptor, "level": "warning", "message": _build_outcome(finding)})
        else:
            alerts.setdefault(finding.first.id, finding)
    # An upload replaces the alerts of its category, so a selection must not share one with a full run.
    category = [quote(format_line(part), safe="") for part in (results.target.name, results.selection) if part]
    is_complete = not (results.interrupted or results.target.outage)
    rules = [_build_rule(finding) for finding in alerts.values()]
    metrics = {label: format_line(text) for label, text in operations.get_labelled_values(results)}
    run = {
        "tool": {"driver": {"name": "mcp-acceptance", "version": results.suite_version, "rules": rules}},
        "automationDetails": {"id": f"mcp-acceptance/{'/'.join(category)}/"},
        "invocations": [{"executionSuccessful": is_complete, "toolExecutionNotifications": notifications}],
        "results": [_build_result(results, finding) for finding in alerts.values()],
        "properties": {
            "decision": results.decision,
            "url": format_line(results.target.url),
            "operations": metrics,
            "coverage": coverage.format_summary(results),
        },
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1) + "\n"


def _build_rule(finding: Finding) -> Json:
    check = finding.first
    expected = check.expected or check.id  # GitHub rejects an empty description.
    tags = ["company"] if finding.scenario.is_company_section else ["security"]
    severity = {"security-severity": _SECURITY_SEVERITIES[finding.severity]} if finding.severity else {}
    return {
        "id": format_line(check.id),
        "shortDescription": _build_message(expected, _MAX_DESCRIPTION_LENGTH),
        "fullDescription": _build_message(f"{expected} {messages.format_basis(check)}.", _MAX_DESCRIPTION_LENGTH),
        "help": _build_message(check.remedy or expected),
        "properties": {"tags": [*tags, *owasp.get_risk_ids(finding.scenario.number)], "basis": check.basis, **severity},
    }


def _build_result(results: Results, finding: Finding) -> Json:
    check_id = format_line(finding.first.id)
    region = dict.fromkeys(("startLine", "startColumn", "endLine", "endColumn"), 1)
    return {
        "ruleId": check_id,
        "level": _LEVELS[finding.first.verdict],
        "message": _build_outcome(finding),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": _get_profile_uri(results)}, "region": region}}],
        # GitHub reads only this key. It depends on the id alone, so an alert survives a change of verdict.
        "partialFingerprints": {"primaryLocationLineHash": f"{hashlib.sha256(check_id.encode()).hexdigest()[:16]}:1"},
        "properties": {
            "revisions": finding.revisions,
            "tools": [*map(format_line, finding.tool_names)],
            "rerun": format_line(format_rerun_command(results, finding.first)),
        },
    }


def _get_profile_uri(results: Results) -> str:
    """Code scanning requires a file, relative to the repository's root. A server has none, so this is the profile."""
    path = PurePath(get_profile_path(results) or "results.json")
    return quote(format_line(path.name if path.is_absolute() or ".." in path.parts else path.as_posix()))


def _build_outcome(finding: Finding) -> Json:
    label = messages.VERDICT_LABELS[finding.first.verdict] + " (waived)" * finding.first.waived
    return _build_message(f"{label}: {' '.join(finding.observations)}")


def _build_message(text: str, max_length: int = 4000) -> Json:
    """In SARIF's plain text, brackets make a link and braces a placeholder. Escaping at most doubles the length."""
    escaped = re.sub(r"[\\\[\]]", r"\\\g<0>", format_line(text, max_length // 2))
    return {"text": escaped.replace("{", "{{").replace("}", "}}")}
