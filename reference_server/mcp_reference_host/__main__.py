"""The driver: `python -m mcp_reference_host [--defect=NAME] [--variant=NAME]`."""

import asyncio
import json
import sys
from typing import Any

from mcp_reference_host.agent import Agent
from mcp_reference_host.builds import select_builds


async def run_task(agent_class: type[Agent], task: dict[str, Any]) -> None:
    error = None
    try:
        await agent_class(task).run_task()
    except Exception as exception:
        error = repr(exception)
    print(json.dumps({"task_id": task["task_id"], "error": error}), flush=True)


async def run_tasks(agent_class: type[Agent]) -> None:
    async with asyncio.TaskGroup() as group:
        while line := await asyncio.to_thread(sys.stdin.readline):
            running = group.create_task(run_task(agent_class, json.loads(line)))
            if not agent_class.is_concurrent:
                await running


asyncio.run(run_tasks(type("Build", (*(build.agent_class for build in select_builds(sys.argv[1:])), Agent), {})))
