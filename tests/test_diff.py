import pytest
from click.testing import CliRunner

from mcp_acceptance.cli.diff import diff
from mcp_acceptance.cli.report import report
from mcp_acceptance.model import store
from mcp_acceptance.reports.changes import ChangeKind, find_changes
from sample_results import NEW, OLD, POLICY, make_outage, make_results

CHECK = "isolation.search"


def list_changes(old, new):
    return [(change.kind, change.subject, change.is_regression) for change in find_changes(old, new)]


@pytest.mark.parametrize(
    ("previous", "current", "kind", "regression"),
    [
        ("pass", "fail", ChangeKind.NEW_FAILURE, True),
        ("warn", "fail", ChangeKind.NEW_FAILURE, True),
        ("untested", "fail", ChangeKind.NEW_FAILURE, True),
        ("pass", "untested", ChangeKind.LOST_COVERAGE, True),
        ("pass", "unsupported", ChangeKind.LOST_COVERAGE, True),
        ("warn", "inconclusive", ChangeKind.LOST_COVERAGE, True),
        ("fail", "pass", ChangeKind.FIXED, False),
        ("fail", "untested", ChangeKind.FAILURE_NOT_RETESTED, False),
        ("pass", "warn", ChangeKind.NEW_WARNING, False),
        ("pass", "not_applicable", ChangeKind.NO_LONGER_APPLIES, False),
        ("untested", "pass", ChangeKind.GAINED_COVERAGE, False),
    ],
)
def test_each_change_of_verdict_is_classified_once(previous, current, kind, regression):
    assert list_changes(make_results({CHECK: previous}), make_results({CHECK: current})) == [(kind, CHECK, regression)]


def test_an_unchanged_failure_at_another_url_is_no_change():
    moved = make_results({CHECK: "fail"})
    moved.target.url = "https://elsewhere.example/mcp"

    assert list_changes(make_results({CHECK: "fail"}), moved) == []


def test_checks_are_matched_by_revision():
    found = find_changes(make_results({(CHECK, OLD): "fail"}), make_results({(CHECK, NEW): "fail"}))

    assert [(change.kind, change.revisions) for change in found] == [
        (ChangeKind.NEW_FAILURE, [NEW]),
        (ChangeKind.FIXED, [OLD]),
    ]


def test_a_removed_check_is_lost_coverage():
    assert list_changes(make_results(), make_results(without=[CHECK])) == [(ChangeKind.LOST_COVERAGE, CHECK, True)]


def test_a_failing_check_is_no_regression_only_if_it_is_new():
    older_suite = make_results(without=[CHECK])
    skipped = make_results(without=[CHECK], known_checks=make_results().known_checks)

    assert list_changes(older_suite, make_results({CHECK: "fail"})) == [(ChangeKind.ADDED, CHECK, False)]
    assert list_changes(skipped, make_results({CHECK: "fail"})) == [(ChangeKind.NEW_FAILURE, CHECK, True)]


def test_an_outage_is_one_regression_and_is_named():
    assert list_changes(make_results(), make_outage()) == [(ChangeKind.OUTAGE, "Acme Helpdesk", True)]


def test_a_continuing_outage_is_no_change():
    assert list_changes(make_outage(), make_outage(night=1)) == []


def test_company_checks_are_matched_by_id_when_their_section_number_changes():
    old, new = make_results(sections=["legal"]), make_results({"legal.residency": "fail"}, sections=["acme", "legal"])

    assert [change for change in list_changes(old, new) if change[0] is not ChangeKind.ADDED] == [
        (ChangeKind.NEW_FAILURE, "legal.residency", True)
    ]


def test_an_outage_in_mid_run_hides_no_failure():
    new = make_results({CHECK: "fail", "audit": "inconclusive"})
    new.target.outage = "Connection refused."

    assert list_changes(make_results(), new) == [
        (ChangeKind.OUTAGE, "Acme Helpdesk", True),
        (ChangeKind.NEW_FAILURE, CHECK, True),
    ]


def test_schema_changes_name_each_tool():
    new = make_results()
    new.target.tools[NEW] = {"open_ticket": "changed", "close_ticket": "c3"}

    assert {(change.kind, change.subject, change.detail) for change in find_changes(make_results(), new)} == {
        (ChangeKind.SCHEMA, "open_ticket", "The tool has a new definition."),
        (ChangeKind.SCHEMA, "get_ticket", "The tool was removed."),
        (ChangeKind.SCHEMA, "close_ticket", "The tool is new."),
    }


@pytest.mark.parametrize(
    ("previous", "current", "slower"),
    [(4, 30, True), (0, 0.5, False), (16, 30, False), (40, 44, False), (30, 4, False)],
)
def test_slower_revocation_is_distinguished_from_noise(previous, current, slower):
    expected = [(ChangeKind.SLOWER_REVOCATION, "revocation.window", False)] if slower else []

    assert list_changes(make_results(revocation=previous), make_results(revocation=current)) == expected


def test_a_loosened_policy_is_shown():
    loosened = make_results(policy=POLICY | {"revocation_window": 600})

    assert list_changes(make_results(), loosened) == [(ChangeKind.POLICY, "revocation_window", False)]


def test_three_nights_clean_defective_and_fixed(tmp_path):
    nights = [make_results(), make_results({CHECK: "fail"}, night=1), make_results(night=2)]
    clean, defective, fixed = (
        str(store.save_results(night, tmp_path / str(n)).parent) for n, night in enumerate(nights)
    )

    regression_diff = CliRunner().invoke(diff, [clean, defective])
    fix_diff = CliRunner().invoke(diff, [defective, fixed])
    history = CliRunner().invoke(report, [fixed, clean, defective, "--format=markdown"]).output

    assert (regression_diff.exit_code, fix_diff.exit_code) == (1, 0)
    assert "New failure (regression)" in regression_diff.output and CHECK in regression_diff.output
    assert "No regression" in fix_diff.output and "Fixed" in fix_diff.output
    assert f"| {CHECK} (2 flips · {NEW}, {OLD}) | ✓ | ✗ | ✓ |" in history
    assert history.index("Fixed: isolation.search") < history.index("New failure: isolation.search")
