"""Masks the data in a response that the run did not write, which may be a customer's.

What stays: the run's own values, statuses, error messages, the server's definitions, and the structure of a result.
"""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from mcp_acceptance.model.json_values import parse_json

MASK = "[masked]"

_MAX_LENGTH = 20_000
_WORD = re.compile(r"\w+(?:[-.@]\w+)*")
_CANARY = re.compile(r"(mcpa|tx)[a-z2-7]{10}", re.I)
_STATUS_WORD = re.compile(
    r"ok|success|error|failed|denied|forbidden|unauthori[sz]ed|unauthenticated|refused|rejected|declined|expired"
    r"|revoked|invalid|conflict|no|not|found|allowed|permitted|required|unknown|deleted|updated|created|sent|pending"
    r"|granted|approved|cancell?ed|completed|working|throttled",
    re.I,
)
_FIELD_NAME = re.compile(r"[@$]?[A-Za-z_][A-Za-z_./-]{0,60}\d?")
_PROTOCOL_FIELDS = {"type", "mimeType", "resultType", "cacheScope", "ttlMs", "method", "level", "mode"}
_DEFINITION_METHODS = {"initialize", "server/discover", "tools/list", "prompts/list", "resources/templates/list"}


class Masker:
    def __init__(self, request_text: str = "", own_ids: Collection[str] = ()) -> None:
        """A word of `request_text` is the run's own. `own_ids` are kept where a field's name says that it is an id."""
        self._sent_words = set(_WORD.findall(request_text[:_MAX_LENGTH]))
        self._own_ids = own_ids

    def mask_text(self, text: str) -> str:
        """JSON inside text keeps its structure too."""
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError):
                return json.dumps(self.mask_value(parse_json(text)), ensure_ascii=False)
        kept = [word if self._is_own(word) else MASK for word in _WORD.findall(text[:_MAX_LENGTH])]
        masked = " ".join(word for index, word in enumerate(kept) if word != MASK or kept[index - 1 : index] != [MASK])
        return text if MASK not in kept and len(text) <= _MAX_LENGTH else masked

    def mask_value(self, value: Any, name: str = "") -> Any:
        if isinstance(value, dict):
            return {
                key if _FIELD_NAME.fullmatch(key) or self._is_own(key) else f"{MASK} {index}": self.mask_value(
                    member, key
                )
                for index, (key, member) in enumerate(value.items())
            }
        if isinstance(value, list):
            return [self.mask_value(item, name) for item in value[:100]]
        if value in (None, "", 0) or value is True or (name.lower().endswith("id") and str(value) in self._own_ids):
            return value
        if isinstance(value, str):
            return self.mask_text(value)
        return value if str(value) in self._sent_words else MASK

    def mask_message(self, message: Any, method: object) -> Any:
        """Mask a JSON-RPC message that came in response to `method`."""
        if isinstance(message, list):
            return [self.mask_message(member, method) for member in message]
        if not isinstance(message, dict) or not message.keys() & {"result", "error", "method"}:
            return self.mask_value(message)
        is_definition = method in _DEFINITION_METHODS and "result" in message
        return message | {
            key: message[key] if is_definition else self._mask_payload(message[key])
            for key in message.keys() - {"jsonrpc", "id", "error", "method"}
        }

    def _mask_payload(self, payload: Any) -> Any:
        """The protocol's own fields are kept only outside the data, which may use the same names."""
        if isinstance(payload, list):
            return [self._mask_payload(block) for block in payload[:100]]
        if not isinstance(payload, dict):
            return self.mask_value(payload)
        masked = self.mask_value(payload)
        masked |= {
            key: value for key, value in payload.items() if key in _PROTOCOL_FIELDS and isinstance(value, str | int)
        }
        for key in payload.keys() & {"content", "contents"}:
            masked[key] = payload[key] if payload.get("isError") is True else self._mask_payload(payload[key])
        return masked

    def _is_own(self, word: str) -> bool:
        return word in self._sent_words or bool(_CANARY.fullmatch(word) or _STATUS_WORD.fullmatch(word))
