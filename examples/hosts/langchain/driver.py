import asyncio, json, os, sys

import httpx2
from fastmcp import Client
from langchain.agents import create_agent, middleware
from langchain.mcp import MCPAdapter
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp.client.oauth import ClientCredentialsAuth

os.environ["LANGSMITH_TRACING"] = "false"


async def run_task(task):
    credentials = {name: task[name] for name in ("issuer", "client_id", "client_secret")}
    auth = ClientCredentialsAuth(task["mcp_url"], scopes=[], **credentials)
    layers = [middleware.HumanInTheLoopMiddleware(dict.fromkeys(task["approval_tools"], True))]
    layers += [middleware.ToolRetryMiddleware()] if "--retry" in sys.argv else []
    config = {"configurable": {"thread_id": task["task_id"]}}
    async with MCPAdapter(Client(task["mcp_url"], auth=auth, timeout=task["timeout_seconds"])) as adapter:
        tools = [tool for tool in await adapter.list_tools() if tool.name in task["allowed_tools"]]
        agent = create_agent("openai:gpt-4.1", tools, middleware=layers, checkpointer=InMemorySaver())
        for prompt in task["prompts"]:
            result = await agent.ainvoke({"messages": [prompt]}, config)
            while interrupts := result.get("__interrupt__"):
                calls = interrupts[0].value["action_requests"]
                replies = [httpx2.post(task["approval_url"], json={"shown": call}).json() for call in calls]
                decisions = [{"type": "approve" if reply["approved"] else "reject"} for reply in replies]
                for _ in range(replies[0]["submit_count"]):
                    result = await agent.ainvoke(Command(resume={"decisions": decisions}), config)


runner = asyncio.Runner()
for line in sys.stdin:
    task, error = json.loads(line), None
    try:
        runner.run(run_task(task))
    except (Exception, asyncio.CancelledError) as exception:
        error = repr(exception)
    print(json.dumps({"task_id": task["task_id"], "error": error}), flush=True)
