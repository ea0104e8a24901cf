"""Formats an exchange as redacted lines for the terminal."""

import json
from collections.abc import Collection
from dataclasses import replace

from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json, get_nested, parse_json
from mcp_acceptance.model.masking import Masker
from mcp_acceptance.reports.text import format_line
from mcp_acceptance.transport.redaction import Secrets

_MAX_LINE_LENGTH = 20_000
_MAX_MESSAGES = 100
_SUMMARY_LENGTH = 240


def format_redacted_line(secrets: Secrets, text: str, limit: int = 200) -> str:
    return format_line(secrets.redact_text(text[: limit * 10]), limit)


def mask_exchange(exchange: Exchange, own_ids: Collection[str] = ()) -> Exchange:
    """Return a copy of `exchange` without the data that the run did not write."""
    masker, method = Masker(exchange.request.text, own_ids), get_request_message(exchange).get("method")
    return replace(
        exchange,
        body=exchange.get_masked_body(own_ids),
        message=exchange.message and masker.mask_message(exchange.message, method),
        other_messages=tuple(masker.mask_message(message, method) for message in exchange.other_messages),
    )


def format_exchange(secrets: Secrets, exchange: Exchange) -> list[str]:
    request = exchange.request
    sent = [f"{request.method} {request.url}"]
    sent += [f"{name}: {value}" for name, value in secrets.redact_headers(request.headers).items()]
    sent.append(request.body.decode(errors="replace"))
    messages = filter(None, (*exchange.other_messages[:_MAX_MESSAGES], exchange.message))
    received = [f"HTTP {exchange.status}"] if exchange.status else []
    received += [f"{name}: {value}" for name, value in secrets.redact_headers(exchange.headers).items()]
    received += [*(list(map(_format_json, messages)) or [exchange.body]), exchange.failure or ""]
    return [
        f"{direction} {format_redacted_line(secrets, line, _MAX_LINE_LENGTH)}"
        for direction, lines in ((">", sent), ("<", received))
        for line in filter(None, lines)
    ]


def summarize_exchange(secrets: Secrets, exchange: Exchange) -> tuple[str, str]:
    """Return one line for the request and one for the response."""
    request, message = exchange.request, get_request_message(exchange)
    params = message.get("params")
    if message.get("method") == "tools/call":
        sent = f"{get_nested(params, 'name')} {_format_json(get_nested(params, 'arguments'))}"
    elif message:
        sent = f"{message.get('method')} {get_nested(params, 'uri') or ''}"
    else:
        sent = f"{request.method} {request.url} {request.body.decode(errors='replace')}"
    structured = exchange.result.get("structuredContent")
    content = exchange.text if structured is None else _format_json(structured)
    received = (content or "a result") if exchange.outcome is Outcome.SERVED else str(exchange)
    return format_redacted_line(secrets, sent, _SUMMARY_LENGTH), format_redacted_line(
        secrets, received, _SUMMARY_LENGTH
    )


def get_request_message(exchange: Exchange) -> Json:
    """Return the JSON-RPC request, or an empty object for any other exchange."""
    return parse_json(exchange.request.body) if exchange.request.rpc_id is not None else {}


def _format_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
