import itertools
import os
import subprocess

import pytest
from click.testing import CliRunner

from mcp_acceptance.cli.report import report
from mcp_acceptance.model import store
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.reports import comparison, history
from mcp_acceptance.reports.files import replace_reports
from processes import COMMAND
from sample_results import POLICY, make_outage, make_results


@pytest.fixture
def run_report(tmp_path):
    def run_report(runs, *options):
        paths = [str(store.save_results(run, tmp_path / f"run{number}")) for number, run in enumerate(runs)]
        return CliRunner().invoke(report, [*paths, *options], catch_exceptions=False).output

    return run_report


def get_ranking(*runs):
    return [cell.text for cell in comparison.build_comparison(runs).tables[0].header[1:]]


@pytest.mark.parametrize("name", ["report.html", "report.md", "report.csv", "report.sarif", "junit.xml"])
def test_a_stored_run_renders_as_it_did_when_it_ran(tmp_path, run_report, name):
    results = make_results({"isolation.search": "fail"})
    replace_reports(results, tmp_path / "run")

    run_report([results], f"--output={tmp_path / 'later' / name}")

    assert (tmp_path / "later" / name).read_bytes() == (tmp_path / "run" / name).read_bytes()


def test_the_runs_given_choose_the_kind_of_report(run_report):
    nights = [make_results(), make_results(night=1)]

    assert "Decision: ACCEPTED" in run_report(nights[:1])
    assert run_report(nights).startswith("History: Acme Helpdesk")
    assert run_report(nights, "--compare").startswith("Vendor comparison")
    assert run_report([*nights, make_results(name="Globex")]).startswith("Vendor comparison: 3 candidates")


@pytest.mark.parametrize(
    ("runs", "option", "message"),
    [
        (0, "--format=html", "at least one"),
        (2, "--format=sarif", "holds one run"),
        (1, "--output={directory}/report.pdf", "Give --format"),
        (1, "--output={directory}/run0/results.json/report.html", "Cannot write"),
    ],
)
def test_a_usage_error_names_its_cause(tmp_path, run_report, runs, option, message):
    with pytest.raises(UsageError, match=message):
        run_report([make_results()] * runs, option.format(directory=tmp_path))


@pytest.mark.parametrize(("tested", "unknown"), [*itertools.product(["pass", "fail"], ["untested", "inconclusive"])])
def test_an_untested_scenario_never_ranks_above_a_tested_one(tested, unknown):
    untested_run, tested_run = (
        make_results({"isolation": unknown}, name="untested"),
        make_results({"isolation": tested}, name="tested"),
    )

    assert get_ranking(untested_run, tested_run) == get_ranking(tested_run, untested_run) == ["tested", "untested"]


def test_an_accepted_vendor_ranks_above_a_rejected_one_with_as_many_passes():
    accepted = make_results({"idempotency": "unsupported"}, name="accepted")

    assert get_ranking(make_results({"isolation.search": "fail"}, name="rejected"), accepted) == [
        "accepted",
        "rejected",
    ]


def test_a_comparison_shows_figures_and_flags_different_policies(run_report):
    lax = make_results(name="Lax", revocation=45, policy=POLICY | {"revocation_window": 600})

    text = run_report([make_results(), lax], "--format=markdown")

    assert "different policies" in text
    assert "| revocation\\_window | 60 s | 10 min |" in text
    assert "| Served after revocation | 4 s (limit 60 s) | 45 s (limit 60 s) |" in text
    assert "different policies" not in run_report([make_results(), make_results(name="Globex")])


def test_an_outage_is_no_flip_and_hides_no_regression():
    nights = [make_results(), make_outage(night=1), make_results({"audit.no-echo": "untested"}, night=2)]

    _, checks, by_night = history.build_history(nights).tables

    assert [row[0].text for row in checks.rows] == ["audit.no-echo"]
    assert "flip" not in checks.rows[0][0].note
    assert [row[2].note.split(":")[0] for row in by_night.rows] == ["Lost coverage", "Outage", ""]


def test_a_history_warns_when_one_name_covers_several_urls():
    other = make_results(night=1)
    other.target.url = "https://elsewhere.example/mcp"

    assert "--compare" in history.build_history([make_results(), other]).notices[0]


def test_a_long_history_counts_flips_that_have_left_the_grid():
    nights = [make_results({"audit.no-echo": "fail"} if night == 1 else {}, night=night) for night in range(35)]

    page = history.build_history(nights)

    assert page.notices == ["Flipped more than once: audit.no-echo."]
    assert (len(page.tables[0].header), len(page.tables[-1].rows)) == (31, 35)


@pytest.mark.parametrize("options", [[], ["--compare"]], ids=["history", "comparison"])
def test_company_sections_are_matched_by_name(run_report, options):
    first = make_results({"legal": "fail"}, sections=["legal"], night=1)
    second = make_results({"legal": "fail"}, sections=["acme", "legal"])

    rows = run_report([first, second], "--format=csv", *options).splitlines()

    acme, legal = (row.split(",") for row in rows if "(company checks)" in row)
    assert (acme[0], sorted(acme[1:])) == ("acme (company checks)", ["Not run", "Passed"])
    assert legal == ["legal (company checks)", "Failed", "Failed"]


@pytest.mark.parametrize(
    ("arguments", "exit_status"),
    [
        ("report ~/new", 0),
        ("report ~/new --format=html", 0),
        ("diff ~/old ~/old", 0),
        ("diff ~/old ~/new --format=markdown", 1),
    ],
)
def test_a_closed_pipe_does_not_change_the_exit_status(tmp_path, arguments, exit_status):
    store.save_results(make_results(), tmp_path / "old")
    store.save_results(make_results({"isolation": "fail"}), tmp_path / "new")
    read_end, write_end = os.pipe()
    os.close(read_end)

    with os.fdopen(write_end, "wb") as pipe:
        command, variables = [*COMMAND, *arguments.split()], os.environ | {"HOME": str(tmp_path)}
        process = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, env=variables, timeout=60)

    assert (process.returncode, process.stderr) == (exit_status, b"")


def test_the_output_path_may_start_with_a_tilde(tmp_path, monkeypatch, run_report):
    monkeypatch.setenv("HOME", str(tmp_path))

    run_report([make_results()], "--output=~/out.md")

    assert (tmp_path / "out.md").read_text().startswith("# Acme Helpdesk: accepted")
