"""Writes the files of a run's report directory."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from mcp_acceptance.model import store
from mcp_acceptance.model.results import Results
from mcp_acceptance.reports import html, junit, markdown, sarif, worksheet
from mcp_acceptance.reports.overview import Overview


class Format(NamedTuple):
    file_name: str
    render: Callable[[Results], str]
    render_overview: Callable[[Overview], str] | None = None


FORMATS = {
    "html": Format("report.html", html.render_report, html.render_overview),
    "markdown": Format("report.md", markdown.render_report, markdown.render_overview),
    "csv": Format("report.csv", worksheet.render_report, worksheet.render_overview),
    "coverage": Format("coverage.csv", worksheet.render_coverage),
    "sarif": Format("report.sarif", sarif.render_report),
    "junit": Format("junit.xml", junit.render_report),
}


def replace_reports(results: Results, output_directory: Path, extra_files: Mapping[str, str] = {}) -> None:
    """Replace `results.json`, every report and `extra_files` (text by file name) as one set.

    An earlier run's `manifest.json` is removed unless `extra_files` has a new one. Raises `OSError`.
    """
    files = {
        store.FILE_NAME: store.render_results(results),
        **{report_format.file_name: report_format.render(results) for report_format in FORMATS.values()},
        **extra_files,
    }
    # The rename replaces results.json, so that the directory is never without one.
    stale_names = {store.MANIFEST_FILE_NAME, *files} - {store.FILE_NAME}
    store.replace_files(output_directory, files, stale_names)
