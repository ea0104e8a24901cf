"""Identifies the role of each argument, and gives the other required arguments a value."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from mcp_acceptance.model.json_values import Json
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.definitions import Field, Tool, is_inert
from mcp_acceptance.onboarding.inference.vocabulary import IDS, SCOPES, TEXTS, TITLES
from mcp_acceptance.profile.placeholders import BUILT_IN
from mcp_acceptance.profile.values import format_blank

type Bindings = dict[Field | None, Any]
"""The arguments that have a role in a step, with their values."""

_FORMAT_EXAMPLES = {
    "date": "2030-01-01",
    "date-time": "2030-01-01T12:00:00Z",
    "email": "nobody@acceptance.invalid",
    "uri": "https://acceptance.invalid/",
}
_PAYLOAD_WORDS = frozenset({"data", "field", "record", "document", "item", "value", "property", "attribute"})
# The amount of a new record must cover many payments of 1. It is also the page size.
_LARGE_NUMBER = 100


def find_string_argument(tool: Tool, words: frozenset[str], *, exclude: Field | None = None) -> Field | None:
    """Return a string argument whose name contains one of `words`, preferably as its last word."""
    strings = (argument for argument in tool.arguments if argument.type == "string" and argument is not exclude)
    matches = (argument for argument in strings if words.intersection(argument.words))
    return max(matches, key=lambda argument: (argument.words[-1] in words, argument.required), default=None)


def find_id_argument(tool: Tool, subject: str, *, allow_bare_id: bool) -> Field | None:
    """Return the argument that identifies a `subject`, such as `ticket_id` or `ticket`."""

    def score_argument(argument: Field) -> int:
        stem = tuple(word for word in argument.words if word not in IDS and word != "or")
        if argument.type not in ("string", "integer", "number") or argument.choices:
            return 0
        if subject and stem[-1:] == (subject,):
            return 3 if len(stem) < len(argument.words) else 2 * (len(stem) == 1)
        return int(allow_bare_id and not stem)

    return max(filter(score_argument, tool.arguments), key=score_argument, default=None)


def get_required_ids(tool: Tool) -> list[Field]:
    """Return the required arguments that identify an object other than a scope, such as a project."""
    required = (argument for argument in tool.input.members if argument.required and not argument.choices)
    return [argument for argument in required if argument.words[-1] in IDS and SCOPES.isdisjoint(argument.words)]


def find_idempotency_key(tool: Tool) -> Field | None:
    for argument in tool.input.members:
        is_key = vocabulary.IDEMPOTENCY_KEY.search(" ".join(argument.words)) or "idempoten" in argument.description
        if argument.type == "string" and is_key:
            return argument
    return None


def find_marker_argument(create: Tool, filter_names: set[str]) -> Field | None:
    """Prefer a title that is in `filter_names`. The last choice is an object whose fields have no schema."""

    def score_argument(argument: Field) -> tuple[int, bool]:
        last_word = argument.words[-1]
        if argument.type == "object" and last_word in _PAYLOAD_WORDS:
            return 1, True
        is_reference = SCOPES.difference(create.nouns).intersection(argument.words) or (
            last_word in (IDS - TITLES - {"key"}) | vocabulary.TYPES
        )
        if not argument.is_free_text or is_reference or argument is key or vocabulary.SECRETS & {*argument.words}:
            return 0, False
        is_title = last_word in TITLES or argument.name.lower() == "key"
        score = 4 if is_title else 2 if last_word in TEXTS else int(argument.required)
        return score and score + 2 * (argument.name in filter_names), argument.required

    key = find_idempotency_key(create)
    candidates = sorted(create.arguments, key=lambda argument: argument.type != "object")
    return max((argument for argument in candidates if score_argument(argument)[0]), key=score_argument, default=None)


def bind_text(tool: Tool, *taken: Field | None) -> Bindings:
    """Bind `{text}` to a text argument, or else to a field inside a JSON argument."""
    free = [argument for argument in tool.arguments if argument not in taken]
    for argument in free:
        if argument.is_free_text and argument.words[-1] in TEXTS:
            return {argument: "{text}"}
    for argument in (argument for argument in free if vocabulary.SELECTIONS.isdisjoint(argument.words)):
        is_described_as_json = re.search(rf"\b{re.escape(argument.name)}\b[^.;]{{0,30}}json", tool.description, re.I)
        if argument.type == "string" and ("json" in argument.description or is_described_as_json):
            return {argument: '{"description": {text:json}}'}
        if argument.type == "object" and argument.required:
            return {argument: {"description": "{text}"}}
    return {}


def clamp_number(argument: Field, preferred: float) -> int:
    minimum = max(argument.get_bound("minimum", -math.inf), argument.get_bound("exclusiveMinimum", -math.inf) + 1)
    maximum = min(argument.get_bound("maximum", math.inf), argument.get_bound("exclusiveMaximum", math.inf) - 1)
    return math.ceil(max(minimum, min(preferred, maximum)))


@dataclass
class StepBuilder:
    """A value that may differ between tenants becomes one of the identity's `vars`; any other becomes a blank."""

    vars: Json = field(default_factory=dict)
    can_add_vars: bool = True

    def build_step(self, tool: Tool, bindings: Bindings, **expressions: str | None) -> Json:
        def build_object(parent: Field) -> Json:
            return {
                member.name: [build_value(member)] if member.is_array else build_value(member)
                for member in parent.members
                if member.required or not bindings.keys().isdisjoint((member, *member.iter_leaves()))
                if parent is not tool.input or member.name not in tool.selector
            }

        def build_value(argument: Field) -> Any:
            if argument in bindings:
                return bindings[argument]
            return build_object(argument) if argument.type == "object" else self._build_default(tool, argument)

        step = {"tool": tool.name, "arguments": tool.wrap_arguments(build_object(tool.input)), **expressions}
        return {key: value for key, value in step.items() if value}

    def build_variable(self, argument: Field, subject: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", argument.name).strip("_") or "value"
        name = f"my_{name}" if name in BUILT_IN | {"parent_id"} or name[0].isdigit() else name
        is_number = argument.type in ("integer", "number")
        if self.can_add_vars and (IDS | SCOPES).intersection(argument.words):
            self.vars.setdefault(name, format_blank(argument.name, number=is_number))
        description = f"the {name} of a test {re.sub('[<>]', '', subject) or 'record'}"
        return f"{{{name}}}" if name in self.vars else format_blank(description, number=is_number)

    def _build_default(self, tool: Tool, argument: Field) -> Any:
        for value in filter(is_inert, (argument.schema.get("default"), *argument.choices[:1])):
            return value
        if argument.type == "boolean":
            return False
        if argument.type in ("integer", "number") and (IDS | SCOPES).isdisjoint(argument.words):
            is_page_size = tool.is_read_only and vocabulary.PAGE_SIZES.intersection(argument.words)
            return clamp_number(argument, _LARGE_NUMBER if tool.verb is vocabulary.Verb.CREATE or is_page_size else 1)
        return _FORMAT_EXAMPLES.get(str(argument.schema.get("format"))) or self.build_variable(argument, tool.subject)
