"""Reads log records: JSON lines with or without a prefix, a JSON array, indented JSON, OTLP JSON, logfmt or CSV."""

import codecs
import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, BinaryIO, NamedTuple

from ahocorasick_rs import BytesAhoCorasick, Implementation

from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.json_values import get_objects

_HEAD_BYTES = 4096
_BLOCK_BYTES = limits.MIB // 2
_MAX_BRACES_TRIED = 5
_MAX_ENVELOPE_DEPTH = 3
_MAX_TITLE_LINES = 10
_DECODER = json.JSONDecoder(strict=False)
_ARRAY = re.compile(r"^[ \t]*\[\s*\Z", re.M)
_INDENTED = re.compile(r'^\{[ \t]*[\r\n]+\s*"', re.M)
_OBJECT = re.compile(r'\{\s*"(?!")')
_ROOT_NAME = re.compile(r"""'[^']*'|\.(?:"[^"]*"|\w+)|"([^"]*)"|(\w+)""")
"""Captures the names with which the paths in an expression begin."""
_COLUMN_NAME = re.compile(r"([^\W\d]|[@#])[\w .:/#()-]{0,60}")
_LOGFMT_PAIR = re.compile(r'(?<!\S)([\w.@/-]++)=(?:"((?:[^"\\]|\\.)*+)"|(\S*))')
_OTLP_LEVELS = (("resourceLogs", "scopeLogs", "logRecords"), ("resourceSpans", "scopeSpans", "spans"))


class LogRecord(NamedTuple):
    raw: str
    data: Any
    """What `audit.fields` are evaluated on. For a line with no JSON in it, that is its text."""
    pairs: dict[str, str] | None = None
    """The line's logfmt pairs, for a field that `data` does not have."""


class _CsvHeader(NamedTuple):
    line_index: int
    delimiter: str


def read_records(file: BinaryIO, needles: Sequence[str], expressions: Sequence[str]) -> Iterator[LogRecord]:
    """Yield the records from the file's position on that hold one of `needles`, or all if there are no needles.

    `expressions` are those of `audit.fields`. A file that is not line-based is read from its start.
    """
    offset, _ = file.tell(), file.seek(0)
    head_bytes = file.read(_HEAD_BYTES)
    if head_bytes.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or head_bytes[:4].count(0) in (2, 3):
        raise Inconclusive("The audit log is in UTF-16 or UTF-32. Save it as UTF-8.")
    head = head_bytes.decode("utf-8-sig", errors="replace")
    words = {word for text in expressions for word in (*re.findall(r'"([^"]+)"', text), *re.findall(r"\w+", text))}
    if header := _find_csv_header(head, words):
        yield from (row for row in _read_rows(file, offset, header, words) if _has_needle(row.raw, needles))
        return
    opening = _OBJECT.search(head)
    is_array = opening and _ARRAY.search(head[: opening.start()])
    if is_array or (opening and _INDENTED.match(head, opening.start())):
        records = _select_items(_read_documents(file, _OBJECT if is_array else re.compile(r"^\{", re.M)), needles)
    else:
        file.seek(offset)
        records = (_parse_line(line.decode("utf-8-sig", errors="replace")) for line in _find_lines(file, needles))
    for record in records:
        yield from _unwrap_envelope(record, needles, expressions)


def select_records(data: Any, needles: Sequence[str], expressions: Sequence[str]) -> Iterator[LogRecord]:
    """Like `read_records`, for a list or an envelope that is already parsed."""
    for record in _select_items(data if isinstance(data, list) else [data], needles):
        yield from _unwrap_envelope(record, needles, expressions)


def find_object_lists(data: Any, ignored: Collection[str] = (), depth: int = _MAX_ENVELOPE_DEPTH) -> Iterator[Any]:
    """Yield the lists of objects in an envelope, as in {"total": 2, "data": {"events": [...]}}."""
    for name, member in data.items() if isinstance(data, dict) and depth else ():
        if name not in ignored:
            is_list = isinstance(member, list) and member and isinstance(member[0], dict)
            yield from [member] if is_list else find_object_lists(member, ignored, depth - 1)


def _find_lines(file: BinaryIO, needles: Sequence[str]) -> Iterator[bytes]:
    """Search whole blocks, so that Python handles only the lines that match."""
    matcher = BytesAhoCorasick([needle.encode() for needle in needles], implementation=Implementation.DFA)
    while block := file.read(_BLOCK_BYTES) + file.readline(limits.LOG_LINE_BYTES):
        if not needles:
            yield from filter(bytes.strip, block.splitlines())
        elif matches := matcher.find_matches_as_indexes(block):
            block, line_end = block.replace(b"\r", b"\n") + b"\n", 0
            for _, start, end in matches:
                if start >= line_end:
                    line_end = block.index(b"\n", end)
                    yield block[block.rfind(b"\n", 0, start) + 1 : line_end]


def _select_items(items: Iterable[Any], needles: Sequence[str]) -> Iterator[LogRecord]:
    for item in items:
        record = _parse_line(item) if isinstance(item, str) else LogRecord(json.dumps(item), item)
        if _has_needle(record.raw, needles):
            yield record


