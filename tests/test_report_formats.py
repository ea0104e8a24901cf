import csv
import io
import json
import shlex
from datetime import date
from xml.etree import ElementTree

import pytest
from rich.console import Console

from mcp_acceptance.model.results import Measurements, Probe, Timeline
from mcp_acceptance.reports import charts, html, junit, markdown, sarif, worksheet
from mcp_acceptance.reports.files import replace_reports
from mcp_acceptance.reports.target_status import TargetStatus, build_status_overview
from mcp_acceptance.reports.terminal import print_summary
from mcp_acceptance.reports.text import format_seconds
from sample_results import NEW, OLD, URL, make_outage, make_results

MIXED = make_results(
    {
        "isolation.search": "fail",
        "audit.no-echo": "fail",
        "expiry.stream": "warn",
        "schema.output": "inconclusive",
        "timeout": "untested",
        "idempotency": "unsupported",
    },
    waivers=[
        ("audit.no-echo", "Due in March", date(2027, 3, 31)),
        ("audience.reader", "Fixed long ago", date(2027, 3, 31)),
        ("isolation.search", "Expired", date(2026, 1, 1)),
        ("timeout.retry", "Never judged", date(2027, 3, 31)),
    ],
    left_behind=["ticket 17"],
)


def render_summary(results, output_directory=None):
    text = io.StringIO()
    print_summary(results, Console(file=text, width=200), output_directory)
    return text.getvalue()


def test_the_summary_shows_each_item_once(tmp_path):
    text = render_summary(MIXED, tmp_path)

    for expected in (
        "FAILED isolation.search",
        "FAILED (waived) audit.no-echo",
        "Fix the isolation safeguard.",
        "The control failed: HTTP 503. (schema.output)",
        "[steps] with timeout: 4 checks, such as timeout.lookup",
        "audience.reader: stale",
        "isolation.search: expired on 2026-01-01",
        "timeout.retry: refused",
        "ticket 17",
        "Decision: REJECTED  Failed: Tenant isolation. Inconclusive: Schema drift. Not tested: Timeout on a write.\n",
        "Due in March (until 2027-03-31)",
        str(tmp_path / "report.html"),
    ):
        assert text.count(expected) == 1, expected


def test_the_summary_stays_short_when_nearly_everything_is_untested():
    results = make_results({"*": "untested", "contract": "pass"})
    for check in results.checks:
        check.needs = [f"steps.{check.id}"] if check.needs else []

    text = render_summary(results)

    assert len(text.splitlines()) < 45
    assert "76 checks in scenarios 1, 2" in text
    assert "and 72 more: 76 checks" in text


def test_a_missing_key_contract_is_a_reason_only_where_the_policy_requires_one():
    results = make_results({"idempotency": "unsupported"}, policy={"required": [8]}, decision="rejected")

    assert "REJECTED  Not offered: Idempotency keys." in render_summary(results)


def test_markdown_gives_a_command_that_reruns_the_finding():
    command = markdown.render_report(MIXED).split("```sh\n")[1].splitlines()[0]

    profile = "--profile=my profiles/acme.toml"
    assert shlex.split(command) == ["pytest", f"--target={URL}", profile, "-k", "isolation.search", f"--revision={NEW}"]


def test_the_worksheet_has_a_filled_row_for_each_scenario():
    rows = list(csv.DictReader(io.StringIO(worksheet.render_report(MIXED))))

    assert [row["Number"] for row in rows] == [str(number) for number in range(12)]
    assert [rows[n]["Verdict"] for n in (3, 4, 7, 8)] == ["pass", "fail", "untested", "unsupported"]
    assert rows[2]["Half judged"] == "server half"
    assert rows[3]["Measured"] == "Served after revocation: 4 s (limit 60 s)"
    assert rows[4]["Remedies"] == "Fix the isolation safeguard."
    assert rows[4]["OWASP MCP Top 10"] == "MCP07, MCP10"
    assert rows[7]["Needs"] == "steps.timeout"


def render_sarif_run(results):
    return json.loads(sarif.render_report(results))["runs"][0]


def test_sarif_reports_a_waived_or_untested_check_as_a_notification_only():
    run = render_sarif_run(MIXED)
    levels = {result["ruleId"]: result["level"] for result in run["results"]}
    notified_ids = {entry["descriptor"]["id"] for entry in run["invocations"][0]["toolExecutionNotifications"]}

    assert set(levels) == {rule["id"] for rule in run["tool"]["driver"]["rules"]}
    assert (levels["isolation.search"], levels["expiry.stream"]) == ("error", "warning")
    assert {"audit.no-echo", "timeout.retry"} <= notified_ids - set(levels)


def test_a_sarif_alert_keeps_its_identity_until_the_check_passes():
    verdicts = ("fail", "inconclusive", "warn")
    alerts = [render_sarif_run(make_results({"audit.no-echo": verdict}))["results"][0] for verdict in verdicts]

    assert [alert["level"] for alert in alerts] == ["error", "note", "warning"]
    assert len({alert["partialFingerprints"]["primaryLocationLineHash"] for alert in alerts}) == 1
    assert render_sarif_run(make_results())["results"] == []


