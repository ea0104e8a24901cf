"""A minimal MCP client that shares no code with the suite, with which the suite's verdicts are confirmed."""

import json
import re

import httpx2

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
_CLIENT_INFO = {"name": "direct", "version": "1"}
_META = {"protocolVersion": STATELESS, "clientInfo": _CLIENT_INFO, "clientCapabilities": {}}


class DirectClient:
    def __init__(self, url, revision, authorization, history):
        """Each response is appended to `history`."""
        self.url, self.revision, self.history = url, revision, history
        self.headers = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
        self.headers |= {"MCP-Protocol-Version": revision} | ({"Authorization": authorization} if authorization else {})
        if revision == STATELESS:
            self.opening = self.request("server/discover")
            return
        params = {"protocolVersion": revision, "capabilities": {}, "clientInfo": _CLIENT_INFO}
        self.opening = self.request("initialize", params)
        if session_id := self.opening.headers.get("Mcp-Session-Id"):
            self.headers["Mcp-Session-Id"] = session_id
        self.notify("notifications/initialized")

    def send(self, method, content=None, headers=frozendict(), timeout=60):
        options = {"headers": self.headers | dict(headers), "timeout": timeout, "trust_env": False}
        self.history.append(response := httpx2.request(method, self.url, content=content, **options))
        return response

    def notify(self, method, **params):
        return self.send("POST", json.dumps({"jsonrpc": "2.0", "method": method, "params": params}))

    def request(self, method, params=frozendict(), headers=frozendict(), timeout=60):
        params, mirrored = dict(params), {}
        if self.revision == STATELESS:
            params["_meta"] = {f"io.modelcontextprotocol/{name}": value for name, value in _META.items()}
            mirrored = {"Mcp-Method": method} | ({"Mcp-Name": params["name"]} if "name" in params else {})
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return self.send("POST", json.dumps(message), mirrored | dict(headers), timeout)

    def call_tool(self, tool, arguments, **options):
        return self.request("tools/call", {"name": tool, "arguments": arguments}, **options)

    def create_record(self, tool, arguments):
        """Return the first id in the result."""
        text = get_text(response := self.call_tool(tool, arguments))
        assert is_served(response), text
        return json.loads(re.search(r'"id": ?("[\w-]+"|\d+)', text)[1])

    def list_tools(self):
        return {tool["name"]: tool for tool in get_result(self.request("tools/list"))["tools"]}


def get_messages(response):
    if response.headers.get("Content-Type", "").startswith("text/event-stream"):
        return [json.loads(data) for data in re.findall(r"^data: ?(\S.*)$", response.text, re.M)]
    return [response.json()] if response.text.startswith("{") else []


def get_result(response):
    return next((message["result"] for message in get_messages(response) if "result" in message), {})


def get_text(response):
    return "\n".join(block.get("text", "") for block in get_result(response).get("content", ()))


def is_served(response):
    """Payload reports some errors as ordinary text."""
    result = get_result(response)
    return bool(result) and not result.get("isError") and not re.match(r"\W*Error\b", get_text(response))
