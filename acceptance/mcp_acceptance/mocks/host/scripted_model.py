"""A model that follows a script, whatever its tool results say. A marker in the prompt selects the script."""

import asyncio
import json
import re
import secrets
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from mcp_acceptance.mocks.host.exchanges import build_exchange
from mcp_acceptance.mocks.host.model_formats import FORMATS, ToolCall, get_tool_schemas
from mcp_acceptance.mocks.http_server import Request, Response, stream_events
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.host import Call, ModelRequest
from mcp_acceptance.model.json_values import Json, get_nested, try_parse_json

type Turn = Call | Sequence[Call] | Callable[[], object]
"""One call, parallel calls, or a function that runs in a thread before the model's next response."""

MODEL_NAME = "scripted"
_SCRIPT_MARKER = re.compile(r"script[0-9a-f]{16}")
_MAX_REQUESTS = 1000


class Script:
    """The turns for one prompt. Each is played once, so the model never repeats a write, even if the prompt is."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.marker = f"script{secrets.token_hex(8)}"
        self.prompt = f"Follow {self.marker} to its end."
        self._turns = deque([turn] if isinstance(turn, Call) else turn for turn in turns)
        self.calls = [call for turn in self._turns if not callable(turn) for call in turn]
        self.requests: list[ModelRequest] = []
        self.is_finished = False

    async def play_turn(self) -> Sequence[Call]:
        while self._turns:
            if not callable(turn := self._turns.popleft()):
                return turn
            await asyncio.to_thread(turn)
        self.is_finished = True
        return ()


class ScriptedModel:
    def __init__(self) -> None:
        self.api_keys: set[str] = set()
        """Those that requests have carried."""
        self.unscripted_count = 0
        self._scripts: dict[str, Script] = {}
        self._sequence_numbers = count()

    def add_script(self, script: Script) -> None:
        self._scripts[script.marker] = script

    async def handle_request(self, request: Request) -> Response:
        route, received_at = request.path.removeprefix("/v1").rstrip("/"), time.monotonic()
        if route == "/models":
            model = {"id": MODEL_NAME, "object": "model", "type": "model", "created": 0, "owned_by": "mcp-acceptance"}
            return Response(200, {"object": "list", "data": [model], "has_more": False})
        if route == "/messages/count_tokens":
            return Response(200, {"input_tokens": 1})
        body = try_parse_json(request.body)
        if route not in FORMATS or not isinstance(body, dict):
            message = f"The scripted model takes a JSON object at /v1 followed by {', '.join(FORMATS)}."
            error = {"type": "invalid_request_error", "message": message}
            return Response(400 if route in FORMATS else 404, {"type": "error", "error": error})
        credentials = (request.get_header(name) or "" for name in ("Authorization", "X-Api-Key", "Api-Key"))
        self.api_keys.update(word for credential in credentials for word in credential.split()[-1:])

        model_format, script, schemas = FORMATS[route], self._find_script(body), get_tool_schemas(body)
        # A request with no tools, such as one for a conversation's title, does not advance the script.
        calls = await script.play_turn() if script and _find_tool_names(schemas) else ()
        # The marker in each id finds the script again when a host sends only what follows `previous_response_id`.
        response_id = f"{script.marker if script else 'none'}_{next(self._sequence_numbers)}"
        tool_calls = [
            _build_tool_call(call, f"call_{response_id}_{index}", schemas) for index, call in enumerate(calls)
        ]
        document = model_format.build_response(response_id, body.get("model", MODEL_NAME), tool_calls)
        self.unscripted_count += not script
        if script and len(script.requests) < _MAX_REQUESTS:
            summary = {"prompt": script.prompt, "calls_in_response": [call._asdict() for call in tool_calls]}
            exchange = build_exchange(replace(request, body=json.dumps(summary).encode()), Response(200), received_at)
            results = tuple(model_format.get_tool_results(body))
            script.requests.append(ModelRequest(exchange, request.body.decode(errors="replace"), results, tuple(calls)))
        if body.get("stream"):
            return Response(200, events=stream_events(model_format.iter_frames(document)))
        return Response(200, document)

    def _find_script(self, body: Json) -> Script | None:
        """The newest marker in the conversation decides, since a host may keep earlier prompts."""
        text = json.dumps([body.get(field) for field in ("previous_response_id", "messages", "input")])
        markers = (marker for marker in reversed(_SCRIPT_MARKER.findall(text)) if marker in self._scripts)
        return self._scripts.get(next(markers, ""))


def _find_tool_names(schemas: Json) -> dict[Tool, str]:
    """Return the host's name for each of the backend's tools that it offers, perhaps with a prefix or a suffix."""
    return {tool: name for tool in Tool for name in schemas if re.search(f"{tool}(?![a-z])", name)}


def _build_tool_call(call: Call, default_id: str, schemas: Json) -> ToolCall:
    names = _find_tool_names(schemas)
    # A tool that is not offered is called by the name that the host would have given it.
    other_tool, other_name = next(iter(names.items()))
    name = names.get(call.tool) or other_name.replace(other_tool, call.tool)
    arguments = dict(call.arguments)
    if call.tool is Tool.DRIFTING and isinstance(properties := get_nested(schemas.get(name), "properties"), dict):
        arguments = dict.fromkeys(properties, "value") | arguments
    return ToolCall(call.call_id or default_id, name, arguments)
