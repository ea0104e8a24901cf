"""The value types of a profile, and their parsers."""

import re
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

import httpx
from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, ValidationInfo, WithJsonSchema

from mcp_acceptance.model.store import expand_home
from mcp_acceptance.profile.expressions import validate_expression

_UNITS = {
    **dict.fromkeys(("ms", "msec", "msecs", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
    **dict.fromkeys(("w", "week", "weeks"), 604800.0),
}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_MAX_DURATION_SECONDS = 10 * 365 * 86400

BLANK = re.compile(r"<fill in( a number)?: ([^<>]*)>")
"""Marks a value in a draft profile that the evaluator must supply."""


def format_blank(description: str, *, number: bool = False) -> str:
    return f"<fill in{' a number' * number}: {description}>"


def parse_duration(value: object) -> float:
    text = str(value).strip().lower()
    text = text.removeprefix("pt") if text not in _UNITS else f"1{text}"
    parts = [(text, "s")] if re.fullmatch(_NUMBER, text) else re.findall(rf"({_NUMBER})\s*([a-z]+)", text)
    is_fully_parsed = "".join(text.split()).removesuffix("s") == "".join(map("".join, parts)).removesuffix("s")
    if not parts or not is_fully_parsed or any(unit not in _UNITS for _, unit in parts):
        raise ValueError('is not a duration; write a number of seconds, or "500ms", "60s", "5m", "24h" or "7d"')
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds > _MAX_DURATION_SECONDS:
        raise ValueError("is longer than ten years")
    return seconds


def parse_url(value: str) -> str:
    try:
        url = httpx.URL(value.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 < (url.port or 1) < 65536 or " " in value.strip():
        raise ValueError("is not an http:// or https:// URL")
    if url.userinfo:
        raise ValueError("holds a user name or password; give those in an identity instead")
    return value.strip()


def _require_positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than zero")
    return seconds


def _parse_date(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.date()
    if isinstance(value, date):
        return value
    for date_format in ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y"):
        try:
            return datetime.strptime(str(value).strip().replace(",", "").partition("T0")[0], date_format).date()
        except ValueError:
            continue
    raise ValueError("is not an unambiguous date; write it as 2027-03-31")


def resolve_path(value: str, directory: Path) -> str:
    return str(directory / expand_home(value.replace("\\", "/")))


def _parse_path(value: str, info: ValidationInfo) -> str:
    return resolve_path(value, (info.context or {}).get("directory", Path.cwd()))


def _expand_arguments(command: list[str]) -> list[str]:
    return [f"{Path.home()}{argument[1:]}" if argument.startswith("~/") else argument for argument in command]


def _require_file(value: str) -> str:
    if not Path(value).is_file():
        raise ValueError(f"names a file that does not exist: {value}")
    return value


def _parse_pattern(value: str) -> str:
    try:
        re.compile(value)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return value


def _parse_header_name(value: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", value.strip(), re.ASCII):
        raise ValueError("is not a header name")
    return value.strip()


def parse_line(value: str) -> str:
    if not value.strip():
        raise ValueError("is empty")
    if not value.strip().isprintable():
        raise ValueError("holds a line break or an invisible character")
    return value.strip()


def _parse_prose(value: str) -> str:
    """Prose is only displayed, so it may span lines and contain any character."""
    if not value.split():
        raise ValueError("is empty")
    return " ".join(value.split())


def _wrap_in_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _join_words(value: Any) -> Any:
    return " ".join(map(str, value)) if isinstance(value, list) else value


def _normalize_case(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


ANY_CASE = BeforeValidator(_normalize_case)
ONE_OR_MANY = BeforeValidator(_wrap_in_list)

Duration = Annotated[float, BeforeValidator(parse_duration), WithJsonSchema({"type": ["string", "number"]})]
Period = Annotated[Duration, AfterValidator(_require_positive)]
Day = Annotated[date, BeforeValidator(_parse_date), WithJsonSchema({})]
Url = Annotated[str, AfterValidator(parse_url)]
LocalPath = Annotated[str, AfterValidator(_parse_path)]
LocalFile = Annotated[LocalPath, AfterValidator(_require_file)]
Command = Annotated[list[str], Field(min_length=1), AfterValidator(_expand_arguments)]
Expression = Annotated[str, AfterValidator(validate_expression)]
Pattern = Annotated[str, AfterValidator(_parse_pattern)]
Line = Annotated[str, AfterValidator(parse_line)]
Prose = Annotated[str, AfterValidator(_parse_prose)]
Scope = Annotated[str, BeforeValidator(_join_words, json_schema_input_type=str | list[str])]
HeaderName = Annotated[str, AfterValidator(_parse_header_name)]
Headers = dict[HeaderName, Line]
Arguments = dict[str, JsonValue]
