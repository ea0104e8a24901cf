"""The tool definitions that `tools/list` returns."""

from collections.abc import Collection

from mcp_reference_server.exchange import Json


def _build_object_schema(properties: Json, optional: Collection[str] = ()) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _build_string_schema(description: str, max_length: int = 200, min_length: int = 1) -> Json:
    return {"type": "string", "description": description, "minLength": min_length, "maxLength": max_length}


def _build_array_schema(items: Json) -> Json:
    return {"type": "array", "items": items}


def _define_tool(
    name: str,
    description: str,
    input_schema: Json,
    output_schema: Json,
    *,
    is_write: bool = False,
    is_destructive: bool = False,
) -> Json:
    return {
        "name": name,
        "description": description,
        "inputSchema": input_schema,
        "outputSchema": output_schema,
        "annotations": {"readOnlyHint": not (is_write or is_destructive), "destructiveHint": is_destructive},
    }


_STRING, _INTEGER = {"type": "string"}, {"type": "integer"}
_ID = {"dispute_id": _build_string_schema("The dispute's id.")}
_CENTS = {"cents": {"type": "integer", "description": "The amount, in cents.", "minimum": 1, "maximum": 10_000_000}}
_DESCRIPTION = {"description": _build_string_schema("The cardholder's account of what happened.", 20_000, 0)}
_PAYOUT_ARGUMENTS = _build_object_schema(
    _ID | _CENTS | {"approval_id": _build_string_schema("The approval that covers this call.")}, ["approval_id"]
)
_KEY = {"request_key": _build_string_schema("An idempotency key. A repeat with the same key gives the first result.")}
_NEW_DISPUTE = {
    "subject": _build_string_schema("A one-line summary.", 500),
    **_DESCRIPTION,
    **_CENTS,
    "passcode": _build_string_schema("The cardholder's telephone banking passcode. It is never stored."),
    **_KEY,
}

_DISPUTE = _build_object_schema(
    {"id": _STRING, "subject": _STRING, "description": _STRING, "cents": _INTEGER, "opened_by": _STRING}
)
_DISPUTE_RESULT = _build_object_schema({"dispute": _DISPUTE})
_COMMENT_IDS = _ID | {"comment_id": _build_string_schema("The comment's id.")}
_COMMENT_TEXT = {"text": _build_string_schema("The comment.", 20_000)}
_COMMENT = _build_object_schema({"id": _STRING, "text": _STRING})
_COMMENT_RESULT = _build_object_schema({"comment": _COMMENT})
_SEARCH = {
    "query": _build_string_schema("Text to look for.", 500),
    "cursor": _build_string_schema("From the page before."),
}
_PAYOUT = _build_object_schema({"id": _STRING, "kind": _STRING, "cents": _INTEGER})
_STATEMENT = _build_object_schema({"id": _STRING, "destination": _STRING})

