"""Which steps and `[tools]` entries cover each listed tool, and each action of a dispatcher."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.schemas import get_enum, get_properties, get_required, resolve_schema, split_name
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.tools import is_pattern

_SELECTORS = frozenset({"action", "operation", "method", "command", "subcommand", "cmd", "op", "mode", "verb"})
# A required enumeration with such a name is a value that one operation stores or formats by.
_ATTRIBUTES = frozenset(
    "priority severity urgency status state level sort order direction by format encoding language locale "  # noqa: SIM905
    "currency country color colour unit units interval period granularity reason".split()
)
# One such value shows that it selects an operation nevertheless.
_COMMANDS = frozenset(
    "create update delete remove purge destroy drop send execute export import share grant revoke".split()  # noqa: SIM905
)
# These are also nouns or states, so it takes two.
_VERBS = _COMMANDS | frozenset(
    "get list read search find fetch show view add set edit write modify rename move copy merge archive restore "  # noqa: SIM905
    "close reopen cancel approve reject start stop run reset enable disable upload download".split()
)
# With a default, a name of only these words selects the type of object that the tool acts on.
_KINDS = frozenset({"type", "kind", "resource", "entity", "object", "record", "target", "task", "request", "function"})


@dataclass(frozen=True)
class Dispatcher:
    argument: str
    actions: tuple[str, ...]
    default: Any = None
    wrapper: tuple[str, ...] = ()
    """The path of the object that holds `argument`."""

    def get_action(self, arguments: Mapping[str, Any], variables: Mapping[str, Any] = {}) -> Any:
        given = get_nested(arguments, *self.wrapper, self.argument)
        value = self.default if given is None else given
        return next((variable for name, variable in variables.items() if value == f"{{{name}}}"), value)


@dataclass(frozen=True)
class ToolMapping:
    tool: str
    action: str | None
    profile_keys: tuple[str, ...]
    """Empty if it is unmapped."""
    exclusion_reason: str | None = None


def find_dispatcher(definition: Json) -> Dispatcher | None:
    """Return the enumerated argument that selects what the tool does, if it has one."""
    return next(iter(_find_selectors(resolve_schema(root := definition.get("inputSchema"), root), root)), None)


def find_any_dispatcher(definition: Json) -> Dispatcher | None:
    return find_dispatcher(definition) or find_wrapped_dispatcher(definition)


def find_wrapped_dispatcher(definition: Json) -> Dispatcher | None:
    """For a tool whose arguments are all in one object, as in `{"params": {"action": "list"}}`."""
    properties = get_properties(resolve_schema(root := definition.get("inputSchema"), root))
    if len(properties) != 1:
        return None
    found = next(iter(_find_selectors(resolve_schema(next(iter(properties.values())), root), root)), None)
    # The object may also be a record's fields, and `method` and `mode` are common among those.
    is_selector = found and split_name(found.argument)[-1] in _SELECTORS - {"method", "mode"}
    return replace(found, wrapper=tuple(properties)) if found and is_selector else None


def _find_selectors(schema: Json, root: Any) -> list[Dispatcher]:
    """The likeliest comes first. An argument that is merely required counts only as that one."""
    candidates = []
    for name, member in get_properties(schema).items():
        member, words = resolve_schema(member, root), split_name(name)
        actions = tuple(dict.fromkeys(value for value in get_enum(member) if isinstance(value, str)))
        verbs = [split_name(action)[0] for action in actions]
        is_attribute = words[-1] in _ATTRIBUTES and _COMMANDS.isdisjoint(verbs)
        is_required = name in get_required(schema) and not is_attribute
        # An optional `order_by` of `create_time` and `update_time` has no command.
        verbs = [action.lower() for action in actions] if words[-1] in _ATTRIBUTES else verbs
        has_commands = not _COMMANDS.isdisjoint(verbs) or sum(verb in _VERBS for verb in verbs) > 1
        is_kind = _KINDS.issuperset(words) and (is_required or member.get("default") is not None)
        is_selector = words[-1] in _SELECTORS or has_commands or is_kind
        if len(actions) > 1 and (is_selector or is_required):
            rank = words[-1] not in _SELECTORS, not is_required
            candidates.append((rank, is_selector, Dispatcher(name, actions, member.get("default"))))
    candidates.sort(key=lambda candidate: candidate[0])
    return [dispatcher for index, (_, is_selector, dispatcher) in enumerate(candidates) if is_selector or not index]


def _list_actions(definition: Json, *, is_called: bool) -> list[tuple[Dispatcher | None, str | None, str | None]]:
    """Return each dispatcher with each of its values and that row's label. A further one counts for a called tool."""
    found = _find_selectors(resolve_schema(root := definition.get("inputSchema"), root), root)
    if not (first := found[0] if found else find_wrapped_dispatcher(definition) if is_called else None):
        return [(None, None, None)]
    return [
        (dispatcher, value, value if dispatcher is first else f"{dispatcher.argument}={value}")
        for dispatcher in [first, *found[1:] * is_called]
        for value in dispatcher.actions
    ]


