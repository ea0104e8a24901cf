"""HTML reports, which need no network and no scripts."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from jinja2.bccache import Bucket

from mcp_acceptance.model.results import ExchangeRecord, Results, Verdict
from mcp_acceptance.reports import charts, coverage, findings, messages, missing_tables, operations, owasp, text
from mcp_acceptance.reports.metrics import format_policy_value
from mcp_acceptance.reports.overview import SYMBOLS, Overview, format_legend


class _OptionalBytecodeCache(FileSystemBytecodeCache):
    """Like Python's own cache, it is not written in a read-only installation."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def render_report(results: Results) -> str:
    return _render_page("run.html", results=results)


def render_overview(overview: Overview) -> str:
    return _render_page("overview.html", overview=overview)


def _render_page(template: str, **context: object) -> str:
    # Markup is escaped value by value. Control characters are escaped here, in one pass over the whole page.
    return text.escape_control_characters(_get_environment().get_template(template).render(context))


def _format_exchange(exchange: ExchangeRecord) -> tuple[str, str, str]:
    """A title, the request and the response."""
    kind = exchange.kind.replace("_", " ")
    title = f"At {exchange.at:.2f} s, as {exchange.who}: {kind} in {text.format_seconds(exchange.seconds)}"
    status = f"HTTP {exchange.status}" if exchange.status else "No response"
    request = _format_http_message(f"{exchange.method} {exchange.url}", exchange.request_headers, exchange.request)
    return title, request, _format_http_message(status, exchange.response_headers, exchange.response)


def _format_http_message(first_line: str, headers: dict[str, str], body: str) -> str:
    lines = [first_line, *(f"{name}: {value}" for name, value in headers.items()), "", body.replace("\r\n", "\n")]
    return "\n".join(lines).rstrip()


@cache
def _get_environment() -> Environment:
    # Jinja checks only a template's source, and the options below change its bytecode too.
    cache_pattern = f"%s-{(path := Path(__file__)).stat().st_mtime_ns}.jinja"
    environment = Environment(
        loader=FileSystemLoader(path.with_name("templates")),
        bytecode_cache=_OptionalBytecodeCache(str(path.with_name("__pycache__")), cache_pattern),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    for module in (charts, coverage, findings, messages, missing_tables, operations, owasp):
        environment.globals[module.__name__.rpartition(".")[2]] = module
    environment.globals.update(SYMBOLS=SYMBOLS, Verdict=Verdict, format_policy_value=format_policy_value)
    environment.globals.update(format_legend=format_legend, format_exchange=_format_exchange)
    environment.filters.update(
        duration=text.format_seconds,
        timestamp=text.format_timestamp,
        count_of=text.format_count,
        names=text.format_names,
    )
    return environment
