"""Writes a report, in the requested format, to a file or to standard output."""

import io
import os
import sys
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.results import Results
from mcp_acceptance.reports import terminal
from mcp_acceptance.reports.files import FORMATS
from mcp_acceptance.reports.overview import Overview

_FORMAT_BY_SUFFIX = {".txt": "text"} | {
    Path(report_format.file_name).suffix: name for name, report_format in FORMATS.items() if name != "coverage"
}


def write_output(report: Results | Overview, format_name: str | None, output: Path | None) -> None:
    format_name = format_name or (_infer_format(output) if output else "text")
    if output:
        text = _render_report(report, format_name, Console(file=io.StringIO(), width=120, color_system=None))
        try:
            output.parent.mkdir(parents=True, exist_ok=True)
            with suppress(BrokenPipeError):
                output.write_bytes(text.encode())  # Not by rename, since `output` may be a pipe or a device.
        except OSError as error:
            raise UsageError(f"Cannot write {output}: {error.strerror}.") from None
    else:
        console = Console()
        encoding = console.encoding if format_name == "text" else "utf-8"
        write_stdout(_render_report(report, format_name, console), encoding)


def write_stdout(text: str, encoding: str = "utf-8") -> None:
    """A reader that closes the pipe early, as `head` does, must not change the exit status."""
    try:
        sys.stdout.buffer.write(text.encode(encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Python flushes the buffer again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _infer_format(output: Path) -> str:
    if output.suffix.lower() not in _FORMAT_BY_SUFFIX:
        raise UsageError(f"Give --format, or end {output} in one of {', '.join(_FORMAT_BY_SUFFIX)}.")
    return _FORMAT_BY_SUFFIX[output.suffix.lower()]


def _render_report(report: Results | Overview, format_name: str, console: Console) -> str:
    """`console` sets the width and colours of the text format."""
    if format_name == "text":
        with console.capture() as capture:
            if isinstance(report, Results):
                terminal.print_summary(report, console, None)
            else:
                terminal.print_overview(report, console)
        return capture.get()
    report_format = FORMATS[format_name]
    if isinstance(report, Results):
        return report_format.render(report)
    if report_format.render_overview is None:
        raise UsageError(f"The {format_name} format holds one run. For several, use text, html, markdown or csv.")
    return report_format.render_overview(report)
