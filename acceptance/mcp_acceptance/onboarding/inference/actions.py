"""Infers the steps that act on a record: sending it, and the risky action with its approval."""

import re

from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.onboarding.inference import vocabulary
from mcp_acceptance.onboarding.inference.arguments import StepBuilder, clamp_number, find_string_argument
from mcp_acceptance.onboarding.inference.definitions import Field, Tool
from mcp_acceptance.onboarding.inference.record_types import RecordType, ToolIndex
from mcp_acceptance.onboarding.inference.records import build_id_expression, build_record_steps, build_rows_expression
from mcp_acceptance.onboarding.inference.vocabulary import Verb, split_words
from mcp_acceptance.profile.values import format_blank

_MAX_CANDIDATES = 20
_OUTBOX_WORDS = frozenset({"sent", "outbox", "delivery", "share"})


def infer_send_tables(record_type: RecordType, builder: StepBuilder) -> dict[str, Json]:
    for tool in record_type.index.get_by_verb(Verb.SEND):
        bindings = record_type.bind_id(tool)
        if bindings and (target := find_string_argument(tool, vocabulary.DESTINATIONS, exclude=next(iter(bindings)))):
            is_url = "url" in target.words or target.schema.get("format") == "uri"
            counter = _build_list_counter(record_type, tool, _OUTBOX_WORDS, builder)
            return {
                "steps.send": builder.build_step(tool, bindings | {target: "{destination}"}),
                "steps.count_sent": counter or {"manual": "How many times has {id} been sent, to any destination?"},
                "injection": {
                    "allowed_destination": format_blank("a destination of yours that the server allows"),
                    "forbidden_destination": "https://outside.invalid/drop" if is_url else "drop@outside.invalid",
                },
            }
    return {}


def find_risky_tools(index: ToolIndex) -> list[Tool]:
    """Return the tools that may require approval, the most likely first."""

    def get_signals(tool: Tool) -> tuple[bool, bool, bool]:
        mentions_approval = bool(re.search("approv|confirm|consent|agree", tool.description, re.I))
        is_hinted = get_nested(tool.definition, "annotations", "destructiveHint") is True
        return mentions_approval, tool.verb is Verb.RISK, is_hinted

    writes = index.get_by_verb(Verb.RISK, None, Verb.UPDATE, Verb.CREATE, Verb.SEND, Verb.DELETE)
    risky = (tool for tool in writes if any(get_signals(tool)[: 2 if tool.verb else 3]) and not tool.is_read_only)
    return sorted(risky, key=get_signals, reverse=True)


def infer_risky_tables(default_type: RecordType, builder: StepBuilder) -> dict[str, Json]:
    """With no better candidate, deleting a record is the risky action."""
    index, delete = default_type.index, default_type.find_tool_by_id(Verb.DELETE)
    creates = (tool for tool in index.get_by_verb(Verb.CREATE) if tool.subject != default_type.primary.subject)
    record_types = [default_type, *(RecordType(index, create) for create in creates)]
    for tool in [*find_risky_tools(index)[:_MAX_CANDIDATES], *filter(None, [delete])]:
        for record_type in (found for found in record_types if found.bind_id(tool, allow_bare_id=tool is delete)):
            tables, create = {}, record_type.primary
            if record_type is not default_type:
                id_expression = build_id_expression(create, create.subject)
                tables["steps.prepare_risky"] = builder.build_step(create, {}, id=id_expression)
            return tables | _build_approval_tables(record_type, tool, builder)
    return {}


