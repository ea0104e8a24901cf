"""Tool coverage and severity in each format, in the comparison and in `diff`."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest

from mcp_acceptance import check
from mcp_acceptance.model.results import ToolCoverage
from mcp_acceptance.reports import comparison, html, junit, markdown, sarif, worksheet
from mcp_acceptance.reports.changes import ChangeKind
from mcp_acceptance.reports.missing_tables import suggest_tables
from mcp_acceptance.scheduling.catalogue import get_builtin_checks, get_check
from sample_results import make_covered, make_outage, make_results
from test_diff import list_changes
from test_report_formats import render_summary

RENDERERS = [render_summary, html.render_report, markdown.render_report, worksheet.render_report]
LEAKING = make_covered(
    5, excluded=1, leaking=["export_ticket_1"], verdicts={"contract.listings": "fail", "audience.reader": "warn"}
)


@pytest.mark.parametrize("render", RENDERERS)
def test_each_format_shows_the_coverage_and_the_reason_for_an_exclusion(render):
    text = render(make_covered(53, excluded=5))

    assert "48 of 53 tools tested, 5 excluded" in text
    assert "Not granted to agents." in text


@pytest.mark.parametrize("render", RENDERERS)
def test_results_without_coverage_show_it_as_unknown(render):
    assert "Tool coverage unknown" in render(make_results())


@pytest.mark.parametrize("render", [render_summary, markdown.render_report])
def test_an_incomplete_decision_names_the_tools_and_the_commands(render):
    text = render(make_covered(4, unmapped=1, untested=1)).replace("\\_", "_")

    assert "never called: close_ticket_2." in text and "mcp-acceptance init 'my profiles/acme.toml'" in text
    assert "verdict on: reassign_ticket_3." in text and "mcp-acceptance doctor 'my profiles/acme.toml'" in text


def test_an_incomplete_decision_says_that_the_tools_could_not_be_listed():
    results = make_covered(1, unmapped=1).model_copy(update={"coverage": None})

    assert "INCOMPLETE  The tools could not be listed" in render_summary(results)


def test_the_coverage_csv_has_a_row_for_each_action_with_failures_first():
    results = LEAKING.model_copy(deep=True)
    results.coverage.append(ToolCoverage(tool="items", action="purge", status="unmapped"))

    rows = list(csv.DictReader(io.StringIO(worksheet.render_coverage(results))))

    assert len(rows) == 6
    assert [(row["Tool"], row["Action"], row["Status"], row["4. Tenant isolation"]) for row in rows[:3]] == [
        ("export_ticket_1", "", "tested", "fail"),
        ("items", "purge", "unmapped", ""),
        ("get_ticket_4", "", "excluded", ""),
    ]


@pytest.mark.parametrize("render", [render_summary, html.render_report, markdown.render_report])
def test_a_tenant_leak_precedes_a_listing_error(render):
    text = render(LEAKING)

    assert text.index("isolation.read-by-id") < text.index("contract.listings")
    assert "1 critical, 1 low" in text


def test_ci_formats_carry_the_severity_and_a_warning_is_low():
    rules = json.loads(sarif.render_report(LEAKING))["runs"][0]["tool"]["driver"]["rules"]
    failure = ElementTree.fromstring(junit.render_report(LEAKING)).find("*[@name='04 Tenant isolation']//failure")

    assert {rule["id"]: rule["properties"]["security-severity"] for rule in rules} == {
        "isolation.read-by-id": "9.5",
        "contract.listings": "2.0",
        "audience.reader": "2.0",
    }
    assert failure.get("message").startswith("Failed (critical)") and "Tools: export_ticket_1\n" in failure.text


def test_a_check_has_its_declared_severity_or_its_scenarios():
    severities = {builtin.id: builtin.severity for builtin in get_builtin_checks()}
    default, declared = (
        get_check(check("acme.a", remedy="Fix.", **options)(lambda: None)) for options in ({}, {"severity": "high"})
    )

    check_ids = ("isolation.read-by-id", "contract.listings", "audience.metadata", "expiry.stream")
    assert [severities[check_id] for check_id in check_ids] == ["critical", "medium", "low", "low"]
    assert (default.severity, declared.severity) == ("medium", "high")
    with pytest.raises(ValueError, match="urgent"):
        check("acme.a", remedy="Fix.", severity="urgent")


def test_the_tables_that_enable_the_most_checks_come_first():
    results = make_results(dict.fromkeys(("audit", "isolation", "timeout", "schema.baseline"), "untested"))
    needs = {"audit": ["audit.files"], "isolation": ["identities.outsider", "steps.get"], "timeout": ["steps.create"]}
    for result in results.checks:
        result.needs = needs.get(result.id.split(".")[0], ["--baseline"])

    assert suggest_tables(results) == [
        ("[identities.outsider]; [steps] with get, create", "16 checks, such as isolation.read-by-id"),
        ("[audit] with files", "5 checks, such as audit.allowed-call"),
        ("the option --baseline", "schema.baseline"),
    ]


@pytest.mark.parametrize(
    ("passing", "failing", "expected"),
    [
        (make_covered(50, excluded=45, name="A"), 50, "Tools tested: A 5 of 50, B 50 of 50."),
        (make_results(name="A"), 50, "Tools tested: A unknown, B 50 of 50."),
        (make_covered(5, verdicts={"isolation.send": "untested"}, name="A"), 5, "A has no verdict on isolation.send."),
        (make_covered(5, name="A"), 50, None),
    ],
)
def test_a_comparison_says_when_a_pass_outranks_a_more_thorough_failure(passing, failing, expected):
    page = comparison.build_comparison([make_covered(failing, verdicts={"isolation.send": "fail"}, name="B"), passing])

    assert page.tables[0].rows[1][2].text == f"{failing} of {failing}"
    notice = f"A ranks above B, whose failures come from more thorough tests. {expected}"
    assert page.notices == ([notice] if expected else [])


@pytest.mark.parametrize(
    ("previous", "current", "kind"),
    [
        (None, "unmapped", ChangeKind.LOST_COVERAGE),
        (None, "untested", ChangeKind.LOST_COVERAGE),
        ("tested", "untested", ChangeKind.LOST_COVERAGE),
        ("tested", "excluded", ChangeKind.LOST_COVERAGE),
        ("tested", None, ChangeKind.LOST_COVERAGE),
        ("excluded", "unmapped", ChangeKind.LOST_COVERAGE),
        (None, "excluded", ChangeKind.NEW_EXCLUSION),
        ("unmapped", "tested", ChangeKind.NEWLY_TESTED),
        ("unmapped", "unmapped", None),
        ("unmapped", None, None),
    ],
)
def test_each_change_of_a_tools_status_is_classified(previous, current, kind):
    old, new = (
        make_results(coverage=[ToolCoverage(tool="export", status=status)] if status else [])
        for status in (previous, current)
    )

    expected = [(kind, kind is ChangeKind.LOST_COVERAGE)] if kind else []
    assert [(found, is_regression) for found, _, is_regression in list_changes(old, new)] == expected


def test_against_results_without_coverage_only_a_new_tool_is_lost_coverage():
    new = make_results(coverage=[ToolCoverage(tool=name, status="unmapped") for name in ("get_ticket", "export")])

    assert list_changes(make_results(), new) == [(ChangeKind.LOST_COVERAGE, "tool export", True)]


def test_unknown_coverage_is_lost_unless_an_outage_explains_it():
    assert list_changes(make_covered(5), make_results()) == [(ChangeKind.LOST_COVERAGE, "every tool", True)]
    assert list_changes(make_covered(5), make_outage()) == [(ChangeKind.OUTAGE, "Acme Helpdesk", True)]


def test_a_failure_that_spreads_to_another_tool_is_a_regression():
    old, new = make_covered(5, leaking=["get_ticket_0"]), make_covered(5, leaking=["get_ticket_0", "get_ticket_4"])

    assert list_changes(old, new) == [(ChangeKind.NEW_FAILURE, "isolation.read-by-id", True)]
    assert list_changes(new, old) == []
