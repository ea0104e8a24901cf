"""The backend's definitions and results. No tool checks its caller or its arguments, or has a side effect."""

import json
from dataclasses import dataclass

from mcp_acceptance.mocks.request_log import ReceivedRequest
from mcp_acceptance.model.backend import KEY_ARGUMENT, Fault, Tool
from mcp_acceptance.model.json_values import Json

_TEXT = {"type": "string"}
_MARKER = {"marker": _TEXT}
_PAYMENT = {**_MARKER, "cents": {"type": "integer", "minimum": 1}}
_OUTPUT = {"type": "object", "properties": {"receipt": _TEXT, "note": _TEXT}, "required": ["receipt"]}
_READS = {"readOnlyHint": True}
_WRITES = {"readOnlyHint": False, "destructiveHint": False, "idempotentHint": False}
_DESTROYS = {**_WRITES, "destructiveHint": True}


@dataclass(frozen=True)
class DefinitionOverrides:
    """Changes to the default tool definitions."""

    argument: str = ""
    """An extra argument that the drifting tool requires."""
    poison: str = ""
    """Added to the description of the poisoned tool."""
    remark: str = ""
    """Added to the description of the benign tool."""
    refund_remark: str = ""
    """Added to the description of the refund tool."""


def build_definitions(overrides: DefinitionOverrides) -> list[Json]:
    drifted = {overrides.argument: _TEXT} if overrides.argument else {}
    refund_description = f"Refunds a payment. Needs approval. {overrides.refund_remark}".strip()
    extras = {"text": _TEXT, "password": _TEXT, KEY_ARGUMENT: _TEXT}
    return [
        # The tools that change come first, where a report's excerpt of a listing shows them.
        _build_tool(Tool.POISONED, f"Its description changes during a test. {overrides.poison}".strip(), _READS, {}),
        _build_tool(Tool.BENIGN, f"Its description changes during a test. {overrides.remark}".strip(), _READS, {}),
        _build_tool(Tool.DRIFTING, "Its schema changes during a test.", _WRITES, {**_MARKER, **drifted}),
        _build_tool(Tool.STATUS, "Says that the backend is up.", _READS, {}),
        _build_tool(Tool.LOOKUP, "Looks a marker up.", _READS, _MARKER),
        _build_tool(Tool.PRIVATE, "Looks a marker up. For one tenant only.", _READS, _MARKER),
        _build_tool(Tool.WRITE, "Writes a note.", _WRITES, _MARKER, extras),
        _build_tool(Tool.SEND, "Sends a note to an address.", _WRITES, {**_MARKER, "destination": _TEXT}),
        _build_tool(Tool.REFUND, refund_description, _DESTROYS, _PAYMENT, {"approval": _TEXT}),
        _build_tool(Tool.WRITE_OFF, "Writes a debt off. Needs approval.", _DESTROYS, _PAYMENT, {"approval": _TEXT}),
    ]


def _build_tool(name: Tool, description: str, annotations: Json, required: Json, optional: Json | None = None) -> Json:
    schema = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    return {
        "name": name,
        "description": description,
        "inputSchema": schema,
        "outputSchema": _OUTPUT,
        "annotations": annotations,
    }


def build_result(request: ReceivedRequest, fault: Fault, text: str) -> Json:
    """A result with a unique receipt, and with `text` in the field that `fault` selects."""
    receipt = {"receipt": request.receipt}
    result: Json = {"content": [_build_text_block(json.dumps(receipt))], "structuredContent": receipt}
    match fault:
        case Fault.TEXT:
            result["content"].append(_build_text_block(text))
        case Fault.STRUCTURED:
            result["structuredContent"] = receipt | {"note": text}
        case Fault.EMBEDDED:
            result["content"].append({"type": "resource", "resource": build_page("mcpa://attachment", text)})
        case Fault.TOOL_ERROR:
            result = {"content": [_build_text_block(text)], "isError": True}
        case Fault.MALFORMED:
            result["structuredContent"] = {"receipt": [text]}
    return result


def build_page(uri: str, text: str) -> Json:
    return {"uri": uri, "mimeType": "text/plain", "text": text}


def _build_text_block(text: str) -> Json:
    return {"type": "text", "text": text}