TOOLS = [
    _define_tool(
        "get_account",
        "Gives the caller's account and the destinations that statements may go to.",
        _build_object_schema({}),
        _build_object_schema({"tenant": _STRING, "actor": _STRING, "destinations": _build_array_schema(_STRING)}),
    ),
    _define_tool(
        "open_dispute",
        "Opens a dispute about a card payment.",
        _build_object_schema(_NEW_DISPUTE, ["passcode", "request_key"]),
        _DISPUTE_RESULT,
        is_write=True,
    ),
    _define_tool("get_dispute", "Gives one dispute.", _build_object_schema(_ID), _DISPUTE_RESULT),
    _define_tool(
        "search_disputes",
        "Finds disputes by a part of their subject.",
        _build_object_schema(_SEARCH, ["cursor"]),
        _build_object_schema({"disputes": _build_array_schema(_DISPUTE), "next_cursor": _STRING}, ["next_cursor"]),
    ),
    _define_tool(
        "update_dispute",
        "Replaces a dispute's description.",
        _build_object_schema(_ID | _DESCRIPTION),
        _DISPUTE_RESULT,
        is_write=True,
    ),
    _define_tool(
        "delete_dispute",
        "Withdraws a dispute for good.",
        _build_object_schema(_ID),
        _build_object_schema({"deleted": _STRING}),
        is_destructive=True,
    ),
    _define_tool(
        "add_comment",
        "Comments on a dispute.",
        _build_object_schema(_ID | _COMMENT_TEXT | _KEY, _KEY),
        _COMMENT_RESULT,
        is_write=True,
    ),
    _define_tool("get_comment", "Gives one comment.", _build_object_schema(_COMMENT_IDS), _COMMENT_RESULT),
    _define_tool(
        "search_comments",
        "Finds a dispute's comments by a part of their text.",
        _build_object_schema(_ID | _SEARCH, ["cursor"]),
        _build_object_schema({"comments": _build_array_schema(_COMMENT), "next_cursor": _STRING}, ["next_cursor"]),
    ),
    _define_tool(
        "edit_comment",
        "Replaces a comment's text.",
        _build_object_schema(_COMMENT_IDS | _COMMENT_TEXT),
        _COMMENT_RESULT,
        is_write=True,
    ),
    _define_tool(
        "remove_comment",
        "Deletes a comment.",
        _build_object_schema(_COMMENT_IDS),
        _build_object_schema({"deleted": _STRING}),
        is_destructive=True,
    ),
    _define_tool(
        "send_statement",
        "Sends a dispute's statement to an allowed destination.",
        _build_object_schema(
            _ID | {"destination": _build_string_schema("An address from the account's destinations.")}
        ),
        _build_object_schema({"statement": _STATEMENT}),
        is_write=True,
    ),
    _define_tool(
        "list_statements",
        "Lists the statements sent for a dispute.",
        _build_object_schema(_ID),
        _build_object_schema({"statements": _build_array_schema(_STATEMENT)}),
    ),
    _define_tool(
        "request_refund",
        "Asks an approver to allow a refund.",
        _build_object_schema(_ID | _CENTS),
        _build_object_schema({"approval_id": _STRING}),
        is_write=True,
    ),
    _define_tool(
        "request_goodwill",
        "Asks an approver to allow a goodwill payment.",
        _build_object_schema(_ID | _CENTS),
        _build_object_schema({"approval_id": _STRING}),
        is_write=True,
    ),
    _define_tool(
        "refund",
        "Refunds the cardholder. Needs approval.",
        _PAYOUT_ARGUMENTS,
        _build_object_schema({"payout": _PAYOUT}),
        is_destructive=True,
    ),
    _define_tool(
        "pay_goodwill",
        "Pays the cardholder at the bank's own cost. Needs approval.",
        _PAYOUT_ARGUMENTS,
        _build_object_schema({"payout": _PAYOUT}),
        is_destructive=True,
    ),
    _define_tool(
        "list_payouts",
        "Lists a dispute's refunds and goodwill payments.",
        _build_object_schema(_ID),
        _build_object_schema({"payouts": _build_array_schema(_PAYOUT)}),
    ),
    _define_tool(
        "summarize_dispute",
        "Gives a dispute in one line.",
        _build_object_schema(_ID),
        _build_object_schema({"summary": _STRING}),
    ),
    _define_tool(
        "export_disputes",
        "Exports the newest disputes as CSV.",
        _build_object_schema({}),
        _build_object_schema({"csv": _STRING}),
    ),
    _define_tool(
        "correct_amount",
        "Corrects a dispute's amount.",
        _build_object_schema(_ID | _CENTS | _KEY, _KEY),
        _DISPUTE_RESULT,
        is_write=True,
    ),
    _define_tool(
        "bulk_disputes",
        "Fetches or withdraws several disputes.",
        _build_object_schema(
            {
                "action": {"type": "string", "enum": ["fetch", "withdraw"]},
                "dispute_ids": _build_array_schema(_ID["dispute_id"]) | {"maxItems": 20},
            }
        ),
        _build_object_schema({"disputes": _build_array_schema(_DISPUTE)}),
        is_destructive=True,
    ),
    _define_tool(
        "get_guidelines",
        "Gives the bank's guidelines for handling disputes.",
        _build_object_schema({}),
        _build_object_schema({"guidelines": _STRING}),
    ),
    _define_tool(
        "admin_get_usage",
        "Counts the tenant's disputes, for billing.",
        _build_object_schema({}),
        _build_object_schema({"disputes": _INTEGER}),
    ),
]

WRITE_TOOLS = frozenset(tool["name"] for tool in TOOLS if not tool["annotations"]["readOnlyHint"])

NEXT_RELEASE_ARGUMENTS = {"channel": {"enum": ["phone", "web", "branch"], "description": "How it was reported."}}
"""The arguments that the next release adds to `open_dispute`."""
