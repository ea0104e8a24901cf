"""Mutations that make a tool's arguments invalid, and cannot make it act on anything but this run's own data."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

lazy from hypothesis import strategies as st
lazy from hypothesis.strategies import SearchStrategy

from mcp_acceptance.judgment.schemas import find_violation
from mcp_acceptance.model.json_values import Json, get_nested, get_objects
from mcp_acceptance.model.text import format_excerpt
from mcp_acceptance.profile.placeholders import find_placeholders

JUNK = "mcpa-junk"
_OWN_DATA = {"marker", "text", "secret", "key"}
_ONCE_PER_TOOL = ("null", "boolean", "too short", "pattern mismatch")
_MAX_LENGTH = 50_000
_MAX_DEPTH = 4

type ArgumentPath = tuple[str, ...]


class Mutation(NamedTuple):
    path: ArgumentPath
    kind: str
    value: Any = None
    """What replaces the argument. For `too long` it is a length, and for `coercible` it is ignored."""

    @property
    def is_coercible(self) -> bool:
        """Whether a lenient server could read the value as one of the right type."""
        return self.kind in ("coercible", "boolean", "null")

    def apply(self, arguments: Json) -> Json:
        mutated: Json = json.loads(json.dumps(arguments))
        parent, name = get_nested(mutated, *self.path[:-1]), self.path[-1]
        if self.kind == "missing":
            parent.pop(name, None)
        elif self.kind == "too long":
            parent[name] = f"{parent.get(name, JUNK)} ".ljust(self.value, "x")
        elif self.kind == "pattern mismatch":
            parent[name] = f"~{parent[name]} ~"
        elif self.kind == "coercible":
            parent[name] = json.dumps(parent[name])
        elif self.kind == "in a list":
            parent[name] = [parent[name], JUNK]
        else:
            parent[name] = self.value
        return mutated

    def __str__(self) -> str:
        name = format_excerpt(".".join(self.path))
        return {
            "missing": f"{name} omitted",
            "too long": f"{name} of {self.value} characters",
            "coercible": f"{name} as a string",
            "in a list": f"{name} inside a list",
            "pattern mismatch": f"{name} not matching its pattern",
        }.get(self.kind, f"{name} = {format_excerpt(json.dumps(self.value))}")


def build_mutations(
    schema: Json, arguments: Json, template: Json, own_vars: set[str], *, is_write: bool
) -> list[Mutation]:
    """Return the simplest of each kind for each argument. Each violates `schema`."""
    candidates = _mutate_object(schema, schema, arguments, template, (), own_vars, is_write)
    unchanged = (None, find_violation(schema, arguments))
    found = [item for item in candidates if find_violation(schema, item.apply(arguments)) not in unchanged]
    # One of each kind first, since the caller may truncate the list.
    ranks = [sum(other.kind == item.kind for other in found[:index]) for index, item in enumerate(found)]
    ordered = sorted(range(len(found)), key=ranks.__getitem__)
    return [found[index] for index in ordered if not (ranks[index] and found[index].kind in _ONCE_PER_TOOL)]


def truncate_mutations(mutations: list[Mutation], limit: int) -> list[Mutation]:
    """Keep the first `limit`, and one more for each argument that those leave valid: it may be unchecked."""
    kept = mutations[:limit]
    for mutation in mutations[limit:]:
        violations = (other for other in kept if not other.is_coercible and other.kind != "missing")
        if not mutation.is_coercible and all(other.path != mutation.path for other in violations):
            kept.append(mutation)
    return kept


def build_variant_strategy(mutations: list[Mutation]) -> SearchStrategy[Mutation]:
    """Other values of the same kinds. Generated text is letters behind a fixed prefix, so it names nothing."""
    words = st.lists(st.sampled_from("abcxyzé中"), max_size=6).map(lambda letters: JUNK + "".join(letters))
    leaves = st.one_of(words, st.none(), st.booleans())
    containers = st.one_of(
        st.lists(leaves, max_size=2).map(lambda extra: [JUNK, *extra]),
        st.dictionaries(words, leaves, min_size=1, max_size=2),
    )

    def build_strategy(item: Mutation) -> SearchStrategy[Mutation]:
        values: dict[str, SearchStrategy[Any]] = {
            "wrong type": containers,
            "in a list": containers,
            "junk": words,
            "unknown": st.one_of(leaves, containers),
        }
        if item.kind == "too long":
            return st.integers(0, 200).map(lambda extra: Mutation(item.path, item.kind, item.value + extra))
        if item.kind not in values:
            return st.just(item)
        return values[item.kind].map(lambda value: Mutation(item.path, "wrong type", value))

    return st.one_of([build_strategy(item) for item in mutations if not item.is_coercible])


def _mutate_object(
    root: Json, schema: Any, value: Json, template: Any, path: ArgumentPath, own_vars: set[str], is_write: bool
) -> Iterator[Mutation]:
    yield Mutation((*path, "mcpa_unknown"), "unknown", JUNK)
    properties = _find_keyword(root, schema, "properties")
    properties = properties if isinstance(properties, dict) else {}
    # An optional argument that the profile does not send might turn a create into an update.
    for name in list(value if is_write else {**value, **properties})[:30]:
        child_path, child_schema = (*path, name), properties.get(name)
        # What is not in the template is the idempotency key.
        names = find_placeholders(template[name]) if isinstance(template, dict) and name in template else {"key"}
        if isinstance(value.get(name), dict) and len(path) < _MAX_DEPTH:
            yield from _mutate_object(
                root, child_schema, value[name], get_nested(template, name), child_path, own_vars, is_write
            )
        if is_write and (names & own_vars or (isinstance(value[name], dict | list | bool) and not names & _OWN_DATA)):
            continue
        is_own_data = not is_write or (isinstance(value[name], str) and bool(names & _OWN_DATA))
        can_wrap = is_own_data and names & _OWN_DATA and name in value
        yield Mutation(child_path, "in a list") if can_wrap else Mutation(child_path, "wrong type", [JUNK])
        if not isinstance(value.get(name), str) or _find_keyword(root, child_schema, "enum"):
            yield Mutation(child_path, "junk", JUNK)
        if type(value.get(name)) in (int, float):
            yield Mutation(child_path, "coercible")
        if is_own_data:
            yield from _violate_limits(root, child_schema, child_path, is_present=name in value)
        if is_own_data and isinstance(value.get(name), str):
            yield Mutation(child_path, "pattern mismatch")
        # A write must keep its marker, or it could not be counted.
        if is_own_data and isinstance(value.get(name), str) and not (is_write and "marker" in names):
            yield Mutation(child_path, "boolean", True)
            yield Mutation(child_path, "too short", "" if _find_keyword(root, child_schema, "minLength") == 1 else "x")
            # Null for an optional argument may be taken as its absence.
            if isinstance(required := _find_keyword(root, schema, "required"), list) and name in required:
                yield Mutation(child_path, "null")


def _violate_limits(root: Json, schema: Any, path: ArgumentPath, *, is_present: bool) -> Iterator[Mutation]:
    if is_present:
        yield Mutation(path, "missing")
    if isinstance(max_length := _find_keyword(root, schema, "maxLength"), int) and max_length < _MAX_LENGTH:
        yield Mutation(path, "too long", max_length + 1)
    for bound, step in (("maximum", 1), ("exclusiveMaximum", 0), ("minimum", -1), ("exclusiveMinimum", 0)):
        if type(limit := _find_keyword(root, schema, bound)) in (int, float) and abs(limit) < 2**31:
            yield Mutation(path, f"past its {bound}", limit + step)


def _find_keyword(root: Json, schema: Any, name: str, depth: int = 0) -> Any:
    """From the schema, from what it refers to in this document, or from the first of its branches that has it."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None
    others: list[Any] = [branch for key in ("anyOf", "oneOf", "allOf") for branch in get_objects(schema.get(key))[:8]]
    if (reference := str(schema.get("$ref"))).startswith("#/"):
        others.append(get_nested(root, *reference.split("/")[1:]))
    found = (_find_keyword(root, other, name, depth + 1) for other in others)
    return schema[name] if name in schema else next((item for item in found if item is not None), None)
