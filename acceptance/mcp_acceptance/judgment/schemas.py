"""JSON Schema from a target: validated with no network, and within a time limit."""

import json
import math
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any
from urllib.parse import urljoin

lazy import jsonschema
lazy import jsonschema_specifications  # type: ignore[import-untyped]
lazy import referencing
lazy from referencing.exceptions import Unresolvable

from mcp_acceptance.judgment import patterns
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.text import format_excerpt

type Errors = Iterator[jsonschema.ValidationError]

_CANONICAL = json.JSONEncoder(sort_keys=True)
_VALUES = ("const", "default", "enum", "examples")
_SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_NEGATING_KEYWORDS = {"not", "oneOf", "if", "maxContains"}
_CONDITIONAL_KEYWORDS = {
    "not",
    "oneOf",
    "anyOf",
    "then",
    "else",
    "contains",
    "unevaluatedProperties",
    "unevaluatedItems",
}
_deadline: ContextVar[float] = ContextVar("deadline")


class UnusableSchema(Inconclusive):
    """The schema cannot be applied within the suite's limits."""


def _extend_dialect(dialect: Any, keywords: dict[str, Any]) -> Any:
    return jsonschema.validators.extend(dialect, keywords)  # type: ignore[no-untyped-call]


def _get_dialect(schema: Any) -> Any:
    named = {"$schema": schema["$schema"]} if isinstance(get_nested(schema, "$schema"), str) else {}
    return jsonschema.validators.validator_for(named, default=jsonschema.Draft202012Validator)


def find_schema_error(schema: Any) -> str | None:
    """Why this is not a valid schema in its own dialect."""
    return _find_schema_error(json.dumps(schema, sort_keys=True))


@lru_cache(maxsize=4096)
def _find_schema_error(text: str) -> str | None:
    schema = json.loads(text)
    try:
        error = next(_get_meta_validator(_get_dialect(schema)).iter_errors(schema), None)
    except RecursionError:
        raise UnusableSchema("A schema is nested too deeply to be checked.") from None
    return error and f"{error.json_path}: {format_excerpt(error.message)}"


@cache
def _get_meta_validator(dialect: Any) -> Any:
    """With no format checker: a pattern in ECMAScript's syntax is not wrong for being foreign to Python's."""
    meta = dialect.META_SCHEMA
    if "allOf" in meta:
        # As published, it resolves seven vocabularies at every node. Merged into one they say the same, far faster.
        addresses = (urljoin(meta["$id"], vocabulary["$ref"]) for vocabulary in meta["allOf"])
        parts = [meta, *map(jsonschema_specifications.REGISTRY.contents, addresses)]
        merged = {
            key: {k: v for item in parts for k, v in item.get(key, {}).items()} for key in ("properties", "$defs")
        }
        text = re.sub(
            r'"\$(dynamic|recursive)Ref": "#\w*"', '"$ref": "#"', json.dumps({"type": meta["type"], **merged})
        )
        meta = json.loads(re.sub(r'"meta/\w+#', '"#', text))
    return _extend_dialect(dialect, {"uniqueItems": _validate_unique_items})(_rewrite_schema(meta))


def find_remote_references(schema: Any) -> Iterator[str]:
    own_id = str(get_nested(schema, "$id") or "#")
    return (item for item in _find_references(schema) if "://" in item and not item.startswith(own_id))


def find_dangling_references(schema: Any) -> Iterator[str]:
    """Pointers into the schema itself that lead nowhere. Under an `$id` they could start elsewhere."""
    pointers = [item for item in _find_references(schema) if item.startswith("#/")]
    if pointers and '"$id"' not in json.dumps(schema):
        root = referencing.Resource.opaque(schema)
        for pointer in pointers:
            try:
                root.pointer(pointer[1:], referencing.Registry().resolver())
            except Unresolvable, ValueError, TypeError:
                yield pointer


def find_foreign_patterns(schemas: Iterable[tuple[str, Any]]) -> list[str]:
    """Describe each pattern that is not ECMA-262, which `find_violation` leaves out. Each schema follows its name."""
    descriptions = []
    with _limit_validation_time():
        for name, node in ((name, node) for name, schema in schemas for node in _iter_objects(schema)):
            keys = properties if isinstance(properties := node.get("patternProperties"), dict) else ()
            for pattern in (node.get("pattern"), *keys):
                if isinstance(pattern, str) and _match_pattern(pattern, "") is None:
                    descriptions.append(f"`{format_excerpt(pattern)}` in {format_excerpt(name)}")
    return list(dict.fromkeys(descriptions))


def _find_references(schema: Any) -> Iterator[str]:
    return (node["$ref"] for node in _iter_objects(schema) if isinstance(node.get("$ref"), str))


def _iter_objects(schema: Any) -> Iterator[Json]:
    pending = [schema]
    while pending:
        if isinstance(node := pending.pop(), dict):
            yield node
        members = [item for key, item in node.items() if key not in _VALUES] if isinstance(node, dict) else node
        pending += members if isinstance(members, list) else ()


