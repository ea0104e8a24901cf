"""Groups tools into record types, and finds the tool and the id argument of each operation."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.arguments import (
    Bindings,
    find_id_argument,
    find_marker_argument,
    find_string_argument,
    get_required_ids,
)
from mcp_acceptance.onboarding.inference.definitions import Field, Tool
from mcp_acceptance.onboarding.inference.vocabulary import ADMINISTRATIVE, READING, SCOPES, Verb

_MAX_CANDIDATES = 50
_WEIGHTS = {Verb.SEARCH: 5, Verb.LIST: 3, Verb.DELETE: 4, Verb.GET: 3, Verb.UPDATE: 1}


class ToolIndex:
    """The tools that may be drafted as steps, by verb and by noun."""

    def __init__(self, tools: list[Tool]) -> None:
        self.all_tools = tools
        self._tools: defaultdict[tuple[Verb | None, object], list[Tool]] = defaultdict(list)
        for tool in tools:
            if not tool.is_destructive and (tool.verb not in READING or tool.is_read_only):
                for key in (tool.nouns, tool.subject, None):
                    self._tools[tool.verb, key].append(tool)

    def get_by_verb(self, *verbs: Verb | None) -> list[Tool]:
        return [tool for verb in verbs for tool in self._tools[verb, None]]

    def get_related(self, verb: Verb | None, tool: Tool, *, exact: bool = False) -> list[Tool]:
        """Return those with the nouns of `tool`, then with its subject, then unless `exact` the more general ones."""
        general: list[object] = [(), tool.nouns[:-1]] if tool.nouns else ["key"]
        keys = [tool.nouns, tool.subject, *([] if exact else general)]
        return list(dict.fromkeys(other for key in keys for other in self._tools[verb, key][:_MAX_CANDIDATES]))

    def find_tool(self, step: Json) -> Tool | None:
        for tool in (tool for tool in self.all_tools if tool.name == step.get("tool")):
            path = "arguments", *filter(None, [tool.wrapper])
            if all(get_nested(step, *path, name) == action for name, action in tool.selector.items()):
                return tool
        return None


@dataclass(eq=False)
class RecordType:
    index: ToolIndex
    primary: Tool
    """The tool that creates a record or, if there is none, that reads one."""
    marker: Field | None = None
    name: str = DEFAULT_TYPE
    parent: RecordType | None = None

    def bind_id(self, tool: Tool, *, allow_bare_id: bool = True) -> Bindings:
        """Bind the argument of `tool` that identifies a record of this type."""
        subject, marker = self.primary.subject, self.marker
        is_related = allow_bare_id and (subject in (tool.subject, *tool.nouns[:1]) or not (tool.nouns and subject))
        if argument := find_id_argument(tool, subject, allow_bare_id=is_related):
            return {argument: "{marker}" if marker and argument.name == marker.name else "{id}"}
        if not (is_related and marker):
            return {}
        stems = (marker.words, (subject, *marker.words))
        by_marker = [argument for argument in tool.arguments if argument.words in stems and argument.required]
        # An id that the creating tool does not take, such as `documentId`, is one that it returns.
        known = {argument.name for argument in self.primary.arguments}
        by_id = [argument for argument in get_required_ids(tool) if argument.name not in known]
        if len(by_id) == 1 and tool.subject == subject:
            return {by_id[0]: "{id}"}
        return dict.fromkeys(by_marker, "{marker}")

    def bind_parent(self, tool: Tool) -> Bindings:
        argument = self.parent and find_id_argument(tool, self.parent.primary.subject, allow_bare_id=False)
        # An update may replace the whole record, which must keep its parent.
        return {argument: "{parent_id}"} if argument and (argument.required or tool.verb is Verb.UPDATE) else {}

    def get_tools(self, *verbs: Verb) -> list[Tool]:
        exact = self.name != DEFAULT_TYPE
        return [tool for verb in verbs for tool in self.index.get_related(verb, self.primary, exact=exact)]

    def find_tool_by_id(self, *verbs: Verb) -> Tool | None:
        return next(filter(self.bind_id, self.get_tools(*verbs)), None)

    def find_filter(self, tool: Tool) -> Field | None:
        same_name = (argument for argument in tool.arguments if self.marker and argument.name == self.marker.name)
        free_form = (argument for argument in tool.arguments if argument.type == "object" and argument.name == "query")
        return next(same_name, None) or find_string_argument(tool, vocabulary.QUERIES) or next(free_form, None)

    def find_search_tool(self) -> Tool | None:
        def can_search(tool: Tool) -> bool:
            ids = {argument: value for argument, value in self.bind_id(tool).items() if argument and argument.required}
            needs_id = "{id}" in ids.values() or (bool(ids) and tool.verb is Verb.GET)
            return not needs_id and bool(self.marker or self.find_filter(tool) or tool.verb is Verb.LIST)

        def score_tool(tool: Tool) -> tuple[bool, bool]:
            return self.find_filter(tool) is not None, "all" in tool.words

        tools = self.get_tools(Verb.SEARCH, Verb.LIST, Verb.GET)
        return max(filter(can_search, tools), key=score_tool, default=None)

    @property
    def is_administrative(self) -> bool:
        """A run creates hundreds of records, which should not be accounts, projects or indexes."""
        return self.primary.subject in SCOPES or not ADMINISTRATIVE.isdisjoint(self.primary.nouns)

    @property
    def score(self) -> float:
        search = self.find_search_tool()
        score = _WEIGHTS[Verb.SEARCH if self.find_filter(search) else Verb.LIST] if search else 0
        score += sum(_WEIGHTS[verb] for verb in (Verb.GET, Verb.UPDATE, Verb.DELETE) if self.find_tool_by_id(verb))
        required_count = sum(argument.required for argument in self.primary.arguments)
        tool_count = sum(self.primary.subject in tool.nouns for tool in self.index.all_tools)
        return score - 4 * self.is_administrative - required_count / 4 + min(tool_count, 20) / 10


def build_record_type(index: ToolIndex, create: Tool, name: str = DEFAULT_TYPE) -> RecordType:
    searches = (tool for verb in (Verb.SEARCH, Verb.LIST) for tool in index.get_related(verb, create))
    filter_names = {argument.name for tool in searches for argument in tool.arguments}
    return RecordType(index, create, find_marker_argument(create, filter_names), name)


def find_default_type(index: ToolIndex) -> RecordType | None:
    candidates = list(_iter_writable_types(index))
    roots = [candidate for candidate in candidates if not _find_parent(candidate, candidates)]
    readers = [tool for tool in index.get_by_verb(Verb.GET, Verb.SEARCH) if tool.subject not in vocabulary.SENSITIVE]
    readable = (RecordType(index, tool) for tool in readers[:_MAX_CANDIDATES])
    read_only = (found for found in readable if found.find_search_tool() or found.find_tool_by_id(Verb.GET))
    return max(roots or candidates or read_only, key=lambda candidate: candidate.score, default=None)


def find_other_types(index: ToolIndex, known: list[RecordType]) -> list[RecordType]:
    """Return the types besides `known` whose records can be read back, each after its parent."""
    taken = {"", *(name for record_type in known for name in (record_type.name, record_type.primary.subject))}
    pending: list[RecordType] = []
    for candidate in _iter_writable_types(index):
        candidate.name = candidate.primary.subject
        is_readable = candidate.find_tool_by_id(Verb.GET, Verb.SEARCH) or candidate.find_search_tool()
        if candidate.name not in taken and is_readable and not candidate.is_administrative:
            taken.add(candidate.name)
            pending.append(candidate)
    for candidate in pending:
        candidate.parent = _find_parent(candidate, [*known, *pending])
    ordered: list[RecordType] = []
    while ready := [child for child in pending if child not in ordered and child.parent in (None, *known, *ordered)]:
        ordered += ready
    return ordered


def _iter_writable_types(index: ToolIndex) -> Iterator[RecordType]:
    def sum_weights(tool: Tool) -> int:
        return sum(weight for verb, weight in _WEIGHTS.items() if index.get_related(verb, tool))

    # `set(key, value)` both creates and updates.
    upserts = [
        tool
        for tool in index.get_by_verb(Verb.UPDATE)
        if vocabulary.UPSERTS.intersection(tool.words) and [found.name for found in get_required_ids(tool)] == ["key"]
    ]
    for tool in sorted([*index.get_by_verb(Verb.CREATE), *upserts], key=sum_weights, reverse=True)[:_MAX_CANDIDATES]:
        candidate = build_record_type(index, tool)
        # A word such as `file` is taken for a verb only if the records can be searched.
        if candidate.marker and (candidate.find_search_tool() or vocabulary.VERBS.keys() & tool.words):
            yield candidate


def _find_parent(child: RecordType, candidates: list[RecordType]) -> RecordType | None:
    for candidate in (candidate for candidate in candidates if not candidate.is_administrative):
        argument = find_id_argument(child.primary, candidate.primary.subject, allow_bare_id=False)
        if argument and argument.required and candidate.primary.subject != child.primary.subject:
            return candidate
    return None
