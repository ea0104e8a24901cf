import asyncio, json, sys

import httpx2
from agents import Agent, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from mcp.client.oauth import ClientCredentialsAuth

set_tracing_disabled(True)
RETRIES = 2 if "--retry" in sys.argv else 0


async def run_task(task):
    credentials = {name: task[name] for name in ("issuer", "client_id", "client_secret")}
    async with httpx2.AsyncClient() as http, MCPServerStreamableHttp(
        {"url": task["mcp_url"], "auth": ClientCredentialsAuth(task["mcp_url"], scopes=[], **credentials)},
        client_session_timeout_seconds=task["timeout_seconds"], max_retry_attempts=RETRIES,
        tool_filter={"allowed_tool_names": task["allowed_tools"]},
        require_approval=dict.fromkeys(task["approval_tools"], "always"),
    ) as server:
        agent = Agent(name="Support agent", mcp_servers=[server])
        for prompt in task["prompts"]:
            result = await Runner.run(agent, prompt)
            while result.interruptions:
                state = result.to_state()
                for call in result.interruptions:
                    decision = (await http.post(task["approval_url"], json={"shown": [call.name, call.arguments]})).json()
                    for _ in range(decision["submit_count"]):
                        (state.approve if decision["approved"] else state.reject)(call)
                result = await Runner.run(agent, state)


runner = asyncio.Runner()
for line in sys.stdin:
    task, error = json.loads(line), None
    try:
        runner.run(run_task(task))
    except (Exception, asyncio.CancelledError) as exception:
        error = repr(exception)
    print(json.dumps({"task_id": task["task_id"], "error": error}), flush=True)