def test_sarif_has_one_alert_for_each_check_with_its_worst_verdict():
    verdicts = {("audit.no-echo", NEW): "inconclusive", ("audit.no-echo", OLD): "fail", "isolation.search": "fail"}

    alerts = render_sarif_run(make_results(verdicts))["results"]

    assert [alert["level"] for alert in alerts] == ["error", "error"]
    assert alerts[0]["partialFingerprints"] != alerts[1]["partialFingerprints"]
    assert alerts[0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "my%20profiles/acme.toml"


def test_a_selection_has_its_own_sarif_category():
    full_run, selection = (render_sarif_run(make_results(selection=value)) for value in (None, "--scenario=1"))

    assert full_run["automationDetails"] != selection["automationDetails"]


@pytest.mark.parametrize(
    ("render", "expected"),
    [
        (render_summary, "acme (company checks)"),
        (html.render_report, "<h3>acme (company checks) "),
        (markdown.render_report, "| acme (company checks) | ✗ Failed | 1 failed, 1 passed |"),
        (worksheet.render_report, "\n,acme,fail,yes,"),
        (junit.render_report, '<testsuite name="acme" '),
        (sarif.render_report, '"ruleId": "acme.residency"'),
    ],
)
def test_every_format_shows_a_company_section(render, expected):
    assert expected in render(make_results({"acme.residency": "fail"}, sections=["acme"]))


def test_a_company_section_does_not_make_up_for_a_passed_scenario():
    assert "every scenario" not in render_summary(make_results({"*": "fail", "audit": "pass"}, sections=["acme"]))


def test_the_status_of_many_targets_has_a_column_for_each_company_section():
    statuses = [TargetStatus("a", make_results(sections=["legal"])), TargetStatus("b", make_results())]

    table = build_status_overview(statuses).tables[0]

    assert [row[-1].text for row in (table.header, *table.rows)] == ["legal (company checks)", "Passed", "Not run"]


def test_junit_has_a_case_for_each_check_and_revision():
    root = ElementTree.fromstring(junit.render_report(MIXED))
    outcomes = {case.get("name"): [child.tag for child in case] for case in root.iter("testcase")}

    assert int(root.get("tests")) == len(outcomes) == len(MIXED.checks) + 1
    assert (root.get("failures"), root.get("errors")) == ("3", "2")
    assert outcomes[f"isolation.search[{NEW}]"] == ["failure"]
    assert outcomes[f"audit.no-echo[{NEW}]"] == outcomes[f"timeout.retry[{NEW}]"] == ["skipped"]
    assert outcomes[f"contract.opens[{NEW}]"] == []


@pytest.mark.parametrize(("verdict", "failures"), [("pass", "0"), ("untested", "1"), ("unsupported", "1")])
def test_junit_is_green_only_for_an_accepted_target(verdict, failures):
    assert ElementTree.fromstring(junit.render_report(make_results({"expiry": verdict}))).get("failures") == failures


@pytest.mark.parametrize(
    "results", [make_outage(), make_results(scenarios=[], interrupted=True, decision="incomplete")]
)
def test_a_run_that_judged_nothing_still_gets_every_report(tmp_path, results):
    replace_reports(results, tmp_path)

    names = {"results.json", "report.html", "report.md", "report.csv", "coverage.csv", "report.sarif", "junit.xml"}
    assert {path.name for path in tmp_path.iterdir()} == names
    assert "INCOMPLETE" in render_summary(results)


@pytest.mark.parametrize(
    ("limit", "times"), [(60, []), (0, [0]), (60, [-3, 1, 70]), (60, [5, 20]), (300, [-900, -1]), (300, [0.1, 0.2])]
)
def test_every_mark_falls_inside_its_chart_in_order(limit, times):
    timeline = Timeline(limit=limit, probes=[Probe(at=at, served=False) for at in times])

    (chart,) = charts.build_timeline_charts(Measurements(revocation=timeline))

    positions = [mark.x for mark in chart.marks]
    assert positions == sorted(set(positions)) and len(positions) == len(times)
    assert all(0 < x < 100 for x in [*positions, chart.event_x, chart.limit_x or 50])
    if chart.limit_x:
        assert [x > chart.limit_x for x in positions] == [at > limit for at in times]


def test_durations_use_a_suitable_unit():
    seconds = (0, 0.0042, 0.25, -0.5, 1.26, 60, 300, 86400, 604800)

    assert ", ".join(map(format_seconds, seconds)) == "0 s, 4.2 ms, 250 ms, -500 ms, 1.3 s, 60 s, 5 min, 24 h, 7 d"


def test_a_scenario_that_is_not_offered_is_not_counted_as_a_check():
    absent = ("expiry", "revocation", "idempotency", "approval", "backoff", "audit")

    text = " ".join(render_summary(make_results(dict.fromkeys(absent, "unsupported"))).split())

    assert "Not offered Expiry, Revocation, Idempotency keys, Bound approval," in text
