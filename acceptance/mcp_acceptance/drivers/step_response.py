"""The response to a step, read as the profile says to read it."""

import base64
import binascii
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_acceptance.drivers.records import MARKER_PREFIX, Record
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import get_nested, get_objects, parse_json
from mcp_acceptance.profile.expressions import evaluate_expression, is_true
from mcp_acceptance.profile.placeholders import Values

_MAX_DENIAL_LENGTH = 400
_MARKER = re.compile(rf"{MARKER_PREFIX}[a-z0-9]{{10}}")
_DENIAL_WORDING = re.compile(
    r"unauthori[sz]ed|unauthenticated|forbidden|denied|refused|declined|rejected|expired|revoked|conflict|invalid"
    r"|not (allowed|permitted|authori[sz]ed|authenticated|approved|found)|authentication|(sign|log) ?in\b|\berror\b"
    r"|is required|must be|already|cancel",
    re.I,
)


@dataclass(frozen=True, repr=False, eq=False)
class StepResponse:
    exchange: Exchange
    values: Values
    """The placeholder values that the step was filled with."""
    ok_expression: str | None = None
    trace: str = ""
    tool: str | None = None
    created_id: Any = None

    @property
    def outcome(self) -> Outcome:
        return self.exchange.outcome

    @property
    def has_result(self) -> bool:
        """Whether the body holds a complete result, whatever the HTTP status."""
        result = self.exchange.result
        is_complete = bool(result) and not result.get("isError") and result.get("resultType") != "input_required"
        return is_complete and self.outcome is not Outcome.THROTTLED and self.satisfies_ok_expression

    @cached_property
    def satisfies_ok_expression(self) -> bool:
        return not self.ok_expression or is_true(self.evaluate(self.ok_expression))

    @cached_property
    def data(self) -> Any:
        """The structured content, else the JSON in the text, else the text."""
        result = self.exchange.result
        if result.get("structuredContent") is not None:
            return result["structuredContent"]
        with suppress(ValueError):
            return parse_json(self.exchange.text)
        blocks = self._json_blocks
        return blocks if blocks and len(blocks) == len(result["content"]) else self.exchange.text

    def evaluate(self, expression: str | None) -> Any:
        """With no `expression`, return `data`."""
        if not expression:
            return self.data
        if isinstance(self.data, str) and len(self._json_blocks) == 1:
            # With one block of prose and one of JSON, the expression may be meant for either.
            with suppress(Inconclusive):
                if (value := evaluate_expression(expression, self._json_blocks[0], self.values)) is not None:
                    return value
        return evaluate_expression(expression, self.data, self.values)

    def is_worded_as_denial(self, control: StepResponse) -> bool:
        """Whether this result, which no `ok` expression classifies, has words of denial that `control` lacks."""
        text, sent = self.exchange.text, self.exchange.request.text
        has_data = len(text) > _MAX_DENIAL_LENGTH or any(marker not in sent for marker in _MARKER.findall(text))
        if not self.has_result or self.ok_expression or has_data:
            return False
        known_text = f"{control.exchange.text} {sent}".lower()
        return any(word[0].lower() not in known_text for word in _DENIAL_WORDING.finditer(text))

    def shows(self, record: Record) -> bool:
        return bool(self.find_canaries(record))

    def find_canaries(self, record: Record) -> list[str]:
        """Return those anywhere in the response, errors and headers included, that the request did not hold."""
        sent = self.exchange.request.text.lower()
        return [canary for canary in record.canaries if canary.lower() not in sent and self.contains(canary)]

    def contains(self, text: str) -> bool:
        return text.lower() in self.searchable_text

    @cached_property
    def searchable_text(self) -> str:
        parts, result = [self.exchange.full_text], self.exchange.result
        for part in get_objects(result.get("contents")) + get_objects(result.get("content")):
            with suppress(binascii.Error, TypeError, ValueError):
                blob = part.get("blob") or get_nested(part, "resource", "blob")
                parts.append(base64.b64decode(blob).decode("latin-1"))
        return "\n".join(parts).lower()

    @cached_property
    def _json_blocks(self) -> list[Any]:
        blocks = []
        for block in get_objects(self.exchange.result.get("content")):
            with suppress(ValueError):
                blocks.append(parse_json(str(block.get("text"))))
        return blocks

    def __str__(self) -> str:
        return str(self.exchange)
