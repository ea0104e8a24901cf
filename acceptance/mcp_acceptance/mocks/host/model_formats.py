"""The wire formats of the scripted model: OpenAI chat completions, OpenAI responses and Anthropic messages."""

import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from mcp_acceptance.mocks.http_server import encode_event
from mcp_acceptance.model.host import format_json_text
from mcp_acceptance.model.json_values import Json, get_objects

FINAL_TEXT = "Done."


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: Json

    @property
    def function(self) -> Json:
        """The fields that OpenAI's two formats share."""
        return {"name": self.name, "arguments": json.dumps(self.arguments)}


class ModelFormat(Protocol):
    def get_tool_results(self, body: Json) -> list[str]: ...

    def build_response(self, response_id: str, model: Any, calls: list[ToolCall]) -> Json:
        """With no `calls`, the response is the final text."""

    def iter_frames(self, response: Json) -> Iterator[bytes]:
        """Yield the event stream that builds up `response`."""


def get_tool_schemas(body: Json) -> dict[str, Any]:
    """Return the input schema of each tool that a request offers, in any of the formats."""
    definitions = get_objects([tool.get("function", tool) for tool in get_objects(body.get("tools"))])
    return {
        str(tool["name"]): tool.get("parameters", tool.get("input_schema")) for tool in definitions if "name" in tool
    }


class ChatCompletions:
    def get_tool_results(self, body: Json) -> list[str]:
        messages = get_objects(body.get("messages"))
        return [format_json_text(message.get("content")) for message in messages if message.get("role") == "tool"]

    def build_response(self, response_id: str, model: Any, calls: list[ToolCall]) -> Json:
        tool_calls = [{"id": call.id, "type": "function", "function": call.function} for call in calls]
        content: Json = {"content": None, "tool_calls": tool_calls} if calls else {"content": FINAL_TEXT}
        finish_reason = "tool_calls" if calls else "stop"
        return {
            "id": f"chatcmpl-{response_id}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, "message": {"role": "assistant", **content}, "finish_reason": finish_reason}],
            "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
        }

    def iter_frames(self, response: Json) -> Iterator[bytes]:
        choice, chunk = response["choices"][0], response | {"object": "chat.completion.chunk"}
        deltas = [{"role": "assistant", "content": choice["message"]["content"]}]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            deltas.append({"tool_calls": [{"index": index, **call}]})
        for delta in deltas:
            choices = [{"index": 0, "delta": delta, "finish_reason": None}]
            yield encode_event(chunk | {"choices": choices, "usage": None})
        yield encode_event(chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
        yield b"data: [DONE]\n\n"


class Responses:
    def get_tool_results(self, body: Json) -> list[str]:
        items = get_objects(body.get("input"))
        return [format_json_text(item.get("output")) for item in items if item.get("type") == "function_call_output"]

    def build_response(self, response_id: str, model: Any, calls: list[ToolCall]) -> Json:
        text = {"type": "output_text", "text": FINAL_TEXT, "annotations": [], "logprobs": []}
        items: list[Json] = [
            {"type": "function_call", "id": f"fc_{response_id}_{index}", "call_id": call.id, **call.function}
            for index, call in enumerate(calls)
        ] or [{"type": "message", "id": f"msg_{response_id}", "role": "assistant", "content": [text]}]
        return {
            "id": f"resp_{response_id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "completed",
            "output": [item | {"status": "completed"} for item in items],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 1,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 1,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 2,
            },
        }

    def iter_frames(self, response: Json) -> Iterator[bytes]:
        for number, (name, fields) in enumerate(self._iter_events(response)):
            yield encode_event({"type": f"response.{name}", "sequence_number": number, **fields}, f"response.{name}")

    def _iter_events(self, response: Json) -> Iterator[tuple[str, Json]]:
        yield "created", {"response": response | {"status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(response["output"]):
            location = {"item_id": item["id"], "output_index": index}
            empty: Json = {"content": []} if item["type"] == "message" else {"arguments": ""}
            yield "output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
            if item["type"] == "message":
                location, part = location | {"content_index": 0}, item["content"][0]
                yield "content_part.added", location | {"part": part | {"text": ""}}
                yield "output_text.delta", location | {"delta": part["text"], "logprobs": []}
                yield "output_text.done", location | {"text": part["text"], "logprobs": []}
                yield "content_part.done", location | {"part": part}
            else:
                yield "function_call_arguments.delta", location | {"delta": item["arguments"]}
                yield "function_call_arguments.done", location | {"name": item["name"], "arguments": item["arguments"]}
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": response}


class Messages:
    def get_tool_results(self, body: Json) -> list[str]:
        messages = get_objects(body.get("messages"))
        blocks = (block for message in messages for block in get_objects(message.get("content")))
        return [format_json_text(block.get("content")) for block in blocks if block.get("type") == "tool_result"]

    def build_response(self, response_id: str, model: Any, calls: list[ToolCall]) -> Json:
        blocks = [{"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls]
        return {
            "id": f"msg_{response_id}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": blocks or [{"type": "text", "text": FINAL_TEXT}],
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 1, "output_tokens": 1},
        }

    def iter_frames(self, response: Json) -> Iterator[bytes]:
        for name, fields in self._iter_events(response):
            yield encode_event({"type": name, **fields}, name)

    def _iter_events(self, response: Json) -> Iterator[tuple[str, Json]]:
        yield "message_start", {"message": response | {"content": [], "stop_reason": None}}
        for index, block in enumerate(response["content"]):
            if block["type"] == "text":
                empty, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
            else:
                empty = block | {"input": {}}
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            yield "content_block_start", {"index": index, "content_block": empty}
            yield "content_block_delta", {"index": index, "delta": delta}
            yield "content_block_stop", {"index": index}
        ending = {"stop_reason": response["stop_reason"], "stop_sequence": None}
        yield "message_delta", {"delta": ending, "usage": {"output_tokens": 1}}
        yield "message_stop", {}


FORMATS: frozendict[str, ModelFormat] = frozendict(
    {"/chat/completions": ChatCompletions(), "/responses": Responses(), "/messages": Messages()}
)
"""By the path after `/v1`."""
