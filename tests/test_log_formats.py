"""Every log format gives the same record, or an error that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from compression import zstd

import pytest

from mcp_acceptance.drivers.logs.fields import get_field_values, is_parsed
from mcp_acceptance.drivers.logs.files import LogFiles, open_log
from mcp_acceptance.drivers.logs.formats import read_records
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.profile.safeguards import Audit, AuditFields

EXPECTED = {"trace": "bb22cc", "tenant": "Müller, Söhne", "tool": "add_note"}
OTHER = {"trace": "aa11bb", "tenant": "Beta", "tool": "get_note"}
RECORDS = [OTHER, EXPECTED]
LINES = "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in RECORDS)
CSV = 'trace,tenant,tool\naa11bb,Beta,get_note\nbb22cc,"Müller, Söhne",add_note\n'
STACK_TRACE = 'Traceback (most recent call last):\n  File "x.py", line 1, in {main}\nKeyError: {"a"\n'

FORMATS = {
    "lines": LINES,
    "prefix": "".join(f"Jan 04 10:00:00 host app[7]: {{main}} INFO {line}\n" for line in LINES.splitlines()),
    "bracketed prefix": "".join(f"[10:00:00] \x1b[32m{line}\x1b[0m\n" for line in LINES.splitlines()),
    "banner with commas": f"Starting up, tool server, version two\n{LINES}",
    "stack trace": f"{STACK_TRACE}{LINES}{STACK_TRACE}",
    "half a last line": LINES + '{"trace": "dd',
    "array": json.dumps(RECORDS),
    "indented array": json.dumps(RECORDS, indent=2),
    "array under a title": f"# Exported today\n{json.dumps(RECORDS, indent=2)}",
    "array being written": json.dumps([*RECORDS, OTHER], indent=2)[:-20],
    "indented records": "\nstray line\n".join(json.dumps(record, indent=2) for record in RECORDS),
    "envelope": json.dumps({"total": 2, "events": RECORDS}),
    "indented envelope": json.dumps({"events": RECORDS, "next": None}, indent=2),
    "nested envelope": json.dumps({"data": {"events": RECORDS}, "errors": [{"code": 0}]}),
    "envelope that names the tenant and the query": json.dumps(
        {"tenant": "Beta", "query": "bb22cc", "events": RECORDS}
    ),
    "csv": CSV,
    "csv with semicolons": "sep=;\ntrace;tenant;tool\naa11bb;Beta;get_note\nbb22cc;Müller, Söhne;add_note\n",
    "tsv": "trace\ttenant\ttool\nbb22cc\tMüller, Söhne\tadd_note\n",
    "csv under a title": f"Audit export,,\nExported by,Jo,today\n,,\n{CSV},,\n",
    "csv in other case": CSV.replace("trace,tenant,tool", '"Trace", "TENANT", Tool '),
}
ENCODERS = {
    "plain": lambda text: text.encode(),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "bad bytes": lambda text: text.encode().replace(b"Beta", b"B\xff\xfe\x00ta"),
}


def read_data(content, expressions=tuple(EXPECTED), offset=0):
    (file := io.BytesIO(content)).seek(offset)
    return [record.data for record in read_records(file, ["bb22cc"], expressions)]


def read_fields(text, **expressions):
    audit = Audit(fields=AuditFields(**expressions))
    records = list(read_records(io.BytesIO(text.encode()), ["bb22cc"], list(expressions.values())))
    return {name: get_field_values(audit, name, records) for name in expressions}


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("log_format", FORMATS)
def test_every_format_gives_the_same_record(log_format, encoder):
    assert read_data(ENCODERS[encoder](FORMATS[log_format])) == [EXPECTED]


@pytest.mark.parametrize("log_format", ["lines", "banner with commas", "envelope", "csv", "csv with semicolons"])
def test_format_is_detected_without_field_expressions(log_format):
    assert read_data(FORMATS[log_format].encode(), ()) == [EXPECTED]


def test_record_that_holds_a_list_is_not_an_envelope():
    spans = {"tenant": "Beta", "spans": [{"trace": "bb22cc"}]}
    steps = {"trace": "bb22cc", "steps": [{"name": "lookup"}]}
    span = {"attributes": {"trace": "bb22cc"}, "events": [{"name": "lookup", "attributes": {}}]}
    assert read_data(json.dumps(span).encode(), ["attributes.trace", "attributes.tool.name"]) == [span]
    assert read_data(json.dumps(spans).encode()) == [spans]
    assert read_data(json.dumps(steps).encode(), ()) == [steps]


def test_logfmt_takes_key_names_and_text_expressions():
    line = 'level=info msg="call tool=forged \\"x\\"" trace=bb22cc org.name="Müller, Söhne" tool=add_note\n'

    fields = read_fields(line, correlation="match(@, 'trace=(\\w+)')", tenant='"org.name"', tool="tool")

    assert fields == {"correlation": ("bb22cc",), "tenant": ("Müller, Söhne",), "tool": ("add_note",)}


@pytest.mark.parametrize("indent", [None, 2])
def test_otlp_batch_gives_only_the_record_of_the_call(indent):
    records = [
        {"traceId": record["trace"], "attributes": [{"key": "tool", "value": {"stringValue": record["tool"]}}]}
        for record in RECORDS
    ]
    batch = {"resourceLogs": [{"resource": {"name": "Beta"}, "scopeLogs": [{"logRecords": records}]}]}
    tool = "attributes[?key=='tool'].value.stringValue | [0]"

    fields = read_fields(json.dumps(batch, indent=indent), correlation="traceId", tenant="resource.name", tool=tool)

    assert fields == {"correlation": ("bb22cc",), "tenant": ("Beta",), "tool": ("add_note",)}


@pytest.mark.parametrize("line", ["<trace>bb22cc</trace>", '{"trace": "bb22cc", "tool": add_note}'])
def test_line_in_which_no_field_is_found_is_not_parsed(line):
    [record] = read_records(io.BytesIO(line.encode()), ["bb22cc"], ["trace"])

    assert not is_parsed(Audit(fields=AuditFields(correlation="trace")), record)


@pytest.mark.parametrize("content", [LINES, CSV], ids=["lines", "csv"])
def test_records_before_the_offset_are_skipped(content):
    earlier = content.encode()
    assert read_data(earlier + earlier.splitlines(keepends=True)[-1], offset=len(earlier)) == [EXPECTED]


def test_changes_resume_at_an_unfinished_line_and_follow_a_rotation(tmp_path):
    (path := tmp_path / "audit.log").write_text("first\nsec")
    files = LogFiles(Audit.model_construct(files=[str(path)]))
    assert list(files.iter_changes(files.initial_position)) == []

    with path.open("a") as file:
        file.write("ond\n")
    rotated = path.rename(tmp_path / "audit.log.1")
    path.write_text("third\n")

    assert dict(files.iter_changes(files.initial_position)) == {path: 0, rotated: 9}
    assert dict(files.iter_changes(files.initial_position, for_records=True)) == {path: 0, rotated: 6}


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma), ("zst", zstd)])
def test_compressed_log_is_read_from_its_start(tmp_path, suffix, module):
    (path := tmp_path / f"audit.log.{suffix}").write_bytes(module.compress(LINES.encode()))

    with open_log(path, 20) as file:
        assert file.read() == LINES.encode()


def test_archive_and_truncated_file_are_inconclusive(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(zipfile.ZipInfo("audit.log"), LINES, zipfile.ZIP_DEFLATED)
    (tmp_path / "audit.gz").write_bytes(gzip.compress(LINES.encode())[:-12])

    for name, cause in {"logs.zip": "is an archive", "audit.gz": "cannot be read"}.items():
        with pytest.raises(Inconclusive, match=f"{name} {cause}"), open_log(tmp_path / name) as file:
            file.read()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINES.encode("utf-16"), "UTF-16"),
        (LINES.encode("utf-16-le"), "UTF-16"),
        (json.dumps(RECORDS, indent=2).replace('"Beta"', "Beta").encode(), "not valid JSON at line 4"),
        (b'[{"a": ' + b"[" * 1_000_000, "nested too deeply"),
    ],
    ids=["utf-16", "utf-16 without a BOM", "invalid array", "deep"],
)
def test_unreadable_log_is_inconclusive(content, cause):
    with pytest.raises(Inconclusive, match=cause):
        read_data(content)
