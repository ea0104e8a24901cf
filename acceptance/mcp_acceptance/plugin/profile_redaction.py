"""The copy of the profile that a report holds.

It is made from the file's own values, so `${NAME}` stays unexpanded. Comments, which may hold anything, are dropped.
"""

import re
import tomllib
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

lazy import tomlkit

from mcp_acceptance.transport.redaction import MASK, SENSITIVE_NAME
from mcp_acceptance.transport.url_secrets import URL_PART, is_key_like

# Any literal below these keys may be a secret, whatever its own key is.
_OPAQUE_KEYS = {"headers", "params", "form", "json", "command", "manual"}
# Below these keys the names are the target's, and a secret's name also covers what is nested in it.
_FREE_FORM_KEYS = {"arguments", "vars", "claims", "answer", "changed"}
# The keys of these tables are names that the user chose.
_NAME_TABLES = {"steps", "tools", "identities", "records", "tokens"}
_SECRET_KEYS = re.compile(r"(.*_)?(token|secret|key|password|credential)")
_SECRET_NAMES = re.compile(rf"{SENSITIVE_NAME.pattern}|key|auth(?!or)|pass|pwd|bearer|jwt|otp", re.IGNORECASE)
_REFERENCES_ONLY = re.compile(r"((Bearer|Basic|Token) )?(\$?\{\w+\})+")
_ABSOLUTE_PATH = re.compile(r"[/~\\]|[A-Za-z]:[/\\]|file:/")
_URL_USER = re.compile(r"(^|(?<=//))[^/\s]*:[^/\s]*@|(?<=//)[^/\s]*@")


def redact_profile(text: str, redact: Callable[[str], str]) -> dict[str, Any]:
    """The profile `text`, parsed and without secrets or absolute paths. `redact` removes the run's known secrets."""

    def redact_value(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            return {redact(key): redact_value(member, (*path, key)) for key, member in value.items()}
        if isinstance(value, list):
            items = [redact_value(item, path) for item in value]
            if path[-1] == "command" and _is_secret(path) and not _is_secret(path[:-1]):
                items[:1] = [redact(_shorten_path(str(program))) for program in value[:1]]
            return items
        if isinstance(value, bool) or _REFERENCES_ONLY.fullmatch(str(value)):
            return value
        if _is_secret(path):
            return MASK
        return redact(_redact_url(_shorten_path(value))) if isinstance(value, str) else value

    return {key: redact_value(value, (key,)) for key, value in tomllib.loads(text).items()}


def render_profile(document: dict[str, Any]) -> str:
    """TOML, with one line for each step and each tool."""

    def convert_tables(table: dict[str, Any], name: str) -> dict[str, Any]:
        converted = dict(table)
        for key, value in table.items():
            if isinstance(value, dict) and (name in ("steps", "tools") or key in _OPAQUE_KEYS | _FREE_FORM_KEYS):
                converted[key] = tomlkit.inline_table()
                converted[key].update(value)
            elif isinstance(value, dict):
                converted[key] = convert_tables(value, key)
        return converted

    return tomlkit.dumps(convert_tables(document, ""))


def _is_secret(path: tuple[str, ...]) -> bool:
    """Whether the value at the keys `path` may be a secret."""
    is_name = False
    for index, key in enumerate(path, 1):
        if is_name:
            is_name = False
        elif key in _FREE_FORM_KEYS:
            return any(map(_SECRET_NAMES.search, path[index:]))
        elif key in _OPAQUE_KEYS or (index == len(path) and _SECRET_KEYS.fullmatch(key)):
            return True
        else:
            is_name = key in _NAME_TABLES
    return False


def _shorten_path(text: str) -> str:
    # A Windows path accepts either separator.
    return f"…/{PureWindowsPath(text).name}" if _ABSOLUTE_PATH.match(text) else text


def _redact_url(text: str) -> str:
    """Mask a URL's user, its query values, and each path segment that is long enough to be a key."""
    text = _URL_USER.sub(f"{MASK}@", text)
    if "://" not in text and not re.match(r"([A-Z]+ )?\$\{\w+\}[/?]", text):
        return text
    return URL_PART.sub(_redact_url_part, text)


def _redact_url_part(part: re.Match[str]) -> str:
    is_secret = part["query"] or "=" in part["value"] or is_key_like(part["value"])
    return part["prefix"] + MASK if is_secret and not _REFERENCES_ONLY.fullmatch(part["value"]) else part[0]
