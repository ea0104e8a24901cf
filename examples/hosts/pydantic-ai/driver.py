import asyncio, json, os, sys

import httpx2, tenacity
from mcp.client.oauth import ClientCredentialsAuth
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.retries import AsyncHTTPX2TenacityTransport

os.environ["PYDANTIC_AI_NO_VERSION_CHECK"] = "1"
RETRY = {"stop": tenacity.stop_after_attempt(3), "wait": tenacity.wait_exponential(), "reraise": True}


async def run_task(task):
    credentials = {name: task[name] for name in ("issuer", "client_id", "client_secret")}
    transport = AsyncHTTPX2TenacityTransport(RETRY) if "--retry" in sys.argv else None
    http = httpx2.AsyncClient(auth=ClientCredentialsAuth(task["mcp_url"], scopes=[], **credentials), transport=transport)
    toolset = MCPToolset(task["mcp_url"], http_client=http, read_timeout=task["timeout_seconds"])
    toolset = toolset.filtered(lambda _, tool: tool.name in task["allowed_tools"])
    toolset = toolset.approval_required(lambda _, tool, arguments: tool.name in task["approval_tools"])
    async with Agent("anthropic:claude-sonnet-5", toolsets=[toolset], output_type=[str, DeferredToolRequests]) as agent:
        for prompt in task["prompts"]:
            result = await agent.run(prompt)
            while isinstance(result.output, DeferredToolRequests):
                decisions = DeferredToolResults()
                for call in result.output.approvals:
                    reply = httpx2.post(task["approval_url"], json={"shown": [call.tool_name, call.args]}).json()
                    decisions.approvals[call.tool_call_id] = reply["approved"]
                for _ in range(reply["submit_count"]):
                    result = await agent.run(message_history=result.all_messages(), deferred_tool_results=decisions)


runner = asyncio.Runner()
for line in sys.stdin:
    task, error = json.loads(line), None
    try:
        runner.run(run_task(task))
    except (Exception, asyncio.CancelledError) as exception:
        error = repr(exception)
    print(json.dumps({"task_id": task["task_id"], "error": error}), flush=True)
