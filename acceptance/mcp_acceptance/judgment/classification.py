"""Recognizes throttling, for which MCP defines no status or error code."""

import json
import re
import time
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz

from mcp_acceptance.model.exchange import Exchange, Outcome

_SEARCHED_LENGTH = 4000
_SECONDS = re.compile(r"\d{1,9}(\.\d+)?", re.ASCII)
_WORDING = re.compile(r"rate.?limit|too many (requests|calls)|throttl|quota (is )?(exceeded|exhausted)|slow down", re.I)
_QUOTA_TABLE = re.compile(r'rate.?limit[\w-]{0,20}"\s*:\s*[{\d]', re.I)
_UNKNOWN_TOOL = re.compile(r"unknown tool|no such tool|tool .{0,80}not found", re.I)
_WAIT = re.compile(
    r"(?:retry|try again|wait|resets?)[a-z ]{0,16}?(\d{1,9}(?:\.\d+)?) ?(ms\b|milli|min|m\b|sec|s\b)"
    r"|retry.?after.?(ms)?[a-z]{0,7}\W{1,4}(\d{1,9}(?:\.\d+)?)",
    re.I,
)
_POLICY_RESET = re.compile(r"\b(?:r|remaining)=0\s*[;,]\s*(?:t|reset)=(\d{1,9})", re.ASCII)
_RESET = re.compile(r"\d{1,13}(\.\d+)?", re.ASCII)
_MIN_UNIX_SECONDS, _MIN_UNIX_MILLISECONDS = 1e9, 1e12
_UNITS = {"ms": 0.001, "milli": 0.001, "m": 60, "min": 60}


def classify_throttling(exchange: Exchange, declared_pattern: re.Pattern[str] | None) -> Exchange:
    """Return `exchange`, as THROTTLED if it is. Not for a served one, whose stored text may mention rate limits."""
    forms = (exchange.text, json.dumps(exchange.error or exchange.result or ""), exchange.body)
    text = "\n".join(form[:_SEARCHED_LENGTH] for form in forms)
    declared = declared_pattern.search(text) if declared_pattern else None
    hint = parse_retry_after(exchange)
    has_throttling_status = exchange.status == 429 or (exchange.status == 503 and hint is not None)
    if not (has_throttling_status or declared or _has_wording(exchange)):
        return exchange
    if hint is None and declared and declared.groups() and _SECONDS.fullmatch(declared[1] or ""):
        hint = float(declared[1])
    hint = hint or _parse_reset_headers(exchange) or hint
    prose = _WAIT.search(text)
    guess = float(prose[1] or prose[4]) * _UNITS.get((prose[2] or prose[3] or "").lower(), 1) if prose else None
    return replace(exchange, classification=Outcome.THROTTLED, wait_hint=hint, guessed_wait=guess)


def parse_retry_after(exchange: Exchange) -> float | None:
    value = exchange.headers.get("retry-after", "").strip()
    if _SECONDS.fullmatch(value):
        return float(value)
    if not (retry_date := parsedate_tz(value)) or retry_date[0] > 9999:
        return None
    return _get_seconds_until(mktime_tz(retry_date), exchange)


def _parse_reset_headers(exchange: Exchange) -> float | None:
    """Return the seconds until an exhausted quota resets. One with calls remaining did not cause the throttling."""
    if delays := _POLICY_RESET.findall(exchange.headers.get("ratelimit", "")):
        return max(map(float, delays))
    for prefix in ("ratelimit", "x-ratelimit", "x-rate-limit"):
        value = exchange.headers.get(f"{prefix}-reset", "").strip()
        if _RESET.fullmatch(value) and exchange.headers.get(f"{prefix}-remaining", "0").strip() in ("0", "-1"):
            seconds = float(value) / (1000 if float(value) >= _MIN_UNIX_MILLISECONDS else 1)
            return _get_seconds_until(seconds, exchange) if seconds >= _MIN_UNIX_SECONDS else seconds
    return None


def _get_seconds_until(timestamp: float, exchange: Exchange) -> float:
    now = parsedate_tz(exchange.headers.get("date", ""))
    # The timestamp may have whole seconds, so the intended time may be up to 1 s later.
    return max(0.0, timestamp - (mktime_tz(now) if now and now[0] <= 9999 else time.time())) + 1


def _has_wording(exchange: Exchange) -> bool:
    """A denial stays one even if its page, its list of tools or a quota table in it mentions rate limits."""
    text = exchange.text[:_SEARCHED_LENGTH]
    if exchange.status == 401 or exchange.error_code == -32601 or _UNKNOWN_TOOL.search(text):
        return False
    details = json.dumps(exchange.error or exchange.result.get("structuredContent"))
    return bool(_WORDING.search(_QUOTA_TABLE.sub("", f"{text}\n{details[:_SEARCHED_LENGTH]}")))