def map_tools(profile: Profile, definitions: Iterable[Json]) -> list[ToolMapping]:
    """Return a row for each tool or action. The tools of the suite's own mock backend have one only as steps."""
    calls: defaultdict[str, list[tuple[str, Mapping[str, Any]]]] = defaultdict(list)
    for key, step in profile.all_steps.items():
        for name in get_listed_names(profile, step.tool, key.removeprefix("steps.")) if step.tool else ():
            calls[name].append((key, step.arguments))
    for key, (tool, entry) in profile.tool_entries.items():
        for name in get_listed_names(profile, tool) if entry.access else ():
            calls[name].append((key, entry.arguments))
    exclusions = [(key, name, entry) for key, (name, entry) in profile.tool_entries.items() if entry.exclude]
    exclusions.sort(key=lambda exclusion: (is_pattern(exclusion[1]), not exclusion[2].arguments))
    upstream, rows = profile.upstream, []
    mock_tools = {
        upstream.get_tool_name(tool, role) for tool in Tool for role in ["owner", *profile.identities] if upstream
    }
    for definition in definitions:
        tool = str(definition.get("name"))
        # An exclusion of one action of a wrapped dispatcher does not cover the others.
        names_action = any(entry.arguments for entry in profile.tools.get(tool, ())) and not find_dispatcher(definition)
        for dispatcher, action, label in _list_actions(definition, is_called=bool(calls[tool]) or names_action):
            keys = [
                key
                for key, arguments in calls[tool]
                if not dispatcher or dispatcher.get_action(arguments, profile.owner.vars) == action
            ]
            matches = (
                ToolMapping(tool, label, (key,), entry.exclude)
                for key, name, entry in exclusions
                if (name == tool or (not calls[tool] and fnmatchcase(tool, name)))
                and (not (dispatcher and entry.arguments) or dispatcher.get_action(entry.arguments) == action)
            )
            row = ToolMapping(tool, label, tuple(keys))
            rows += [row] if keys else [] if tool in mock_tools else [next(matches, row)]
    return list(dict.fromkeys(rows))


def find_unmapped(profile: Profile, definitions: Iterable[Json]) -> list[ToolMapping]:
    return [row for row in map_tools(profile, definitions) if not row.profile_keys]


def find_unlisted_entries(profile: Profile, definitions: Iterable[Json]) -> dict[str, str]:
    """Return the tool's name of each entry with `access` that names no listed tool, by the entry's key."""
    listed = {str(definition.get("name")) for definition in definitions}
    entries = profile.tool_entries.items()
    return {
        key: name
        for key, (name, entry) in entries
        if entry.access and listed.isdisjoint(get_listed_names(profile, name))
    }


def get_listed_names(profile: Profile, tool: str, step: str = "") -> set[str]:
    """Return the names under which the identities call `tool`."""
    identities = [profile.owner, *profile.identities.values()]
    return {identity.tools.get(step) or identity.tools.get(tool) or tool for identity in identities}
