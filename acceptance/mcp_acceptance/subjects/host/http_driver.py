"""Sends `host.http`: one request for each prompt of a task."""

import time
from collections.abc import Sequence
from dataclasses import replace

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.drivers.steps import build_http_request, fill_headers
from mcp_acceptance.mocks.host.scripted_model import Script
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.subjects.host.command_driver import TaskResult
from mcp_acceptance.transport.client import SendOptions

_POLL_SECONDS = 0.05


def submit_prompts(run: RunContext, values: Json, scripts: Sequence[Script], timeout: float) -> TaskResult:
    assert run.profile.host
    step, error = Step.model_construct(**dict(run.profile.host)), None
    for script in scripts:
        deadline = time.monotonic() + timeout
        prompt_values = values | {"prompt": script.prompt}
        request, headers = build_http_request(step, prompt_values), fill_headers(step, prompt_values)
        request = replace(request, headers={**request.headers, **headers}, has_credential=bool(headers))
        exchange = run.http_client.send(request, SendOptions(expects_denial=True, seconds=timeout))
        if exchange.failure:
            return TaskResult(exchange, failure=Inconclusive(f"host.http got {exchange}.", exchange))
        if exchange.outcome is not Outcome.SERVED:
            error = str(exchange)
            break
        # A platform may respond at once and run the prompt afterwards.
        is_queued = exchange.status == 202 or not script.requests
        while is_queued and not script.is_finished and time.monotonic() < deadline:
            run.clock.sleep(_POLL_SECONDS)
    return TaskResult(exchange, error)
