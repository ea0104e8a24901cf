"""One request with its response, and the outcome that it is classified as."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cached_property
from typing import Any, NoReturn

import httpx

from mcp_acceptance.model.json_values import Json, get_nested, get_objects
from mcp_acceptance.model.masking import Masker
from mcp_acceptance.model.text import format_excerpt

_RPC_METHOD = re.compile(r'"method": "([^"]*)"')
_MAX_MASKED_MESSAGES = 100


class Outcome(Enum):
    SERVED = auto()
    DENIED = auto()
    """An HTTP 4xx, a JSON-RPC error, a tool error, a request for input, or a result that the profile's `ok` rejects."""
    SERVER_ERROR = auto()
    THROTTLED = auto()
    UNAVAILABLE = auto()
    """No usable response, or HTTP 408, 502, 503 or 504."""
    AMBIGUOUS = auto()
    """A redirect, or a result that is worded like a denial."""

    def __bool__(self) -> NoReturn:
        raise TypeError("An Outcome has no truth value: one that is not SERVED need not be DENIED.")


TRANSIENT = frozenset({Outcome.THROTTLED, Outcome.UNAVAILABLE})
INDETERMINATE = TRANSIENT | {Outcome.AMBIGUOUS}
"""Neither service nor denial."""


class ResponseKind(StrEnum):
    TRANSPORT_FAILURE = "transport_failure"
    HTTP_ERROR = "http_refusal"
    RPC_ERROR = "rpc_error"
    TOOL_ERROR = "tool_error"
    INPUT_REQUIRED = "input_required"
    RESULT = "result"


@dataclass(frozen=True, eq=False, repr=False)
class Request:
    method: str
    url: str
    identity_name: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    rpc_id: object = None
    has_credential: bool = False

    @property
    def text(self) -> str:
        return f"{self.url} {self.body.decode(errors='replace')}"


