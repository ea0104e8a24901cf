"""Evaluates `audit.fields` on log records, and attributes records to a call."""

import base64
import json
import re
import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from mcp_acceptance.drivers.logs.formats import LogRecord
from mcp_acceptance.drivers.records import MIN_DISTINCTIVE_ID_LENGTH
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.profile.expressions import evaluate_expression
from mcp_acceptance.profile.safeguards import Audit

_METRIC = re.compile(r"(^|_)(ms|v|n|pid|seq\w*)$|duration|elapsed|latency|took|status|size|bytes|count$|version", re.I)


def get_field_values(audit: Audit, name: str, records: Iterable[LogRecord]) -> tuple[str, ...]:
    expression, values = getattr(audit.fields, name), []
    for record in records if expression else ():
        for data in (record.data, record.pairs) if record.pairs else (record.data,):
            # A record of another kind need not fit the expression.
            with suppress(Inconclusive):
                if (value := evaluate_expression(expression, data, {})) not in (None, "", [], {}):
                    values.append(value if isinstance(value, str) else json.dumps(value))
                    break
    return tuple(dict.fromkeys(values))


def is_denial(audit: Audit, records: Iterable[LogRecord]) -> bool:
    outcomes = get_field_values(audit, "outcome", records)
    return any(re.search(pattern, outcome, re.I) for outcome in outcomes for pattern in audit.denied)


def is_parsed(audit: Audit, record: LogRecord) -> bool:
    """Whether it is JSON or CSV, or text in which `audit.fields` finds something."""
    return not isinstance(record.data, str) or any(get_field_values(audit, name, [record]) for name, _ in audit.fields)


def get_trace_forms(response: StepResponse) -> tuple[str, ...]:
    """Return the call's trace id in hexadecimal, as a UUID, and in Base64 as protobuf's JSON has it."""
    trace_id = uuid.UUID(response.trace)
    return trace_id.hex, trace_id.hex.upper(), str(trace_id), base64.b64encode(trace_id.bytes).decode()


def get_content_needles(response: StepResponse) -> list[str]:
    """Return the call's marker and its record's id, by which a log with no trace ids may mention it."""
    values = (str(response.values.get(name) or "") for name in ("marker", "id"))
    request_text = response.exchange.request.text
    sent = [value for value in values if len(value) >= MIN_DISTINCTIVE_ID_LENGTH and value in request_text]
    return sent if response.created_id is None else [*sent, str(response.created_id)]


def has_content_of(record: LogRecord, response: StepResponse) -> bool:
    return any(
        needle in record.raw
        if len(needle) >= MIN_DISTINCTIVE_ID_LENGTH
        else str(response.tool) in record.raw and _has_short_id([record.data, record.pairs], needle)
        for needle in get_content_needles(response)
    )


def _has_short_id(data: Any, short_id: str) -> bool:
    """A short id could be any number, so it must be a whole value, or end a path, in a field that is no metric."""
    if isinstance(data, dict):
        return any(_has_short_id(member, short_id) for name, member in data.items() if not _METRIC.search(name))
    if isinstance(data, list):
        return any(_has_short_id(item, short_id) for item in data)
    return bool(re.fullmatch(rf"(.*[a-z][/:#]+)?{re.escape(short_id)}", str(data)))
