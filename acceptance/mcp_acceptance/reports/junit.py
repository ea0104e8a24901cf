"""JUnit XML: a suite for each scenario, and a case for each check in each revision."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from mcp_acceptance.model.results import CheckResult, Results, Verdict
from mcp_acceptance.reports import coverage, messages, operations
from mcp_acceptance.reports.findings import format_rerun_command, get_tool_names
from mcp_acceptance.reports.text import escape_control_characters, format_line

_OUTCOMES = {
    Verdict.FAIL: "failure",
    Verdict.INCONCLUSIVE: "error",
    Verdict.UNSUPPORTED: "skipped",
    Verdict.UNTESTED: "skipped",
    Verdict.NOT_APPLICABLE: "skipped",
}


def render_report(results: Results) -> str:
    root = Element("testsuites", name=format_line(results.target.name), time=f"{results.seconds:.3f}")
    for scenario in results.scenarios:
        # CI systems track tests by suite name, and the number of a company section varies between runs.
        name = format_line(scenario.name if scenario.is_company_section else f"{scenario.number:02} {scenario.name}")
        suite = SubElement(root, "testsuite", name=name, timestamp=results.started.isoformat(timespec="seconds"))
        suite.extend(_build_case(results, check, name, scenario.required) for check in scenario.checks)
    # Without this case, a run that is incomplete, or rejected for what is not offered, would show as green.
    verdict = SubElement(_add_decision_suite(root, results), "testcase", classname="Decision")
    verdict.set("name", "the target is accepted")
    if results.decision != "accepted":
        message = format_line(" ".join(messages.get_decision_reasons(results)))
        SubElement(verdict, "failure", type=results.decision.value, message=message)
    for group in (root, *root):
        for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            group.set(total, str(len(list(group.iter(tag)))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add_decision_suite(root: Element, results: Results) -> Element:
    suite = SubElement(root, "testsuite", name="Decision")
    values = [*operations.get_labelled_values(results), ("Tool coverage", coverage.format_summary(results))]
    properties = SubElement(suite, "properties")
    properties.extend(Element("property", name=label, value=format_line(text)) for label, text in values)
    return suite


def _build_case(results: Results, check: CheckResult, suite: str, required: bool) -> Element:
    name = f"{check.id}[{check.revision}]" if check.revision else check.id
    case = Element("testcase", classname=suite, name=format_line(name), time=f"{check.seconds:.3f}")
    label = messages.VERDICT_LABELS[check.verdict]
    if check.verdict is Verdict.FAIL and check.severity:
        label += f" ({check.severity})"
    outcome = _OUTCOMES.get(check.verdict)
    if outcome in ("failure", "error") and (check.waived or not required):
        outcome, label = "skipped", f"{label}, but {'waived' if check.waived else 'not required'}"
    message = format_line(f"{label}: {check.observed}")
    if outcome == "skipped":
        SubElement(case, outcome, message=message)
    elif outcome:
        tools = f"Tools: {', '.join(names)}\n" if (names := get_tool_names(check)) else ""
        SubElement(case, outcome, type=check.verdict.value, message=message).text = escape_control_characters(
            f"{tools}Expected: {check.expected}\nObserved: {check.observed}\nBasis: {messages.format_basis(check)}\n"
            f"Remedy: {check.remedy}\nRerun: {format_rerun_command(results, check)}"
        )
    elif check.verdict is Verdict.WARN:
        SubElement(case, "system-out").text = message
    return case
