"""Builds the steps of a record type."""

from mcp_acceptance.model.json_values import Json
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.arguments import (
    Bindings,
    StepBuilder,
    bind_text,
    clamp_number,
    find_idempotency_key,
    find_string_argument,
)
from mcp_acceptance.onboarding.inference.definitions import Field, Tool, build_path_expression
from mcp_acceptance.onboarding.inference.record_types import RecordType
from mcp_acceptance.onboarding.inference.vocabulary import IDS, Verb
from mcp_acceptance.profile.values import format_blank

MARKER_FILTER = "[?contains(to_string(@), '{marker}')]"


def build_record_steps(record_type: RecordType, builder: StepBuilder) -> dict[str, Json]:
    def build_step(tool: Tool, bindings: Bindings, **expressions: str | None) -> Json:
        return builder.build_step(tool, bindings | record_type.bind_parent(tool), **expressions)

    create, marker, steps = record_type.primary, record_type.marker, {}
    get = record_type.find_tool_by_id(Verb.GET, Verb.SEARCH)
    id_bindings = record_type.bind_id(get) if get else {}
    if marker:
        is_keyed = "{marker}" in id_bindings.values()
        id_name = next((argument.name for argument in id_bindings if argument), "")
        id_expression = "'{marker}'" if is_keyed else build_id_expression(create, create.subject, id_name)
        bindings = _bind_content(create, marker, is_keyed=is_keyed)
        steps["create"] = build_step(create, bindings, id=id_expression)
    if get:
        steps["get"] = build_step(get, id_bindings)
    if search := record_type.find_search_tool():
        search_bindings, expressions = _bind_search(record_type, search)
        steps["search"] = build_step(search, search_bindings, **expressions)
    if marker and (update := record_type.find_tool_by_id(Verb.UPDATE)):
        id_bindings = record_type.bind_id(update)
        written = {argument.name: value for argument, value in bindings.items() if argument and "{text}" in str(value)}
        as_in_create: Bindings = {field: written[field.name] for field in update.arguments if field.name in written}
        if text := as_in_create or bind_text(update, *id_bindings):
            # An update may replace the whole record, which must keep its marker.
            kept: Bindings = {field: "{marker}" for field in update.arguments if field.name == marker.name}
            steps["update"] = build_step(update, kept | id_bindings | text)
    if marker and (delete := record_type.find_tool_by_id(Verb.DELETE)):
        steps["delete"] = build_step(delete, record_type.bind_id(delete))
    return steps


def build_id_expression(tool: Tool, subject: str, argument_name: str = "") -> str:
    """Prefer the member of the result that is named `argument_name`, as the other tools name the id."""

    def score_path(path: tuple[Field, ...]) -> tuple[bool, bool, bool]:
        return path[-1].name == argument_name, subject in path[-1].words, path[-1].words[-1] == "id"

    paths = (path for path in tool.output.iter_paths() if not path[-1].members and path[-1].words[-1] in IDS)
    best = max(paths, key=score_path, default=None)
    return f"{_format_path(best)}{'[0]' * best[-1].is_array}" if best else "id"


def build_rows_expression(tool: Tool) -> str | None:
    arrays = (path for path in tool.output.iter_paths() if path[-1].is_array)
    return _format_path(max(arrays, key=lambda path: path[-1].type == "object", default=None))


def is_cursor(field: Field) -> bool:
    is_named = field.words == ("page", "token") or not vocabulary.CURSORS.isdisjoint(field.words)
    return is_named and field.type in ("string", "integer") and {"created", "updated", "prev"}.isdisjoint(field.words)


def _format_path(path: tuple[Field, ...] | None) -> str | None:
    return build_path_expression(*(field.name for field in path)) if path else None


def _bind_content(create: Tool, marker: Field, *, is_keyed: bool) -> Bindings:
    key, secret = find_idempotency_key(create), find_string_argument(create, vocabulary.SECRETS)
    bindings: Bindings = {secret: "{secret}"} | ({key: "{key}"} if key and key.required else {})
    if marker.type == "object":
        return bindings | {marker: {format_blank(f"a text field of a test {create.subject}"): "{marker} {text}"}}
    text = bind_text(create, marker, secret, key)
    if is_keyed:
        # A read by key may return the value alone.
        text = {argument: "{marker} {text}" if value == "{text}" else value for argument, value in text.items()}
    holds_text = not text and not is_keyed and vocabulary.TEXTS.intersection(marker.words)
    return bindings | text | {marker: "{marker} {text}" if holds_text else "{marker}"}


def _bind_search(record_type: RecordType, tool: Tool) -> tuple[Bindings, dict[str, str | None]]:
    """Return the bindings, and the `items` and `next` expressions."""
    query, rows = record_type.find_filter(tool), build_rows_expression(tool)
    bindings: Bindings = {query: _build_query(query)} if query else {}
    for argument in tool.arguments if not query else ():
        if vocabulary.PAGE_SIZES.intersection(argument.words) and "maximum" in argument.schema:
            bindings[argument] = clamp_number(argument, 1000)
    cursor = next(filter(is_cursor, tool.arguments), None)
    next_path = next((path for path in tool.output.iter_paths() if is_cursor(path[-1])), None) if cursor else None
    bindings |= {cursor: "{cursor}"} if next_path else {}
    return bindings, {"items": rows if query or not rows else rows + MARKER_FILTER, "next": _format_path(next_path)}


def _build_query(query: Field) -> object:
    if query.type == "object":
        return {"search": "{marker}"}
    return 'text ~ "{marker}"' if {"jql", "cql"}.intersection(query.words) else "{marker}"
