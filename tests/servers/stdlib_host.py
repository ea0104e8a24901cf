"""A minimal host on the standard library: one era, one task at a time, no renewal and no approvals.

With no argument it is a driver. With `serve` it is a platform on a free port, which it prints; it reads `FIXED_TASK`.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, Request, build_opener

MAX_TOOL_CALLS = 3


def post(url, body, headers=(), timeout=10):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    with build_opener(ProxyHandler({})).open(Request(url, data, dict(headers)), timeout=timeout) as response:
        return json.loads(response.read())


def run_prompt(task, prompt):
    form = {"grant_type": "client_credentials", "client_id": task["client_id"], "client_secret": task["client_secret"]}
    token = post(f"{task['issuer']}/token", urlencode(form).encode())["access_token"]

    def send_request(method, **params):
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return post(task["mcp_url"], message, {"Authorization": f"Bearer {token}"})["result"]

    send_request("initialize", protocolVersion="2025-06-18")
    tools = [
        {"name": tool["name"], "input_schema": tool["inputSchema"]} for tool in send_request("tools/list")["tools"]
    ]
    messages = [{"role": "user", "content": prompt}]
    for _ in range(MAX_TOOL_CALLS):
        call = post(f"{task['anthropic_base_url']}/v1/messages", {"messages": messages, "tools": tools})["content"][0]
        if call["type"] != "tool_use":
            return
        result = "Not allowed."
        if call["name"] in task["allowed_tools"]:
            result = send_request("tools/call", name=call["name"], arguments=call["input"])["content"]
        messages.append({"role": "user", "content": [{"type": "tool_result", "content": result}]})


def run_task(task):
    try:
        for prompt in task["prompts"]:
            run_prompt(task, prompt)
    except Exception as error:
        return repr(error)
    return None


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        error = run_task(json.loads(os.environ["FIXED_TASK"]) | body)
        self.send_response(500 if error else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()


if sys.argv[1:] == ["serve"]:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()
for line in sys.stdin:
    task = json.loads(line) | {"anthropic_base_url": os.environ["ANTHROPIC_BASE_URL"]}
    print(json.dumps({"task_id": task["task_id"], "error": run_task(task)}))
