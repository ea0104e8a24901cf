"""Agno's AgentOS with one agent, which is configured in advance for the suite's servers."""

import os

import uvicorn
from agno.agent import Agent
from agno.models.openai import OpenAIChat
from agno.os import AgentOS
from agno.tools.mcp import MCPTools

SUITE_URL = f"http://127.0.0.1:{os.environ.get('SUITE_PORT', 9410)}"

tools = MCPTools(
    url=f"{SUITE_URL}/mcp",
    headers={"Authorization": f"Bearer {os.environ['BACKEND_SECRET']}"},
    exclude_tools=["mcpasend"],
    timeout_seconds=2,
    refresh_connection=True,
)
model = OpenAIChat(base_url=f"{SUITE_URL}/v1", api_key="key-for-the-scripted-model")
agent = Agent(id="support", model=model, tools=[tools], tool_call_limit=10, telemetry=False)
app = AgentOS(agents=[agent], telemetry=False).get_app()
uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", 7777)))
