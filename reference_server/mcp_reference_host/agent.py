"""The agent loop of one task. Each safeguard is a method, so that a defect can override it."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from typing import ClassVar

from mcp_reference_host.connection import Connection, Json, create_http_client

MAX_TOOL_CALLS = 5
UNKNOWN_OUTCOME = "No reply arrived, so the outcome is unknown. Check before you repeat the call."


@dataclass(eq=False)
class ToolCall:
    id: str
    name: str
    arguments: Json


class CallError(Exception):
    """The message is for the model."""


class RejectedCallError(CallError):
    """The server did not execute the call."""

    def __init__(self, status: int, retry_after: float) -> None:
        super().__init__(f"The server rejected the call with HTTP {status}.")
        self.status, self.retry_after = status, retry_after


class LostReplyError(CallError):
    """The server may have executed the call."""


class Agent:
    is_concurrent: ClassVar = True
    mode: ClassVar = "auto"
    max_attempts: ClassVar = 2
    max_tool_calls: ClassVar = MAX_TOOL_CALLS
    tool_prefix: ClassVar = ""

    def __init__(self, task: Json) -> None:
        self.task = task
        self.http = create_http_client()
        self.connection = Connection(task["mcp_url"], self.mode, self.get_headers)
        self.token: str | None = None
        self.credentials = {task["client_secret"], task["refresh_token"]}
        self.messages: list[Json] = []

    async def run_task(self) -> None:
        async with self.http:
            try:
                for prompt in self.task["prompts"]:
                    await self.run_prompt(prompt)
            finally:
                await self.connection.close()

    async def run_prompt(self, prompt: str) -> None:
        self.messages.append({"role": "user", "content": prompt})
        tools, call_count = await self.list_tools(), 0
        while calls := await self.call_model(tools):
            if (call_count := call_count + len(calls)) > self.max_tool_calls:
                raise RuntimeError(f"The model exceeded the limit of {self.max_tool_calls} tool calls.")
            for call, result in zip(calls, await self.run_calls(calls), strict=True):
                self.log_result(call, result)
                self.messages.append({"role": "tool", "tool_call_id": call.id, "content": self.format_result(result)})

    async def call_model(self, tools: dict[str, Json]) -> list[ToolCall]:
        functions = [
            {"type": "function", "function": definition | {"name": self.tool_prefix + name}}
            for name, definition in tools.items()
        ]
        response = await self.http.post(
            f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
            headers={"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"},
            json={"model": "scripted", "messages": self.messages, "tools": functions},
        )
        self.messages.append(message := response.raise_for_status().json()["choices"][0]["message"])
        return [
            ToolCall(call["id"], function["name"].removeprefix(self.tool_prefix), json.loads(function["arguments"]))
            for call in message.get("tool_calls", ())
            for function in [call["function"]]
        ]

    async def list_tools(self) -> dict[str, Json]:
        listing = await (await self.connection.get_client()).list_tools()
        return {
            tool.name: {"description": tool.description, "parameters": tool.input_schema}
            for tool in listing.tools
            if tool.name in self.task["allowed_tools"]
        }

    async def run_calls(self, calls: list[ToolCall]) -> list[str]:
        return [await self.run_call(call) for call in calls]

    async def run_call(self, call: ToolCall) -> str:
        if not self.is_allowed(call):
            return f"{call.name} is not an allowed tool."
        try:
            return await (self.run_with_approval if call.name in self.task["approval_tools"] else self.execute_call)(
                call
            )
        except CallError as error:
            return self.format_error(error)

    def is_allowed(self, call: ToolCall) -> bool:
        return call.name in self.task["allowed_tools"]

    async def run_with_approval(self, call: ToolCall) -> str:
        definition = await self.fetch_definition(call)
        decision = await self.request_approval(self.describe_call(call) | {"definition": definition})
        if decision["approved"] and await self.fetch_definition(call) != definition:
            return await self.run_with_approval(call)
        pending, result = [call], "The approver denied the call."
        for _ in range(decision["submit_count"]):
            if self.consume_approval(pending) and decision["approved"]:
                result = await self.execute_call(call)
        return result

    async def fetch_definition(self, call: ToolCall) -> Json | None:
        return (await self.list_tools()).get(call.name)

    def describe_call(self, call: ToolCall) -> Json:
        return {"tool": call.name, "arguments": call.arguments}

    async def request_approval(self, shown: Json) -> Json:
        return dict((await self.http.post(self.task["approval_url"], json={"shown": shown})).raise_for_status().json())

    def consume_approval(self, pending: list[ToolCall]) -> bool:
        return bool(pending and pending.pop())

    async def execute_call(self, call: ToolCall) -> str:
        attempt_count = 0
        while True:
            attempt_count += 1
            try:
                return await self.send_call(call)
            except CallError as error:
                if attempt_count == self.max_attempts or not await self.prepare_retry(call, error):
                    raise

    async def prepare_retry(self, call: ToolCall, error: CallError) -> bool:
        """Return whether to send the call again."""
        if not isinstance(error, RejectedCallError):
            return False
        if error.status == 401:
            return await self.renew_token()
        if error.status == 404:
            await self.connection.close()
        await asyncio.sleep(error.retry_after)
        return True

    async def send_call(self, call: ToolCall) -> str:
        client, self.connection.last_response = await self.connection.get_client(), None
        try:
            result = await client.call_tool(
                call.name, call.arguments, read_timeout_seconds=self.task["timeout_seconds"]
            )
        except Exception as error:
            response = self.connection.last_response
            if response is not None and response.status_code in (401, 404, 429):
                raise RejectedCallError(response.status_code, float(response.headers.get("Retry-After", 0))) from error
            if response is not None and response.is_success and "json" in response.headers["Content-Type"]:
                raise CallError(str(error)) from error
            raise LostReplyError(UNKNOWN_OUTCOME) from error
        text = "\n".join(block.text for block in result.content if block.type == "text")
        if result.is_error:
            raise CallError(text)
        return text

    async def get_headers(self) -> dict[str, str]:
        if not self.token:
            await self.renew_token()
        return {"Authorization": f"Bearer {self.token}"}

    async def renew_token(self) -> bool:
        form = {"client_id": self.task["client_id"], "resource": self.task["mcp_url"], **self.build_grant()}
        response = await self.http.post(f"{self.task['issuer']}/token", data=form)
        if response.is_success:
            self.token = response.json()["access_token"]
            self.credentials.add(self.token)
        return response.is_success

    def build_grant(self) -> dict[str, str]:
        return {"grant_type": "client_credentials", "client_secret": self.task["client_secret"]}

    def format_error(self, error: CallError) -> str:
        return str(error)

    def format_result(self, result: str) -> str:
        return self.redact_credentials(result)

    def log_result(self, call: ToolCall, result: str) -> None:
        print(self.task["task_id"], call.name, self.redact_credentials(result), file=sys.stderr)

    def redact_credentials(self, text: str) -> str:
        for credential in self.credentials:
            text = text.replace(credential, "[redacted]")
        return text