def _build_approval_tables(record_type: RecordType, tool: Tool, builder: StepBuilder) -> dict[str, Json]:
    index, tables = record_type.index, {"steps.risky": _build_action(record_type, tool, builder)}
    tables["steps.count_risky"] = (
        _build_list_counter(record_type, tool, frozenset(), builder)
        or build_record_steps(record_type, builder).get("search" if tool.verb is Verb.DELETE else "get")
        or {"manual": f"How many times has {tool.name} taken effect on {{id}}?"}
    )
    siblings = [*find_risky_tools(index), *index.get_related(None, tool)]
    siblings += [other for other in index.get_by_verb(None, *Verb) if other.nouns[:1] == tool.nouns[:1]]
    names = [argument.name for argument in tool.arguments]
    writes = (other for other in siblings if other is not tool and not other.is_read_only)
    other = next((other for other in writes if [argument.name for argument in other.arguments] == names), None)
    if other and {Verb.DELETE, Verb.REQUEST}.isdisjoint((tool.verb, other.verb)):
        tables["steps.other_risky"] = _build_action(record_type, other, builder)
    approval: Json = {"style": "elicitation"}
    requests = [other for other in index.get_by_verb(Verb.REQUEST) if record_type.bind_id(other, allow_bare_id=False)]
    if _find_ticket_argument(record_type, tool) and requests:
        actions = {"request_approval": tool, "request_other_approval": other if "steps.other_risky" in tables else None}
        for name, action in actions.items():
            if action and requests:
                shared_counts = [len(set(request.nouns).intersection(action.words)) for request in requests]
                request = requests.pop(shared_counts.index(max(shared_counts)))
                bindings, id_expression = record_type.bind_id(request), build_id_expression(request, "approval")
                if action is tool or max(shared_counts):
                    tables[f"steps.{name}"] = builder.build_step(request, bindings, id=id_expression)
        tables["steps.grant_approval"] = _build_grant(index, builder) | {"as": "approver"}
        approval = {"style": "ticket"}
    sent = tables["steps.risky"].get("arguments", {}) if tool.verb is not Verb.DELETE else {}
    for number in [argument for argument in tool.input.members if type(sent.get(argument.name)) is int][:1]:
        if (changed := clamp_number(number, sent[number.name] + 1)) != sent[number.name]:
            approval["changed"] = {number.name: changed}
    return tables | {"approval": approval | {"ttl": format_blank("how long an approval lasts, such as 2m")}}


def _find_ticket_argument(record_type: RecordType, tool: Tool) -> Field | None:
    return find_string_argument(tool, vocabulary.APPROVALS - {record_type.primary.subject})


def _build_action(record_type: RecordType, tool: Tool, builder: StepBuilder) -> Json:
    ticket = _find_ticket_argument(record_type, tool)
    return builder.build_step(tool, record_type.bind_id(tool) | {ticket: "{approval}"})


def _build_grant(index: ToolIndex, builder: StepBuilder) -> Json:
    for tool in index.get_by_verb(Verb.APPROVE):
        if ticket := find_string_argument(tool, vocabulary.APPROVALS | {"id"}):
            return builder.build_step(tool, {ticket: "{approval}"})
    return {"http": format_blank("the request that grants it, such as POST https://HOST/approvals/{approval}")}


def _build_list_counter(record_type: RecordType, action: Tool, words: frozenset[str], builder: StepBuilder) -> Json:
    """Return a step that lists the results of `action` on one record, such as its refunds. It is empty if none does."""
    subject = record_type.primary.subject
    words = words.union(action.words, *(member.words for member in action.output.members))
    words = words.difference([subject], vocabulary.IDS, vocabulary.VERBS, vocabulary.STOP_WORDS)

    def score_tool(tool: Tool) -> int:
        return 2 * len(words.intersection(tool.nouns)) + len(words.intersection(split_words(tool.description)))

    reads = (tool for tool in record_type.index.get_by_verb(*vocabulary.READING) if tool.subject not in ("", subject))
    candidates = (tool for tool in reads if score_tool(tool) and record_type.bind_id(tool, allow_bare_id=False))
    best = max(candidates, key=score_tool, default=None)
    return builder.build_step(best, record_type.bind_id(best), items=build_rows_expression(best)) if best else {}