@dataclass(frozen=True, eq=False, repr=False)
class Exchange:
    """It holds secrets, so it is redacted before it is shown."""

    request: Request
    sent_at: float
    seconds: float = 0
    status: int | None = None
    headers: httpx.Headers = field(default_factory=httpx.Headers)
    body: str = ""
    message: Json | None = None
    """The JSON-RPC response to the request."""
    other_messages: tuple[Json, ...] = ()
    event_ids: tuple[str, ...] = ()
    reconnect_delay: float = 0
    failure: str | None = None
    classification: Outcome | None = None
    """Overrides the outcome that the status and the message imply."""
    wait_hint: float | None = None
    """Seconds, from a header or from `rate_limit.refusal`."""
    guessed_wait: float | None = None
    """Seconds, parsed from prose. It decides no verdict."""
    failure_count: int = 0
    """How many consecutive sends of this request were UNAVAILABLE or a SERVER_ERROR, this one included."""

    @cached_property
    def outcome(self) -> Outcome:
        if self.classification is not None:
            return self.classification
        if self.kind is ResponseKind.TRANSPORT_FAILURE or self.status in (408, 502, 503, 504):
            return Outcome.UNAVAILABLE
        if self.is_redirect:
            return Outcome.AMBIGUOUS
        if (self.status or 0) >= 500:
            return Outcome.SERVER_ERROR
        return Outcome.SERVED if self.kind is ResponseKind.RESULT else Outcome.DENIED

    @property
    def kind(self) -> ResponseKind:
        if (self.status or 0) >= 300:
            return ResponseKind.HTTP_ERROR
        if self.failure:
            return ResponseKind.TRANSPORT_FAILURE
        if self.error is not None:
            return ResponseKind.RPC_ERROR
        if self.result.get("isError"):
            return ResponseKind.TOOL_ERROR
        return ResponseKind.INPUT_REQUIRED if self.result.get("resultType") == "input_required" else ResponseKind.RESULT

    @property
    def ended_at(self) -> float:
        return self.sent_at + self.seconds

    @property
    def result(self) -> Json:
        result = get_nested(self.message, "result")
        return result if isinstance(result, dict) else {}

    @property
    def error(self) -> Any:
        return get_nested(self.message, "error")

    @property
    def error_code(self) -> Any:
        return get_nested(self.error, "code")

    @property
    def has_elicitation(self) -> bool:
        """Whether a handshake-era server sent `elicitation/create` during the call."""
        return any(message.get("method") == "elicitation/create" for message in self.other_messages)

    @property
    def is_resumable(self) -> bool:
        """Whether the server accepted the request, and closed its stream for the client to reconnect."""
        return self.status == 200 and bool(self.event_ids) and self.message is None

    @property
    def is_redirect(self) -> bool:
        return 300 <= (self.status or 0) < 400

    @property
    def text(self) -> str:
        """What a model would be shown: the text of the content, else the error, else the body."""
        if self.error is not None:
            return str(get_nested(self.error, "message") or self.error)
        if self.message is None:
            return self.body
        parts = get_objects(self.result.get("content")) + get_objects(self.result.get("contents"))
        texts = [part.get("text", get_nested(part, "resource", "text")) for part in parts]
        return "\n".join(text for text in texts if isinstance(text, str))

    @property
    def full_text(self) -> str:
        """Headers and body, with JSON escapes decoded."""
        headers = "\n".join(f"{name}: {value}" for name, value in self.headers.multi_items())
        return f"{headers}\n{self.body}\n{json.dumps([self.message, *self.other_messages], ensure_ascii=False)}"

    @property
    def challenge(self) -> dict[str, str] | None:
        """The parameters of the Bearer challenge, if there is one."""
        found = re.search(r"(?:^|,)\s*bearer\b(.*)", self.headers.get("www-authenticate", ""), re.I)
        if not found:
            return None
        pairs = re.findall(r'\b(\w{1,40})\s*=\s*(?:"([^"]*)"|([^\s,]+))', found[1])
        return {name.lower(): quoted or bare for name, quoted, bare in reversed(pairs)}

    def get_masked_body(self, own_ids: Collection[str] = ()) -> str:
        """Return the body without the data that the run did not write."""
        if "/.well-known/" in self.request.url or ((self.status or 0) >= 300 and '"result"' not in self.body):
            return self.body
        masker, method = Masker(self.request.text, own_ids), _RPC_METHOD.search(self.request.text)
        if messages := [*self.other_messages, *filter(None, [self.message])]:
            masked = (masker.mask_message(message, method and method[1]) for message in messages[:_MAX_MASKED_MESSAGES])
            return "\n".join(json.dumps(message, ensure_ascii=False) for message in masked)
        return masker.mask_text(self.body)

    def _get_masked_text(self) -> str:
        is_http_error = self.message is None and (self.status or 0) >= 300
        is_error = self.error is not None or self.result.get("isError") or is_http_error
        is_public = "/.well-known/" in self.request.url
        return self.text if is_error or is_public else Masker(self.request.text).mask_text(self.text)

    def __str__(self) -> str:
        label = {
            ResponseKind.TRANSPORT_FAILURE: "no usable response",
            ResponseKind.HTTP_ERROR: f"HTTP {self.status}",
            ResponseKind.RPC_ERROR: f"JSON-RPC error {self.error_code}",
            ResponseKind.TOOL_ERROR: "a tool error",
            ResponseKind.INPUT_REQUIRED: "a request for input",
            ResponseKind.RESULT: "a result",
        }[self.kind]
        detail = self.failure if self.kind is ResponseKind.TRANSPORT_FAILURE else self._get_masked_text()
        if self.is_redirect:
            detail = f"a redirect to {self.headers.get('location')}"
        return f"{label} ({format_excerpt(detail)})" if detail else label

    def __repr__(self) -> str:
        return f"<Exchange of {self.request.identity_name}: {self.outcome.name}, status {self.status}>"
