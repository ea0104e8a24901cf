"""Runs the shell steps of the example workflow as a runner would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mcp_acceptance.judgment.decision import EXIT_STATUS
from mcp_acceptance.model import store
from mcp_acceptance.reports.files import replace_reports
from sample_results import make_outage, make_results

WORKFLOW = Path(__file__).parents[1] / "examples" / "github-actions" / "nightly.yml"
JOBS = yaml.safe_load(WORKFLOW.read_text())["jobs"]
SCRIPTS = Path(sys.executable).parent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The workflow is for Linux runners.")

# Stubs only the `run` command, to produce results that a correct server does not.
STUB_COMMAND = f"""#!/bin/bash
if [ "$1" != run ]; then exec "{SCRIPTS}/mcp-acceptance" "$@"; fi
echo "$@" > arguments
cp -R "$STUB_REPORT" report
exit "$STUB_STATUS"
"""


class WorkflowRunner:
    def __init__(self, directory):
        self.directory = directory
        self.run_count = 0

    def run_job(self, name, **overrides):
        """Run a job until a step fails, and return its exit status. Caches and artifacts persist between jobs."""
        self.run_count += 1
        shutil.rmtree(self.directory / "report", ignore_errors=True)
        summary, output = self.directory / "summary", self.directory / "output"
        summary.write_text("")
        runner_environment = {
            "PATH": os.pathsep.join([str(self.directory / "bin"), str(SCRIPTS), os.environ["PATH"]]),
            "GITHUB_STEP_SUMMARY": str(summary),
            "GITHUB_OUTPUT": str(output),
            "GITHUB_RUN_ID": str(self.run_count),
            "GITHUB_RUN_ATTEMPT": "1",
        }
        context = {"matrix.candidate": "acme"}
        for step in JOBS[name]["steps"]:
            if "run" not in step or step["name"] == "Install the suite":
                continue
            output.write_text("")
            step_environment = {key: expand_expressions(value, context) for key, value in step.get("env", {}).items()}
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            env = os.environ | runner_environment | step_environment | overrides
            process = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, text=True, timeout=300)
            self.summary, self.log = summary.read_text(), process.stdout + process.stderr
            if process.returncode:
                return process.returncode
            for key, value in (line.split("=") for line in output.read_text().splitlines()):
                context[f"steps.{step['id']}.outputs.{key}"] = value
        return 0

    def run_with_stubbed_results(self, results, status=None):
        stub_report, script = self.directory / "stub-report", self.directory / "bin" / "mcp-acceptance"
        store.save_results(results, stub_report)
        replace_reports(results, stub_report)
        store.write_atomically(script, STUB_COMMAND)
        script.chmod(0o755)
        return self.run_job(
            "judge", STUB_REPORT=str(stub_report), STUB_STATUS=str(status or EXIT_STATUS[results.decision])
        )


def expand_expressions(value, context):
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: "" if "secrets" in match[1] else context[match[1]], value)


@pytest.fixture
def runner(tmp_path):
    return WorkflowRunner(tmp_path)


def test_two_consecutive_runs_of_reference_server(runner):
    for _ in range(2):
        assert runner.run_job("judge", PROFILE="reference", OPTIONS="--scenario=0") == 0, runner.log

    assert "No regression" in runner.summary or "No change" in runner.summary
    assert "| 0. Contract | ✓ Passed |" in runner.summary
    assert "<title>History" in (runner.directory / "report" / "history.html").read_text()


def test_job_fails_on_outage_and_regression_and_passes_after_fix(runner):
    assert runner.run_with_stubbed_results(make_results()) == 0, runner.log
    assert "--baseline" not in (runner.directory / "arguments").read_text()

    assert runner.run_with_stubbed_results(make_outage(night=1)) == 1
    assert "::error::Outage" in runner.log

    assert runner.run_with_stubbed_results(make_results({"isolation.search": "fail"}, night=2)) == 1
    assert "Was pass, now fail" in runner.summary, "the outage must not have become the baseline"
    assert "--baseline=kept/baseline" in (runner.directory / "arguments").read_text()

    assert runner.run_with_stubbed_results(make_results(night=3)) == 0, runner.log
    assert "## Fixed" in runner.summary


def test_invalid_profile_stops_job(runner):
    assert runner.run_with_stubbed_results(make_results(), status=4) == 4
    assert not (runner.directory / "kept").exists()


def test_candidates_are_merged_into_one_comparison(runner):
    for name in ("Acme", "Globex"):
        store.save_results(make_results(name=name), runner.directory / "candidates" / f"results-{name}")

    assert runner.run_job("compare") == 0, runner.log
    assert "| Scenario | Acme | Globex |" in runner.summary
    assert "Globex" in (runner.directory / "comparison.html").read_text()


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH.")
def test_workflow_passes_actionlint():
    process = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True, timeout=120)

    assert process.returncode == 0, process.stdout + process.stderr
