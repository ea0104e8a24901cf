"""Completes the arguments of a `[tools]` entry from the tool's input schema."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mcp_acceptance.model.errors import Untested
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.schemas import get_enum, get_properties, get_required, resolve_schema, split_name
from mcp_acceptance.profile.placeholders import find_placeholders

_MAX_DEPTH = 6
_MARKED_TEXT_LENGTH = 32
_ID_WORD = re.compile(r"(i?id|uuid|guid|sid|key|number|slug|ref|identifier|handle)s?")
# In a write, such an argument names another object, a recipient, or a set of records.
_REFERENCE_WORD = re.compile(
    r"(e?mail|address|addresse|url|uri|link|host|domain|phone|recipient|to|from|cc|bcc|target|destination|dest|source"
    r"|webhook|endpoint|channel|user|username|login|assignee|owner|member|team|group|role|account|tenant|org"
    r"|organization|workspace|project|repo|repository|branch|parent|collection|table|database|bucket|folder|path|file"
    r"|query|filter|where|sql|pattern|selector|command|script|code|token|password|secret)s?"
)
_QUANTITY_WORD = re.compile(
    r"amount|cents|price|count|quantity|priority|position|points|score|rating|weight|estimate|value|ttl|duration"
    r"|seconds|minutes|hours|days|increment|percent"
)
_TEXT_WORD = re.compile(r"description|body|text|content|notes?|comment|message|summary|title|subject")
_WIDENING_WORD = re.compile(
    r"all|force|cascade|recursive|notify|send|sent|public|publish(ed)?|permanent(ly)?|global|hard|dry|purge"
)
# Any other enumeration may select the type of object that the id names, or how far a write reaches.
_STORED_ENUM_WORD = re.compile(
    r"priority|severity|urgency|status|state|stage|reason|resolution|colou?r|format|language|locale|currency|units?"
    r"|emoji|reaction|rating"
)
_OTHER_ID_WORD = re.compile(
    r"idempotency|correlation|trace|client|session|operation|confirm(ation)?|before|after|since|until|up|than|max|min"
    r"|last|start|end|except|excluded?|keep"
)
_KEY_QUALIFIERS = ("page", "sort", "api", "phone", "version")
_START_WORD = re.compile(r"from|since|start|after|begin|min")
_FORMATS = {
    "email": "nobody@example.invalid",
    "uri": "https://example.invalid/",
    "url": "https://example.invalid/",
    "hostname": "example.invalid",
    "ipv4": "192.0.2.1",
    "uuid": "00000000-0000-4000-8000-000000000000",
}

type Path = tuple[str, ...]


@dataclass
class ArgumentBuilder:
    key: str
    root: Json
    """The input schema."""
    is_write: bool
    known: Mapping[str, Any]
    """The templates that the record type's steps, and the identities' `vars`, give to arguments of these names."""
    takes_id: bool
    has_numeric_ids: bool
    id_path: Path | None = None
    """The argument that was given `{id}` by its name alone."""

    def build_arguments(self, given: Json) -> Json:
        schema = resolve_schema(self.root, self.root)
        names = {name: self.known[name] for name in get_properties(schema) if name in self.known and name not in given}
        if self.takes_id and "id" not in find_placeholders([given, names]):
            self.id_path = self._select_id_path(dict(self._find_id_paths(schema, given, ())))
        arguments = self._build_object(schema, given, ())
        if self.is_write and not given and "text" not in find_placeholders(arguments):
            # An update whose fields are all optional would change nothing.
            for name, member in get_properties(schema).items():
                member = resolve_schema(member, self.root)
                if _TEXT_WORD.fullmatch(name) and name not in arguments and member.get("type") == "string":
                    return arguments | {name: self._build_value(member, (name,))}
        return arguments

    def _select_id_path(self, is_required: dict[Path, bool]) -> Path | None:
        """Prefer the name that the steps use. An optional id with another name may not select the record at all."""
        candidates = (
            [path for path in is_required if self._is_named_as_in_steps(path[-1])]
            or [path for path in is_required if is_required[path]]
            or [path for path in is_required if normalize_id_name(path[-1]) == "id"]
        )
        return candidates[0] if len(candidates) == 1 or (candidates and not self.is_write) else None

    def _is_named_as_in_steps(self, name: str) -> bool:
        """`ticketIds` and `ticket` are named as `ticket_id` is."""
        id_names = {normalize_id_name(known) for known, template in self.known.items() if template == "{id}"}
        return not id_names.isdisjoint([normalize_id_name(name), f"{normalize_id_name(name)}_id"])

    def _find_id_paths(self, schema: Json, given: Json, parent: Path) -> Iterator[tuple[Path, bool]]:
        """Yield each id-like argument that has no value yet, and whether it is required."""
        for name, member in get_properties(schema).items() if len(parent) < _MAX_DEPTH else ():
            member, is_required = resolve_schema(member, self.root), name in get_required(schema)
            if get_properties(member):
                if (is_required or name in given) and isinstance(nested := given.get(name, {}), dict):
                    yield from self._find_id_paths(member, nested, (*parent, name))
            elif name not in given and self.known.get(name, "{id}") == "{id}" and not get_enum(member):
                is_id = self._is_named_as_in_steps(name) or (_is_id_like(name) and not _is_other_id(name))
                yield from [((*parent, name), is_required)] if is_id else ()

    def _build_object(self, schema: Json, given: Json, parent: Path) -> Json:
        arguments = dict(given)
        for name in dict.fromkeys([*get_properties(schema), *get_required(schema)]):
            member, path = resolve_schema(get_properties(schema).get(name), self.root), (*parent, name)
            if isinstance(given.get(name), dict):
                arguments[name] = self._build_object(member, given[name], path)
            elif name in given:
                continue
            elif name in get_required(schema) or path == self.id_path or (name in self.known and not parent):
                arguments[name] = self._build_value(member, path)
        return arguments

    def _build_value(self, schema: Json, path: Path, depth: int = 0) -> Any:
        name, kind, words = path[-1], schema.get("type"), split_name(path[-1])
        template = "{id}" if path == self.id_path else self.known.get(name)
        if len(path) + depth > _MAX_DEPTH:
            raise self._build_error(path, "is nested too deeply to be generated")
        if kind == "array" and not isinstance(template, list):
            return [self._build_value(resolve_schema(schema.get("items"), self.root), path, depth + 1)]
        if template is not None:
            return "{id:json}" if template == "{id}" and kind == "string" and self.has_numeric_ids else template
        is_reference = _is_id_like(name) or any(map(_REFERENCE_WORD.fullmatch, words))
        if self.is_write and is_reference and kind != "boolean":
            raise self._build_error(path, "may name another object or an address, so a write gets no generated value")
        values = get_enum(schema)
        if schema.get("default") is not None and not (self.is_write and (values or kind == "boolean")):
            return schema["default"]
        if self.is_write and len(values) > 1 and not _STORED_ENUM_WORD.fullmatch(words[-1]):
            raise self._build_error(path, "may select other objects, so a write gets no generated value")
        if values:
            # A new record usually has the first value already.
            narrow = [value for value in values if not any(map(_WIDENING_WORD.fullmatch, split_name(str(value))))]
            if self.is_write and not narrow:
                raise self._build_error(path, "has only values that may reach other records")
            return narrow[-1] if self.is_write else values[0]
        if kind == "object" or get_properties(schema):
            return self._build_object(schema, {}, path)
        if kind == "boolean":
            return self.is_write and not (is_reference or any(map(_WIDENING_WORD.fullmatch, words)))
        if _is_id_like(name) and self.takes_id and not _is_other_id(name):
            return "{id:json}" if kind == "string" and self.has_numeric_ids else "{id}"
        return self._build_number(schema, path) if kind in ("integer", "number") else self._build_text(schema, path)

    def _build_number(self, schema: Json, path: Path) -> int:
        words = split_name(path[-1])
        if self.is_write and not any(map(_QUANTITY_WORD.fullmatch, words)):
            raise self._build_error(path, "may be another object's id, so a write gets no generated value")
        bounds = {
            key: value for key, value in schema.items() if isinstance(value, int | float) and math.isfinite(value)
        }
        preferred = 1 if self.is_write or words[-1] == "page" else 0 if words[-1] in ("offset", "skip") else 50
        minimum = max(math.ceil(bounds.get("minimum", 0)), math.floor(bounds.get("exclusiveMinimum", -1)) + 1)
        return int(min(max(preferred, minimum), bounds.get("maximum", math.inf)))

    def _build_text(self, schema: Json, path: Path) -> str:
        text_format, max_length = str(schema.get("format")), schema.get("maxLength")
        if text_format in ("date", "date-time"):
            is_start = not self.is_write and any(map(_START_WORD.fullmatch, split_name(path[-1])))
            return ("2000-01-01" if is_start else "2099-01-01") + "T00:00:00Z" * (text_format == "date-time")
        if not self.is_write:
            return _FORMATS.get(text_format, "{marker}")
        if text_format in _FORMATS:
            raise self._build_error(path, f"has the format {text_format}, so a write gets no generated value")
        # With the marker, the record can still be recognized if this replaces the field that held it.
        return "{marker}" if isinstance(max_length, int) and max_length < _MARKED_TEXT_LENGTH else "{marker} {text}"

    def _build_error(self, path: Path, problem: str) -> Untested:
        argument_key = f"{self.key}.arguments.{'.'.join(path)}"
        return Untested(argument_key, reason=f"The argument {path[-1]} {problem}. Set {argument_key}.")


def normalize_id_name(name: str) -> str:
    """`ticketIds` becomes `ticket_id`."""
    return "_".join(split_name(name)).removesuffix("s")


def find_id_arguments(template: Any, name: str = "") -> set[str]:
    """Return the normalized names of the arguments, at any depth, that hold `{id}`."""
    if isinstance(template, dict):
        return {found for key, member in template.items() for found in find_id_arguments(member, key)}
    return {normalize_id_name(name)} if "id" in find_placeholders(template) else set()


def _is_id_like(name: str) -> bool:
    return bool(_ID_WORD.fullmatch(split_name(name)[-1]))


def _is_other_id(name: str) -> bool:
    """Whether an id-like argument labels the call or bounds a range, so that it does not confine it to one record."""
    *qualifiers, noun = split_name(name)
    if qualifiers == ["request"]:
        return True
    is_qualified_key = bool(qualifiers) and noun.startswith(("key", "number")) and qualifiers[-1] in _KEY_QUALIFIERS
    return is_qualified_key or any(map(_OTHER_ID_WORD.fullmatch, qualifiers))