def _has_needle(text: str, needles: Sequence[str]) -> bool:
    return not needles or any(needle in text for needle in needles)


def _parse_line(line: str) -> LogRecord:
    for brace in islice(re.finditer(r'\{\s*"', line), _MAX_BRACES_TRIED):
        with suppress(ValueError, RecursionError):
            data, end = _DECODER.raw_decode(line, brace.start())
            return LogRecord(line, data, _parse_logfmt(line[: brace.start()] + line[end:]))
    return LogRecord(line, line.strip(), _parse_logfmt(line))


def _parse_logfmt(text: str) -> dict[str, str]:
    return {name: bare or re.sub(r'\\(["\\])', r"\1", quoted) for name, quoted, bare in _LOGFMT_PAIR.findall(text)}


def _unwrap_envelope(record: LogRecord, needles: Sequence[str], expressions: Sequence[str]) -> Iterable[LogRecord]:
    """It is an envelope if its list has more of the fields than it has itself, or if only that list holds a needle."""
    root_names = {"".join(name) for expression in expressions for name in _ROOT_NAME.findall(expression)}
    if not (lists := list(find_object_lists(record.data, root_names))):
        return [record]
    if otlp_records := list(_iter_otlp_records(record.data)):
        return _select_items(otlp_records, needles)
    items = max(lists, key=lambda candidate: len(root_names.intersection(candidate[0])))
    inner_count, outer_count = (len(root_names.intersection(keys)) for keys in (items[0], record.data))
    if inner_count <= outer_count:
        envelope = json.dumps([member for member in record.data.values() if member is not items])
        if outer_count or len(lists) > 1 or any(needle in envelope for needle in needles):
            return [record]
    return _select_items(items, needles)


def _iter_otlp_records(batch: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for resources, scopes, records in _OTLP_LEVELS:
        for resource in get_objects(batch.get(resources)):
            for scope in get_objects(resource.get(scopes)):
                shared = {"resource": resource.get("resource"), "scope": scope.get("scope")}
                yield from (shared | record for record in get_objects(scope.get(records)))


def _read_documents(file: BinaryIO, opening: re.Pattern[str]) -> Iterator[Any]:
    """Parse them one by one, so that a file which is still being written gives what it has."""
    file.seek(0)
    content = file.read(limits.LOG_ARRAY_BYTES + 1).decode("utf-8-sig", errors="replace")
    if file.tell() > limits.LOG_ARRAY_BYTES:
        max_size = limits.LOG_ARRAY_BYTES // limits.MIB
        raise Inconclusive(f"A log that is one JSON array, or indented JSON, may hold {max_size} MiB at most.")
    index = 0
    while match := opening.search(content, index):
        try:
            item, index = _DECODER.raw_decode(content, match.start())
        except RecursionError:
            raise Inconclusive("The audit log is nested too deeply to be read.") from None
        except json.JSONDecodeError as error:
            if "}" in content[error.pos :] and not error.msg.startswith("Unterminated"):
                raise Inconclusive(f"The audit log is not valid JSON at line {error.lineno}: {error.msg}.") from None
            return
        yield item


def _find_csv_header(head: str, words: set[str]) -> _CsvHeader | None:
    """Return the line that names most of the profile's columns. A title may precede it."""
    lines, expected_names = re.split(r"\r\n|\r|\n", head), {word.lower() for word in words}
    scores: dict[_CsvHeader, int] = {}
    for index, line in enumerate(takewhile(lambda text: "{" not in text, lines[:_MAX_TITLE_LINES])):
        next_line = next(filter(None, lines[index + 1 :]), "")
        for delimiter in ",;\t|":
            cells, row = (_split_cells(text, delimiter) for text in (line, next_line))
            names = [cell.lower() for cell in cells if _COLUMN_NAME.fullmatch(cell)]
            known_count = len(expected_names.intersection(names))
            is_table = len(row) == len(cells) and len(names) == sum(map(bool, cells)) and not _OBJECT.search(next_line)
            if known_count > 1 or (is_table and len(names) + known_count > 2):
                scores[_CsvHeader(index, delimiter)] = known_count
    return max(scores, key=lambda header: scores[header], default=None)


def _split_cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for row in csv.reader([line], delimiter=delimiter, skipinitialspace=True) for cell in row]


def _read_rows(file: BinaryIO, offset: int, header: _CsvHeader, words: set[str]) -> Iterator[LogRecord]:
    csv.field_size_limit(limits.LOG_LINE_BYTES)
    words_by_lowercase = {word.lower(): word for word in words}
    file.seek(0)
    text = io.TextIOWrapper(file, encoding="utf-8-sig", errors="replace", newline="")
    rows = csv.reader(islice(text, header.line_index, None), delimiter=header.delimiter, skipinitialspace=True)
    try:
        names = [name.strip() for name in next(rows)]
        names = [name if name in words else words_by_lowercase.get(name.lower(), name) for name in names]
        if offset:
            text.seek(offset)
        for row in filter(any, rows):
            cells = {name: cell.strip() for name, cell in zip(names, row, strict=False)}
            yield LogRecord(header.delimiter.join(row), cells)
    except csv.Error as error:
        raise Inconclusive(f"The audit log is not valid CSV: {error}.") from None
    finally:
        text.close()
