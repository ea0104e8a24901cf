"""A target's text is escaped in every output."""

import csv
import io
import json
import re
import unicodedata
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from mcp_acceptance.reports import comparison, diff_overview, history, markdown, terminal
from mcp_acceptance.reports.changes import find_changes
from mcp_acceptance.reports.files import FORMATS
from mcp_acceptance.reports.output import write_output
from sample_results import HOSTILE, make_hostile, make_results

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def build_reports(text):
    run, clean = make_hostile(text, night=1), make_results(name=text)
    return {
        "run": run,
        "comparison": comparison.build_comparison([run, clean]),
        "history": history.build_history([clean, run]),
        "diff": diff_overview.build_diff(clean, run, find_changes(clean, run)),
    }


HARMFUL, HARMLESS = build_reports(HOSTILE), build_reports("harmless")


@pytest.fixture
def render_report(tmp_path):
    def render_report(report, format_name):
        write_output(report, format_name, tmp_path / "out")
        return (tmp_path / "out").read_bytes().decode()

    return render_report


def find_control_characters(text):
    return {c for c in text.replace("\r\n", "\n") if unicodedata.category(c) in ("Cc", "Cf", "Cs") and c != "\n"}


def parse_tags(page):
    """Each tag and the names of its attributes."""
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, [name for name, _ in attributes]))
    parser.feed(page)
    return tags


@pytest.mark.parametrize("kind", HARMFUL)
@pytest.mark.parametrize("format_name", ["text", "html", "markdown", "csv"])
def test_no_control_or_hidden_character_is_output(render_report, kind, format_name):
    text = render_report(HARMFUL[kind], format_name)

    assert find_control_characters(text) == set()
    assert "x1b" in text and "é😀" in text


@pytest.mark.parametrize("kind", HARMFUL)
def test_html_gains_no_tag_or_attribute(render_report, kind):
    page = render_report(HARMFUL[kind], "html")

    assert parse_tags(page) == parse_tags(render_report(HARMLESS[kind], "html"))
    assert "&lt;script&gt;" in page


@pytest.mark.parametrize("kind", HARMFUL)
def test_markdown_gains_no_markup_and_no_autolink(render_report, kind):
    harmful, harmless = (MARKDOWN.render(render_report(group[kind], "markdown")) for group in (HARMFUL, HARMLESS))

    assert [tag for tag in parse_tags(harmful) if tag[0] != "code"] == [
        t for t in parse_tags(harmless) if t[0] != "code"
    ]
    assert not re.search(r"@team|://|www\.|:smile:", re.sub(r"(?s)<code.*?</code>", "", harmful))


@pytest.mark.parametrize("text", ["# a", "> a", "a_b_ *c* ~~d~~ \\", "`a@b`", "&lt; $x$", "a | b"])
def test_markdown_shows_the_text_that_it_was_given(text):
    _, inline, _ = MARKDOWN.parse(markdown.escape_markdown(text))

    assert "".join(token.content for token in inline.children) == text


@pytest.mark.parametrize("text", [HOSTILE, "+1", "-1", "@SUM(1)", " \t=1", "a;=1", '"=1'])
@pytest.mark.parametrize("separator", ",;")
def test_no_cell_is_a_formula(render_report, text, separator):
    reports = build_reports(text)
    for report, format_name in [*((report, "csv") for report in reports.values()), (reports["run"], "coverage")]:
        rows = csv.reader(io.StringIO(render_report(report, format_name)), delimiter=separator)

        assert [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))] == []


def test_junit_parses_and_keeps_the_text():
    root = ElementTree.fromstring(FORMATS["junit"].render(HARMFUL["run"]).encode())

    assert "<script>window.hacked=1</script>" in root.find(".//failure").text
    assert find_control_characters(ElementTree.tostring(root, encoding="unicode")) == set()


def test_sarif_messages_hold_no_link_or_placeholder():
    log = json.loads(FORMATS["sarif"].render(HARMFUL["run"]))
    message = log["runs"][0]["results"][0]["message"]["text"]

    assert r"\[link\](" in message and "{{0}}" in message
    assert find_control_characters(json.dumps(log, ensure_ascii=False)) == set()


def test_a_real_terminal_gets_only_the_reports_escape_sequences():
    screen = io.StringIO()

    terminal.print_summary(HARMFUL["run"], Console(file=screen, force_terminal=True, width=500), None)

    text = re.sub(r"\x1b\[[0-9;]*m", "", screen.getvalue())
    assert find_control_characters(text) == set()
    assert "[bold red]rich[/] :smile:" in text
