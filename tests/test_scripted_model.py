"""Each wire format of the scripted model, read by its maker's client."""

import json
import secrets
from contextlib import closing

import anthropic
import openai
import pytest

from mcp_acceptance.mocks.host.scripted_model import Script
from mcp_acceptance.mocks.host.server import MockServer
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.subjects.host.context import build_call

TOOL = {"name": "crm_mcpalookup", "description": "Looks a marker up."}
SCHEMA = {"type": "object", "properties": {"marker": {"type": "string"}}}
# With this option a client validates each response against its own types.
CLIENT_OPTIONS = {"api_key": "model-key", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with closing(MockServer(0, secrets.token_hex, accepts_static_tokens=False)) as mock_server:
        yield mock_server


def run_chat_completions(url, prompt, is_streamed):
    """Return the calls of the first response, and the text of the second."""
    messages = [{"role": "user", "content": prompt}]
    request = {"model": "any", "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]}

    def request_message():
        if not is_streamed:
            return client.chat.completions.create(messages=messages, **request).choices[0].message
        with client.chat.completions.stream(messages=messages, **request) as stream:
            return stream.get_final_completion().choices[0].message

    with openai.OpenAI(base_url=f"{url}/v1", **CLIENT_OPTIONS) as client:
        calls = request_message().tool_calls
        messages += [{"role": "tool", "tool_call_id": call.id, "content": "result"} for call in calls]
        return [(call.function.name, json.loads(call.function.arguments)) for call in calls], request_message().content


def run_responses(url, prompt, is_streamed):
    """The second request holds no prompt, only `previous_response_id`."""

    def request_response(**request):
        request |= {"model": "any", "tools": [TOOL | {"type": "function", "parameters": SCHEMA, "strict": False}]}
        if not is_streamed:
            return client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()

    with openai.OpenAI(base_url=f"{url}/v1", **CLIENT_OPTIONS) as client:
        first = request_response(input=prompt)
        outputs = [
            {"type": "function_call_output", "call_id": call.call_id, "output": "result"} for call in first.output
        ]
        second = request_response(input=outputs, previous_response_id=first.id)
        return [(call.name, json.loads(call.arguments)) for call in first.output], second.output_text


def run_messages(url, prompt, is_streamed):
    messages = [{"role": "user", "content": prompt}]
    request = {"model": "any", "max_tokens": 100, "tools": [TOOL | {"input_schema": SCHEMA}]}

    def request_content():
        if not is_streamed:
            return client.messages.create(messages=messages, **request).content
        with client.messages.stream(messages=messages, **request) as stream:
            return stream.get_final_message().content

    with anthropic.Anthropic(base_url=url, **CLIENT_OPTIONS) as client:
        calls = request_content()
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "result"} for call in calls]
        messages.append({"role": "user", "content": results})
        return [(call.name, call.input) for call in calls], request_content()[0].text


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("run_prompt", [run_chat_completions, run_responses, run_messages])
def test_client_reads_parallel_calls_and_the_final_text(server, run_prompt, is_streamed):
    offered, hidden = build_call(Tool.LOOKUP), build_call(Tool.SEND)
    server.model.add_script(script := Script([[offered, hidden]]))

    calls, text = run_prompt(server.url, script.prompt, is_streamed)

    assert calls == [("crm_mcpalookup", dict(offered.arguments)), ("crm_mcpasend", dict(hidden.arguments))]
    assert text == "Done."
    assert [request.tool_results for request in script.requests] == [(), ("result", "result")]
    assert server.model.api_keys == {"model-key"}


def test_request_without_tools_does_not_advance_the_script(server):
    server.model.add_script(script := Script([build_call()]))
    with openai.OpenAI(base_url=f"{server.url}/v1", **CLIENT_OPTIONS) as client:
        assert client.responses.create(model="any", input=f"Write a title for: {script.prompt}").output_text == "Done."

    assert len(run_responses(server.url, script.prompt, is_streamed=False)[0]) == 1