@contextmanager
def _limit_validation_time() -> Iterator[None]:
    _deadline.set(time.thread_time() + limits.VALIDATION_SECONDS)
    try:
        yield
    except TimeoutError, RecursionError, OverflowError:
        raise UnusableSchema(
            f"The schema cannot be applied within the limit of {limits.VALIDATION_SECONDS:g} s."
        ) from None


def _check_deadline() -> None:
    if time.thread_time() > _deadline.get():
        raise TimeoutError


def _match_pattern(pattern: str, text: str) -> bool | None:
    _check_deadline()
    is_match, seconds = patterns.search_pattern(pattern, text)
    _deadline.set(_deadline.get() - seconds)
    return is_match


def find_violation(schema: Any, value: Any) -> str | None:
    """Return where and how `value` violates `schema`, whatever a pattern that is not ECMA-262 may mean."""
    if schema_error := find_schema_error(schema):
        raise UnusableSchema(f"The schema is not valid, so nothing can be checked against it: {schema_error}.")
    # Such a pattern is taken to match, which can itself cause an error only if the schema negates something.
    has_negation = any(node.keys() & _NEGATING_KEYWORDS for node in _iter_objects(schema))
    is_uncertain = has_negation and bool(find_foreign_patterns([("", schema)]))
    try:
        with _limit_validation_time():
            validator = _get_bounded_validator(_get_dialect(schema))(
                _rewrite_schema(schema, set(_iter_names(value))), registry=referencing.Registry()
            )
            errors = validator.iter_errors(value)
            error = next((error for error in errors if not (is_uncertain and _is_conditional(error))), None)
    except Unresolvable as unresolved:
        raise UnusableSchema(
            f"The schema refers to {format_excerpt(unresolved.ref)}, which is not in it and is never fetched."
        ) from None
    if not error:
        return None
    # Only the message for `required` quotes nothing of the value, which may be a customer's data.
    constraint = f"{error.validator}: {json.dumps(error.validator_value)}"
    detail = error.message if error.validator == "required" else f"does not satisfy {constraint}"
    return f"{format_excerpt(error.json_path)}: {format_excerpt(detail)}"


def _is_conditional(error: jsonschema.ValidationError) -> bool:
    """The error of a `false` schema does not say which keyword led to it."""
    return not error.validator or not _CONDITIONAL_KEYWORDS.isdisjoint(error.schema_path)


def _iter_names(value: Any) -> Iterator[str]:
    yield from value if isinstance(value, dict) else ()
    for member in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _iter_names(member)


def _rewrite_schema(node: Any, names: Collection[str] = ()) -> Any:
    """Remove what the library would apply with no time limit. `names` are all the property names in the value.

    On meeting `$schema` it switches back to its own validator, and it matches `patternProperties` with `re`.
    """
    if not isinstance(node, dict):
        return [_rewrite_schema(item, names) for item in node] if isinstance(node, list) else node
    rewritten = {}
    for keyword, member in node.items():
        if keyword in _SCHEMA_MAPS and isinstance(member, dict):
            rewritten[keyword] = {name: _rewrite_schema(schema, names) for name, schema in member.items()}
        elif keyword != "$schema":
            rewritten[keyword] = member if keyword in _VALUES else _rewrite_schema(member, names)
    if isinstance(schemas := rewritten.get("patternProperties"), dict):
        rewritten["patternProperties"] = literals = {}
        for index, (pattern, schema) in enumerate(schemas.items()):
            matches = (re.escape(name) for name in names if _match_pattern(pattern, name) is not False)
            is_foreign = _match_pattern(pattern, "") is None
            literals[rf"(?#{index})\A(?:{'|'.join(['(?!)', *matches])})\Z"] = is_foreign or schema
    return rewritten


@cache
def _get_bounded_validator(dialect: Any) -> Any:
    """The library's own keywords match patterns with no time limit, and compare items pair by pair."""

    def add_deadline(function: Callable[..., Any]) -> Callable[..., Any]:
        def apply_keyword(*arguments: Any) -> Any:
            _check_deadline()
            return function(*arguments)

        return apply_keyword

    keywords: dict[str, Any] = dict(dialect.VALIDATORS) | {
        "pattern": _validate_pattern,
        "multipleOf": _validate_multiple_of,
        "uniqueItems": _validate_unique_items,
    }
    return _extend_dialect(dialect, {name: add_deadline(keyword) for name, keyword in keywords.items()})


def _validate_pattern(validator: Any, expected: str, instance: Any, parent: Any) -> Errors:
    if isinstance(instance, str) and _match_pattern(expected, instance) is False:
        yield jsonschema.ValidationError(f"{instance!r} does not match {expected!r}")


def _validate_multiple_of(validator: Any, divisor: float, instance: Any, parent: Any) -> Errors:
    """JSON numbers are decimal: 19.99 is a multiple of 0.01, although not in binary floating point."""
    is_number = validator.is_type(instance, "number") and math.isfinite(instance) and math.isfinite(divisor)
    if is_number and Fraction(str(instance)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{instance!r} is not a multiple of {divisor}")


def _validate_unique_items(validator: Any, expected: bool, instance: Any, parent: Any) -> Errors:
    if expected and isinstance(instance, list) and len(set(map(_CANONICAL.encode, instance))) < len(instance):
        yield jsonschema.ValidationError(f"{instance!r} has non-unique elements")
