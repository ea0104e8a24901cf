"""The reports of real runs: a hostile target, three nights, and the command that reruns a finding."""

import csv
import io
import json
import shlex
from functools import partial
from xml.etree import ElementTree

from click.testing import CliRunner

from mcp_acceptance.cli import commands
from mcp_acceptance.model import store
from processes import PYTEST, get_check_verdicts, run_cli, run_command
from sample_results import HOSTILE
from stub_server import OPENING, TOOL, RawResponse, build_default_response, build_error, serve_stub
from test_report_hostile import MARKDOWN, find_control_characters, parse_tags


def invoke_cli(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False, env={"COLUMNS": "200"})


def respond_with_text(text, message):
    """Respond with `text` in its name, its tools and its errors."""
    if message["method"] == "tools/call" or message["method"].startswith("acceptance/"):
        return RawResponse(build_error(message, -32603, text).body, 500)
    tool = {"name": text, "description": text, "inputSchema": {"type": "object", "properties": {text: {"type": text}}}}
    return build_default_response(
        message, [TOOL, tool], OPENING | {"serverInfo": {"name": text, "version": text}, "instructions": text}
    )


def test_a_hostile_targets_text_stays_text_in_every_output(tmp_path):
    clean, hostile = tmp_path / "clean", tmp_path / "hostile"
    with serve_stub() as server:
        run_cli("run", server.url, f"--report-dir={clean}", cwd=tmp_path)
        server.respond = partial(respond_with_text, HOSTILE)
        output = run_cli("run", server.url, f"--report-dir={hostile}", f"--baseline={clean}", cwd=tmp_path).stdout
    outputs = {path.name: path.read_text() for path in hostile.iterdir()} | {"run.txt": output}
    pages = {"diff": ["diff"], "history": ["report"], "comparison": ["report", "--compare"]}
    for page, start in pages.items():
        for suffix in ("txt", "html", "md", "csv"):
            invoke_cli(*start, clean, hostile, "-o", path := tmp_path / f"{page}.{suffix}")
            outputs[path.name] = path.read_text()

    for name, text in outputs.items():
        assert find_control_characters(text) == set(), name
        assert "HYPERLINK" in text or name == "profile.toml", name
        if name.endswith((".html", ".md")):
            markup = text if name.endswith(".html") else MARKDOWN.render(text)
            assert not {"script", "img"} & {tag for tag, _ in parse_tags(markup)}, name
            assert 'href="https' not in markup, name
        if name.endswith(".csv"):
            assert not [cell for row in csv.reader(io.StringIO(text)) for cell in row if cell.startswith("=")], name
    assert "<script>" in "".join(ElementTree.fromstring(outputs["junit.xml"].encode()).itertext())
    assert "schema.valid" in {result["ruleId"] for result in json.loads(outputs["report.sarif"])["runs"][0]["results"]}


def test_three_nights_and_the_command_that_reruns_the_finding(tmp_path):
    nights = [tmp_path / name for name in ("clean", "defective", "fixed")]
    with serve_stub() as server:
        for night, tool in zip(nights, [TOOL, TOOL | {"description": "Looks elsewhere."}, TOOL], strict=True):
            server.respond = partial(build_default_response, tools=[tool])
            baseline = [f"--baseline={nights[0]}"] if nights[0].exists() else []
            run_cli("run", server.url, *baseline, f"--report-dir={night}", cwd=tmp_path)
            if night.name == "defective":
                _, *arguments = shlex.split((night / "report.md").read_text().split("```sh\n")[1].splitlines()[0])
                rerun = run_command([*PYTEST, *arguments, "--report-dir=again"], tmp_path)
    regression_diff, fix_diff = invoke_cli("diff", *nights[:2]), invoke_cli("diff", *nights[1:])

    assert (regression_diff.exit_code, fix_diff.exit_code) == (1, 0)
    assert "New failure (regression)" in regression_diff.output and "Schema change" in regression_diff.output
    assert "Fixed" in fix_diff.output
    history = " ".join(invoke_cli("report", *nights).output.split())
    assert "2025-11-25) ✓✗○" in history and "New failure: schema.baseline" in history
    assert rerun.returncode == 1, rerun.stdout + rerun.stderr
    assert get_check_verdicts(store.load_results(tmp_path / "again"), "schema.baseline") == {"fail"}


def test_a_target_that_requires_a_credential_is_not_called_an_outage(tmp_path):
    with serve_stub(intercept=lambda _: RawResponse(status=401)) as server:
        output = run_cli("run", server.url, f"--report-dir={tmp_path}", cwd=tmp_path).stdout

    assert "The target requires a credential." in output and "Outage" not in output
    assert "identities.owner" in output


def test_a_rerun_of_one_finding_is_no_regression_in_the_history(tmp_path):
    with serve_stub() as server:
        for name, selection in {"first": [], "rerun": ["--scenario=0"], "second": []}.items():
            run_cli("run", server.url, *selection, f"--report-dir={tmp_path / name}", cwd=tmp_path)

    history = invoke_cli("report", tmp_path).output

    assert "Regression" not in history and "Gained coverage" not in history
    assert "(--scenario=0)" in history and "No change" in history
