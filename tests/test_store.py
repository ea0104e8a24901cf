import json
import signal
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from mcp_acceptance.model import store
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.reports.files import FORMATS, replace_reports
from sample_results import make_hostile, make_results

SCHEMA = Path(__file__).parents[1] / "docs" / "results.schema.json"

# The kernel kills the process while it writes the last file, which exceeds the size limit.
KILLED_WRITER = """
import resource, signal, sys
from pathlib import Path
from mcp_acceptance.reports.files import replace_reports
from mcp_acceptance.model import store

directory = Path(sys.argv[1])
results = store.load_results(directory)
results.target.name = "A later run"
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, 2**22))
replace_reports(results, directory, {"manifest.json": " " * 2**23})
"""


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("results", [make_results(), make_hostile(), make_hostile("é\x9b\u202e")])
def test_results_round_trip_and_match_the_published_schema(tmp_path, results):
    path = store.save_results(results, tmp_path / "new" / "directory")

    assert store.load_results(path) == store.load_results(path.parent) == results
    assert path.read_bytes().isascii()
    jsonschema.validate(json.loads(path.read_text()), json.loads(SCHEMA.read_text()))


def test_the_published_schema_is_current():
    hint = "Run: mcp-acceptance report --schema > docs/results.schema.json"
    assert json.loads(SCHEMA.read_text()) == json.loads(store.render_json_schema()), hint


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_again_on_windows_loads(tmp_path, encoding):
    path = store.save_results(make_results(), tmp_path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")

    assert store.load_results(path) == make_results()


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"", "truncated"),
        (lambda data: b"\x89PNG\xff\xfe\xfd", "not JSON"),
        (lambda data: b"[" * 200_000, "not JSON"),
        (lambda data: b'{"version": "2.1.0", "runs": []}', "not a results file"),
        (lambda data: b"[1, 2]", "not a results file"),
        (lambda data: b'{"format": 1}', "not a results file .*suite_version"),
        (lambda data: data.replace(b'"verdict": "pass"', b'"verdict": "great"'), "scenarios.0.verdict"),
        (lambda data: b'{"format": 2}', "newer .* Upgrade"),
    ],
)
def test_an_unreadable_file_is_named_with_its_cause(tmp_path, corrupt, message):
    path = store.save_results(make_results(), tmp_path)
    path.write_bytes(corrupt(path.read_bytes()))

    with pytest.raises(UsageError, match=f"results.json.*{message}"):
        store.load_results(tmp_path)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"Cannot read .*results\.json"):
        store.load_results(tmp_path)


def test_an_oversized_file_is_rejected(tmp_path):
    with (tmp_path / "results.json").open("wb") as file:
        file.truncate(store.MAX_BYTES + 1)

    with pytest.raises(UsageError, match="too large"):
        store.load_results(tmp_path)


def test_a_run_killed_while_writing_changes_no_earlier_file(tmp_path):
    replace_reports(make_results(), tmp_path, {"manifest.json": "{}"})
    earlier_files = read_files(tmp_path)

    process = subprocess.run([sys.executable, "-c", KILLED_WRITER, tmp_path], timeout=60)

    assert process.returncode == -signal.SIGXFSZ
    assert {name: data for name, data in read_files(tmp_path).items() if not name.startswith(".")} == earlier_files


def test_a_failed_write_changes_no_file_and_leaves_no_temporary_file(tmp_path):
    replace_reports(make_results(), tmp_path, {"manifest.json": "{}"})
    earlier_files = read_files(tmp_path)

    with pytest.raises(OSError):
        replace_reports(make_results(name="Globex"), tmp_path, {"x" * 300: ""})

    assert read_files(tmp_path) == earlier_files


def test_new_reports_remove_a_stale_manifest_and_keep_other_files(tmp_path):
    replace_reports(make_results(), tmp_path, {"manifest.json": "{}"})
    (tmp_path / "notes.md").write_text("Globex is next.")

    replace_reports(make_results(name="Globex"), tmp_path)

    files = read_files(tmp_path)
    assert files.keys() == {
        "results.json",
        "notes.md",
        *(report_format.file_name for report_format in FORMATS.values()),
    }
    assert [name for name, data in files.items() if b"Globex" not in data] == ["coverage.csv"]


def test_the_committed_sample_still_opens():
    assert store.load_results(Path(__file__).parents[1] / "reports" / "sample").decision == "rejected"
