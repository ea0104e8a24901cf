"""Parses tool definitions, which are untrusted input."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.schemas import get_enum, get_properties, get_required, resolve_schema
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.vocabulary import READING, Verb, split_words
from mcp_acceptance.profile.tool_mapping import find_any_dispatcher
from mcp_acceptance.profile.values import BLANK

_MAX_DEPTH = 4
_MAX_FIELDS = 200
_MAX_NAME_LENGTH = 200
_MARKER_LENGTH = 14


def is_inert(value: Any) -> bool:
    """Whether a profile would read `value` literally, and not as a placeholder, a blank or an environment variable."""
    if isinstance(value, str):
        is_name = 0 < len(value) <= _MAX_NAME_LENGTH and value.isprintable()
        return is_name and "{" not in value and not value.endswith("$") and not BLANK.search(value)
    return isinstance(value, int | float) and abs(value) < 2**53 and math.isfinite(value)


@dataclass(eq=False)
class Field:
    """An argument or a member of a result. For an array, `schema` is that of its items."""

    name: str
    schema: Json
    required: bool = True
    is_array: bool = False
    members: list[Field] = field(default_factory=list)

    @cached_property
    def words(self) -> tuple[str, ...]:
        return split_words(self.name) or ("",)

    @property
    def type(self) -> str:
        return str(self.schema.get("type") or ("object" if self.members else "string"))

    @property
    def description(self) -> str:
        return str(self.schema.get("description") or "")[:500].lower()

    @property
    def choices(self) -> list[Any]:
        return list(filter(is_inert, get_enum(self.schema)))

    @property
    def is_free_text(self) -> bool:
        is_restricted = any(keyword in self.schema for keyword in ("enum", "const", "format"))
        return self.type == "string" and not is_restricted and self.get_bound("maxLength", math.inf) >= _MARKER_LENGTH

    def get_bound(self, keyword: str, default: float) -> float:
        value = self.schema.get(keyword)
        return value if isinstance(value, int | float) and is_inert(value) and value is not True else default

    def iter_leaves(self) -> Iterator[Field]:
        for member in self.members:
            yield from member.iter_leaves() if member.members else [member]

    def iter_paths(self) -> Iterator[tuple[Field, ...]]:
        """Yield the path to each member that is not inside an array, breadth first."""
        level: list[tuple[Field, ...]] = [(member,) for member in self.members]
        while level:
            yield from level
            level = [(*path, member) for path in level if not path[-1].is_array for member in path[-1].members]


def parse_schema(root: Any) -> Field:
    budget = iter(range(_MAX_FIELDS))

    def parse_field(name: str, schema: Any, required: bool, depth: int) -> Field:
        schema = resolve_schema(schema, root)
        if is_array := schema.get("type") == "array":
            schema = resolve_schema(schema.get("items"), root)
        properties = get_properties(schema) if depth < _MAX_DEPTH else {}
        members = [
            parse_field(member, properties[member], member in get_required(schema), depth + 1)
            for member, _ in zip(filter(is_inert, properties), budget, strict=False)
        ]
        return Field(name, schema, required, is_array, members)

    return parse_field("", root, True, 0)


def build_path_expression(*keys: str) -> str:
    quoted = (key.replace("\\", "\\\\").replace('"', '\\"') for key in keys)
    return ".".join(key if re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) else f'"{key}"' for key in quoted)


@dataclass(eq=False)
class Tool:
    """A tool, or one action of a dispatcher."""

    name: str
    definition: Json
    selector: dict[str, str]
    """The dispatcher's argument, with this action as its value."""
    wrapper: str | None = None
    """The only argument, if it is an object that holds the dispatcher's argument and all others."""

    def __post_init__(self) -> None:
        action_words, name_words = split_words(self.action or ""), split_words(self.name)
        self.words = (*name_words, *action_words)
        action_word, action_verb = _find_verb(action_words)
        name_word, name_verb = _find_verb(name_words)
        self.verb = action_verb or name_verb
        ignored = vocabulary.STOP_WORDS | {action_word, name_word}
        # An action with no verb, such as a region, does not change what the tool acts on.
        self.nouns = tuple(word for word in (self.words if action_verb else name_words) if word not in ignored)
        hint = get_nested(self.definition, "annotations", "readOnlyHint")
        if vocabulary.RISKS.intersection(self.words) and self.verb in (None, Verb.CREATE, Verb.SEND) and not hint:
            self.verb = Verb.RISK
        elif self.verb is None and not self.selector:
            self.verb = _find_verb(split_words(self.description[:40])[:1])[1]
        if hint is True and self.verb not in READING:
            self.verb = None
        # A dispatcher's hint describes its most powerful action. `get_or_create` names a write too.
        is_named_as_read = self.verb in READING and (hint is None or action_verb is not None)
        names_write = any(vocabulary.VERBS.get(word, Verb.GET) not in READING for word in self.words)
        self.is_read_only = (hint is True or is_named_as_read) and not names_write

    @cached_property
    def input(self) -> Field:
        root = parse_schema(self.definition.get("inputSchema"))
        return root.members[0] if self.wrapper else root

    @cached_property
    def output(self) -> Field:
        return parse_schema(self.definition.get("outputSchema"))

    @cached_property
    def arguments(self) -> list[Field]:
        return [leaf for leaf in self.input.iter_leaves() if leaf.name not in self.selector]

    @property
    def action(self) -> str | None:
        return next(iter(self.selector.values()), None)

    @property
    def description(self) -> str:
        return str(self.definition.get("description") or "")[:1000]

    @property
    def subject(self) -> str:
        return self.nouns[-1] if self.nouns else ""

    def wrap_arguments(self, arguments: Json) -> Json:
        """Return the arguments of a call of this action."""
        return {self.wrapper: self.selector | arguments} if self.wrapper else self.selector | arguments

    @cached_property
    def is_destructive(self) -> bool:
        """Whether its name suggests an effect beyond one record. Such a tool is never drafted as callable."""
        is_unbounded = not self.is_read_only and not vocabulary.UNBOUNDED.isdisjoint(self.words)
        return is_unbounded or any(map(vocabulary.DESTRUCTIVE_WORD.fullmatch, self.words))


def parse_tools(definitions: list[Json]) -> list[Tool]:
    """Omit each tool or action whose name cannot be written in a profile."""
    tools = []
    for definition in definitions:
        name, dispatcher = definition.get("name"), find_any_dispatcher(definition)
        if isinstance(name, str) and is_inert(name) and name == name.strip():
            selectors = [{dispatcher.argument: action} for action in dispatcher.actions] if dispatcher else [{}]
            wrapper = dispatcher.wrapper if dispatcher else ()
            usable = (found for found in selectors if all(map(is_inert, (*wrapper, *found, *found.values()))))
            tools += [Tool(name, definition, selector, *wrapper) for selector in usable]
    return tools


def _find_verb(words: tuple[str, ...]) -> tuple[str, Verb | None]:
    verb_maps = (vocabulary.VERBS, vocabulary.WEAK_VERBS)
    return next(((word, verbs[word]) for verbs in verb_maps for word in words if word in verbs), ("", None))
