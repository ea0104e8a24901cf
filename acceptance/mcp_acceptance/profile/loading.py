"""Reads a profile, and turns each violation into a message that names the key and the line."""

import os
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.model.store import expand_home
from mcp_acceptance.profile.consistency import Violation, find_host_violations, find_violations, format_suggestion
from mcp_acceptance.profile.credentials import Identity
from mcp_acceptance.profile.gateway import add_backend_steps
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.policy import Policy
from mcp_acceptance.profile.records import find_record_violations
from mcp_acceptance.profile.values import BLANK, parse_line, parse_url, resolve_path

TOKEN_VARIABLE = "MCP_ACCEPTANCE_TOKEN"
VARIABLE = re.compile(r"\$\{(\w+)\}")
_MAX_REPORTED_VIOLATIONS = 20


def load_profile(path: Path | None, url: str | None = None) -> Profile:
    """The profile at `path`, or an empty one, with `url` overriding its own URL."""
    path = path and expand_home(path)
    return parse_profile(read_profile_text(path) if path else "", path, url)


def load_host_profile(path: Path | None) -> Profile:
    if not path:
        raise UsageError("--target host needs a profile with a [host] table: add --profile=host.toml.")
    if "host" not in parse_toml(read_profile_text(expand_home(path)), path):
        raise UsageError(f"{path} has no [host] table, which an agent host needs.")
    return load_profile(path)


def parse_profile(text: str, path: Path | None, url: str | None = None, known: Mapping[str, str] = {}) -> Profile:
    """`known` overrides environment variables."""
    variables = dict(known)
    unset: list[Violation] = []
    document = _expand_variables(parse_toml(text, path), "", variables, unset)
    _raise_violations(unset, path, text)
    context = {"directory": path.resolve().parent if path else Path.cwd()}
    if isinstance(policy_path := document.get("policy"), str):
        if not policy_path.strip() or not policy_path.isprintable():
            _raise_violations([("policy", "is not a path; write a Windows path in 'single quotes'")], path, text)
        document["policy"] = _load_policy(Path(resolve_path(policy_path.strip(), context["directory"])), variables)
    try:
        profile = Profile.model_validate(document, context=context)
    except ValidationError as error:
        _raise_violations(_convert_validation_error(error, document), path, text)
        raise
    profile._path, profile._environment_variables = path and path.resolve(), variables
    profile._source_text = text
    if profile.host:
        if url:
            raise UsageError(f"{path} has a [host] table, so its target is not a URL. Give --target host.")
        _raise_violations(find_host_violations(profile), path, text)
        profile.audit.other_logs = profile.host.logs
        return profile
    _set_target_url(profile, url)
    _apply_environment_token(profile)
    _raise_violations(add_backend_steps(profile), path, text)
    _raise_violations(find_violations(profile), path, text)
    _raise_violations(find_record_violations(profile), path, text)
    return profile


def _load_policy(path: Path, variables: dict[str, str]) -> Policy:
    """The file has the keys of `[policy]`, with or without that header."""
    text = read_profile_text(path, "policy file")
    document, violations = parse_toml(text, path), list[Violation]()
    if "policy" in document:
        extra_keys = document.keys() - {"policy"}
        violations += [(key, "is outside [policy], the only table of a policy file") for key in sorted(extra_keys)]
    table = _expand_variables(document.get("policy", document), "policy", variables, violations)
    try:
        policy = Policy.model_validate(table)
    except ValidationError as error:
        violations += _convert_validation_error(error, table, Policy)
    prefix = "policy." if "policy" in document else ""
    keys = (key.removeprefix("policy.") for key, _ in violations)
    keys = (key if key in document else f"{prefix}{key}".rstrip(".") for key in keys)
    _raise_violations([(key, message) for key, (_, message) in zip(keys, violations, strict=True)], path, text)
    return policy


def read_profile_text(path: Path, description: str = "profile") -> str:
    try:
        if path.stat().st_size > limits.PROFILE_BYTES:
            size = f"{limits.PROFILE_BYTES // limits.MIB} MiB"
            raise UsageError(f"{path}: larger than the limit of {size} for a {description}")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"{path}: cannot read the {description}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: the file is not UTF-8; save it as UTF-8") from None


def parse_toml(text: str, path: Path | None) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path}: nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1] if match else ""
        hint = ""
        if "\\" in line:
            hint = "; write a Windows path or a pattern in 'single quotes', or a path with forward slashes"
        elif re.search("[\u2018\u2019\u201c\u201d]", line):
            hint = "; the line has curly quotes, and TOML needs straight ones"
        elif not line.replace("\t", "").isprintable():
            hint = "; the line has a no-break space or another invisible character"
        elif line.startswith("```"):
            hint = "; remove the Markdown fence"
        elif re.search(r"=\s*(True|False|TRUE|FALSE)\b", line):
            hint = "; true and false are written in lower case"
        elif re.search(r"=\s*[\w$]", line):
            hint = '; text and durations need quotes, as in "60s"'
        raise UsageError(f"{path}: not valid TOML: {error}{hint}") from None


