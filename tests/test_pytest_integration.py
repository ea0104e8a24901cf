"""Checks behave as ordinary pytest items, a company's own included, and the exit status is the verdict's."""

import shutil
import subprocess

import pytest

from mcp_acceptance.model import store
from processes import COMMAND, PYTEST, ROOT, build_environment, run_cli, run_command
from stub_server import serve_stub

HEADER = "import pytest\nfrom mcp_acceptance import *\n"
CHECK = '''
@check("acme.{name}", remedy="None.")
def test_{name}(owner, tmp_path):
    """A criterion."""
    exchange = owner.send_control_request()
    {body}
'''
PASS = 'return Evidence((exchange,), "It held.")'


def write_checks(directory, **bodies):
    (directory / "company_checks").mkdir(exist_ok=True)
    text = HEADER + "".join(CHECK.format(name=name, body=body) for name, body in bodies.items())
    (directory / "company_checks" / "test_acme.py").write_text(text + "\ndef test_unrelated(): assert False\n")


def run_pytest(directory, url, *arguments, **options):
    process = run_command([*PYTEST[:3], "--target", url, "--report-dir=out", *arguments], directory, **options)
    return process, store.load_results(directory / "out")


def get_verdicts(results):
    return {check.id: check.verdict for check in results.checks}


def test_failing_company_check_rejects_the_target(tmp_path):
    write_checks(tmp_path, storage='assert list(tmp_path.iterdir()) == ["private"], "the directory is empty."', ok=PASS)
    with serve_stub() as server:
        process, results = run_pytest(tmp_path, server.url, "company_checks/")

    section = results.scenarios[-1]
    assert (process.returncode, results.decision, len(results.scenarios)) == (1, "rejected", 13)
    assert (section.name, [(check.verdict, check.observed) for check in section.checks]) == (
        "acme",
        [("fail", "The directory is empty."), ("pass", "It held.")],
    )
    assert "FAIL acme.storage: The directory is empty." in process.stdout
    assert "company_checks/" in results.arguments


def test_only_evidence_passes(tmp_path):
    bodies = {
        "empty": "pass",
        "no_exchange": 'return Evidence((), "Nothing was sent.")',
        "truthy": "assert exchange.outcome",
        "failed_control": 'return Evidence((exchange,), "x", controls=(owner.call_tool("absent").exchange,))',
        "skipped": 'pytest.skip("later")',
    }
    write_checks(tmp_path, **bodies)
    with serve_stub() as server:
        process, results = run_pytest(tmp_path, server.url, "company_checks", "-k", "acme")

    assert list(get_verdicts(results).values()) == ["inconclusive"] * 4 + ["untested"]
    assert process.returncode == 3
    assert "The check acme.empty returned NoneType. A pass requires Evidence." in process.stdout


def test_markers_last_failed_durations_and_pdb(tmp_path):
    write_checks(tmp_path, broken="local_value = 6 * 7; assert False", ok=PASS)
    with serve_stub() as server:
        _, marked = run_pytest(tmp_path, server.url, "-m", "contract and core")
        debugged, _ = run_pytest(
            tmp_path, server.url, "company_checks", "--pdb", "-k", "acme", stdin="p local_value\nc\n"
        )
        timed, last_failed = run_pytest(tmp_path, server.url, "company_checks", "--lf", "--durations=0", "-vv")

    assert list(get_verdicts(marked)) == ["contract.opens", "contract.listings"]
    assert "(Pdb) 42" in debugged.stdout
    assert get_verdicts(last_failed) == {"acme.broken": "fail"}
    assert "s call     company_checks/test_acme.py::test_broken[handshake]" in timed.stdout


def test_collection_sends_nothing_and_names_items_by_check_id(tmp_path):
    with serve_stub() as server:
        process = run_command([*PYTEST, "--target", server.url, "--collect-only", "-q", "--scenario=0"], tmp_path)
        assert (process.returncode, server.requests) == (0, [])
        _, results = run_pytest(tmp_path, server.url, "scenarios/test_00_contract.py::contract.opens")

    assert "scenarios/test_00_contract.py::contract.opens[handshake]" in process.stdout
    assert get_verdicts(results) == {"contract.opens": "pass"}


def test_checks_are_skipped_without_a_target(tmp_path):
    write_checks(tmp_path, ok=PASS)
    process = run_command([*PYTEST, "-k", "test_ok"], tmp_path)
    assert (process.returncode, "1 skipped" in process.stdout) == (0, True)


def test_example_checks_pass_on_the_reference_server(tmp_path):
    shutil.copytree(ROOT / "examples" / "company_checks", tmp_path / "checks")
    process = run_cli("run", "reference", "--checks=checks", "-k", "acme", "--report-dir=out", cwd=tmp_path)
    verdicts = get_verdicts(store.load_results(tmp_path / "out"))
    assert (process.returncode, verdicts) == (0, {"acme.tool-count": "pass", "acme.read-latency": "pass"})


@pytest.mark.parametrize("command", [[*COMMAND, "run"], [*PYTEST, "--target"]])
def test_closed_pipe_changes_neither_the_status_nor_the_reports(tmp_path, command):
    with serve_stub() as server:
        arguments = [*command, server.url, "--report-dir=~/out"]
        env = build_environment(HOME=str(tmp_path))
        with subprocess.Popen(arguments, cwd=tmp_path, env=env, stdout=subprocess.PIPE) as process:
            process.stdout.close()

    assert (process.returncode, store.load_results(tmp_path / "out").decision) == (10, "incomplete")


@pytest.mark.parametrize("command", [[*COMMAND, "run"], [*PYTEST, "--target"]])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["URL", "--report-dir=file/out"], "Cannot write in the report directory file/out"),
        (["URL", "--junitxml=file/junit.xml"], "Cannot write file/junit.xml, which --junitxml names"),
        (["URL", "--scenario", "1", "4"], "--scenario=1,4"),
        (["mcp.vendor.example/mcp"], "https://mcp.vendor.example/mcp"),
        (["npx", "-y", "vendor-server"], "would then be the bridge's"),
        (["python server.py"], "stdio server"),
    ],
)
def test_usage_error_says_what_to_type_before_any_request(tmp_path, command, arguments, message):
    (tmp_path / "file").touch()
    with serve_stub() as server:
        process = run_command(
            [*command, *(server.url if argument == "URL" else argument for argument in arguments)], tmp_path
        )

    assert (process.returncode, server.requests) == (4, [])
    assert message in process.stderr