def _expand_variables(value: Any, key: str, variables: dict[str, str], violations: list[Violation]) -> Any:
    def substitute_variable(match: re.Match[str]) -> str:
        variables.setdefault(match[1], os.environ.get(match[1], "").strip())
        if not variables[match[1]]:
            violations.append((key, f"reads the environment variable {match[1]}, which is not set"))
        return variables[match[1]]

    if isinstance(value, dict):
        return {
            name: _expand_variables(member, f"{key}.{name}".lstrip("."), variables, violations)
            for name, member in value.items()
        }
    if isinstance(value, list):
        return [_expand_variables(item, key, variables, violations) for item in value]
    if not isinstance(value, str):
        return value.isoformat() if hasattr(value, "isoformat") and not key.endswith("expires") else value
    if blank := BLANK.search(value):
        violations.append((key, f"is still blank; fill in {blank[2]}"))
    if re.match(r"audit\.(files|other_logs)|host\.logs|network\.", key) and not value.isprintable():
        violations.append((key, "holds a backslash escape; write a Windows path in 'single quotes'"))
    return VARIABLE.sub(substitute_variable, value)


def _convert_validation_error(
    error: ValidationError, document: Any, root: type[BaseModel] = Profile
) -> Iterator[Violation]:
    problems = error.errors(include_url=False, include_input=False)
    # For a value that may also be `false`, that branch's error would hide the relevant one.
    for problem in (entry for entry in problems if "literal[False]" not in entry["loc"]):
        parts = _get_key_path(problem["loc"], document, is_missing=problem["type"] == "missing")
        key = ".".join(parts)
        if problem["type"] == "extra_forbidden":
            yield key, f"is not a known key{format_suggestion(parts[-1], _get_known_keys(root, parts[:-1]))}"
        elif problem["type"] == "missing":
            yield key, "is missing"
        elif problem["type"] in ("model_type", "dict_type"):
            yield key, "should be a table"
        else:
            yield key, problem["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _get_key_path(location: Sequence[str | int], document: Any, *, is_missing: bool) -> list[str]:
    """A location without the names that pydantic gives to the branches of a union."""
    keys = []
    for part in location:
        if isinstance(document, list) and isinstance(part, int):
            document = document[part]
        elif isinstance(document, dict) and part in document:
            document = document[part]
            keys.append(str(part))
    return [*keys, str(location[-1])] if is_missing else keys


def _get_known_keys(table: type[BaseModel], parts: Sequence[str]) -> list[str]:
    for part in parts:
        if part in table.model_fields:
            table = next(_find_tables(table.model_fields[part].annotation), table)
    return [field.alias or name for name, field in table.model_fields.items()]


def _find_tables(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _find_tables(argument)


def _raise_violations(violations: Iterable[Violation], path: Path | None, text: str) -> None:
    lines = []
    for key, message in list(dict(reversed([*violations])).items())[::-1][:_MAX_REPORTED_VIOLATIONS]:
        line = _find_line_number(key, text)
        location = f"{path}, line {line}: " if line else f"{path}: " if path else ""
        lines.append(f"{location}{key} {message}")
    if lines:
        raise UsageError("\n".join(lines))


def _find_line_number(key: str, text: str) -> int | None:
    """The first line that sets the longest part of this key."""
    best, best_length, table = None, 0, ""
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*\[\[?([\w. -]+)\]", line):
            line_key = table = header[1].replace(" ", "")
        elif assignment := re.match(r"\s*([\w.-]+)\s*=", line):
            line_key = f"{table}.{assignment[1]}".lstrip(".")
        else:
            continue
        shared_length = min(len(line_key), len(key))
        if (f"{key}.".startswith(f"{line_key}.") or line_key.startswith(f"{key}.")) and shared_length > best_length:
            best, best_length = number, shared_length
    return best


def _set_target_url(profile: Profile, url: str | None) -> None:
    if url:
        try:
            url = parse_url(url)
        except ValueError as error:
            raise UsageError(f"The target {error}.") from None
        if profile.url and get_origin(url) != get_origin(profile.url):
            raise UsageError(
                f"The target is on {get_origin(url)}, but the url in {profile.path} is on {get_origin(profile.url)}."
                " Its credentials are not sent elsewhere."
            )
        profile.url = url
    if not profile.url:
        raise UsageError(f"{profile.path}: url is missing; set it there, or give --target URL")


def _apply_environment_token(profile: Profile) -> None:
    """Use the variable as the owner's token, unless the profile gives the owner a credential."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if token and not profile.owner.kind:
        try:
            profile.identities.setdefault("owner", Identity()).token = parse_line(token)
        except ValueError as error:
            raise UsageError(f"{TOKEN_VARIABLE} {error}.") from None
