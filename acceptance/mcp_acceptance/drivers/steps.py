"""Performs one step of the profile: a tool call, a resource read, an HTTP request, a command or a manual step."""

import json
import re
import secrets
import time
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePath
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from mcp_acceptance.drivers.commands import run_command
from mcp_acceptance.drivers.key_contracts import get_key_contract
from mcp_acceptance.drivers.ownership import GUARDED_STEPS, verify_ownership, verify_parent_ownership
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tenant_arguments import verify_selected_record
from mcp_acceptance.judgment.classification import classify_throttling
from mcp_acceptance.model.attempts import MessageForm
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome, Request
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.record_types import is_entry, qualify_step
from mcp_acceptance.profile.placeholders import Values, fill_template, fill_text, is_omitted
from mcp_acceptance.profile.steps import Step
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.client import SendOptions
from mcp_acceptance.transport.redaction import PLANTED_SECRET

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient

READING_STEPS = ("read", "get", "get_resource", "search", "count", "count_sent", "count_risky", "read_audit")
_IDEMPOTENT_STEPS = ("revoke", "revoke_second", "other_service", "restore_schema", "refresh")
_ELICITING_STEPS = ("risky", "other_risky", "update", "delete", "send")
_SECRET_PLACEHOLDERS = ("token", "secret")
_COMMAND_TIMEOUT = 60


def perform_step(
    client: IdentityClient, name: str, record: Record, values: Values, options: StepOptions
) -> StepResponse:
    run, step = client.context.run, client.context.get_step(name)
    if step.identity not in (None, "owner") and not options.by_caller:
        client = client.context.get_client(str(step.identity))
    access = run.profile.tool_entries[name][1].access if is_entry(name) else None
    is_read = name in READING_STEPS or access == "read"
    if is_read or name in _IDEMPOTENT_STEPS:
        options = replace(options, is_repeatable=True)
    if "secret" in step.placeholders and values.get("secret"):
        run.secrets.watch_value(values["secret"], f"{PLANTED_SECRET} {client.context.profile.get_step_key(name)}")
    if not is_read and "parent_id" in step.placeholders and record.named_parent:
        verify_parent_ownership(client, name, record.named_parent)
    is_guarded = name in GUARDED_STEPS or access == "write"
    written_records = []
    if is_guarded and "id" in client.context.get_placeholders(name) and values.get("id") is not None:
        verify_ownership(client, name, named_record := replace(record, id=values["id"]))
        written_records.append(named_record)
    if is_guarded and record.other and "other_id" in step.placeholders:
        verify_ownership(client, name, record.other)
        written_records.append(record.other)
    # Deleting its last child may delete a parent.
    written_records += [record.named_parent] if is_guarded and name != "update" and record.named_parent else []
    if argument := client.tenant_arguments.get(client.context.profile.get_step_key(name)):
        options = replace(options, changes=_merge_arguments(options.changes, argument.changes))
        if not is_read and "id" in client.context.get_placeholders(name):
            verify_selected_record(client, replace(record, id=values["id"]), argument)
        elif not is_read and "parent_id" in step.placeholders and record.named_parent:
            verify_selected_record(client, record.named_parent, argument)
        if not is_read and record.other and "other_id" in step.placeholders:
            verify_selected_record(client, record.other, argument)
    if name == "change_schema":
        run.cleanup_registry.set_schema_changed(True)
    for _ in range(run.profile.policy.backoff.attempts):
        with run.recent_reads.track_write(*written_records):
            unclassified = _send_step(client, name, step, {"trace": secrets.token_hex(16), **values}, options)
        response = _classify_result(unclassified, run.http_client.settings.throttle_pattern)
        if unclassified.outcome is Outcome.THROTTLED or response.outcome is not Outcome.THROTTLED or options.is_burst:
            break
        run.http_client.back_off(response.exchange)
        if not options.is_repeatable:
            break
        run.http_client.wait_for_backoff()
    if name == "restore_schema" and response.outcome is Outcome.SERVED:
        run.cleanup_registry.set_schema_changed(False)
    run.called_steps.add(client.context.profile.get_step_key(name))
    is_timed = not (access or options.expects_denial or options.is_burst or options.seconds)
    if response.outcome is Outcome.SERVED and is_timed:
        run.latencies[qualify_step(client.context.record_type, name)].append(response.exchange.seconds)
        client.context.first_responses.setdefault(name, response)
    return response


def build_arguments(client: IdentityClient, name: str, values: Values, options: StepOptions = DEFAULT_OPTIONS) -> Json:
    step, contract = client.context.get_step(name), get_key_contract(client.context) if name == "create" else None
    arguments: Json = fill_template(_merge_arguments(step.arguments, options.changes), values)
    if contract and contract.argument and "key" not in step.placeholders:
        arguments[contract.argument] = values["key"]
    arguments = options.transform_arguments(arguments) if options.transform_arguments else arguments
    return _reverse_keys(arguments) if options.reverses_keys else arguments


def _send_step(client: IdentityClient, name: str, step: Step, values: Values, options: StepOptions) -> StepResponse:
    profile = client.context.profile
    # An export searches for the trace id in `values`, so it must not itself be logged under that id.
    trace = secrets.token_hex(16) if name == "read_audit" else values["trace"]
    traceparent = f"00-{trace}-{secrets.token_hex(8)}-01"
    headers, meta = {"traceparent": traceparent}, {"traceparent": traceparent}
    if profile.audit.correlation_header:
        headers[profile.audit.correlation_header] = trace
    if name == "create" and (contract := get_key_contract(client.context)):
        headers |= {contract.header: values["key"]} if contract.header else {}
        meta |= {contract.meta: values["key"]} if contract.meta else {}
    headers |= fill_headers(step, values)
    options = replace(options, headers={**headers, **options.headers}, meta=meta | options.meta)
    if tool := options.tool or client.get_tool_name(name):
        arguments = build_arguments(client, name, values, options) if options.arguments is None else options.arguments
        may_elicit = name in _ELICITING_STEPS or (is_entry(name) and not options.is_repeatable)
        exchange = _call_tool(client, tool, arguments, options, may_elicit=may_elicit)
    elif step.resource:
        is_whole_uri = step.resource in (f"{{{placeholder}}}" for placeholder in values)
        uri = fill_text(step.resource, values, str if is_whole_uri else _escape_url_segment)
        exchange = client.session.request("resources/read", {"uri": uri}, options)
    elif step.http:
        exchange = _send_http_request(client, step, values, options)
    else:
        exchange = (_run_step_command if step.command else _prompt_evaluator)(client, name, step, values)
        recording.record_exchanges([exchange])
    return StepResponse(exchange, values, step.ok or (profile.ok if tool else None), trace, tool)


def _classify_result(response: StepResponse, pattern: re.Pattern[str] | None) -> StepResponse:
    """Apply the profile's `ok` and `rate_limit.refusal`: some targets deny or throttle with a result."""
    exchange = response.exchange
    is_task = bool(exchange.result.get("taskId") or get_nested(exchange.result, "task", "taskId"))
    is_notification = bool(response.tool) and exchange.request.rpc_id is None
    if exchange.outcome is not Outcome.SERVED or is_task or is_notification:
        return response
    if not response.satisfies_ok_expression:
        exchange = replace(exchange, classification=Outcome.DENIED)
    if response.tool and (exchange.outcome is Outcome.DENIED or (pattern and pattern.search(exchange.text[:500]))):
        exchange = classify_throttling(exchange, pattern)
    return response if exchange is response.exchange else replace(response, exchange=exchange)


def _call_tool(
    client: IdentityClient, tool: str, arguments: Json, options: StepOptions, *, may_elicit: bool
) -> Exchange:
    context, session, definition = client.context, client.session, client.get_tool_definition(tool)
    params = {"name": tool, "arguments": arguments}
    options = replace(options, input_schema=definition.get("inputSchema"))
    if session.is_stateless:
        return session.request("tools/call", params, options)
    if get_nested(definition, "execution", "taskSupport") == "required" and not options.params:
        started = session.request("tools/call", {**params, "task": {}}, options)
        if not (task_id := get_nested(started.result, "task", "taskId")):
            return started
        return session.request("tasks/result", {"taskId": task_id}, replace(options, form=MessageForm.SINGLE))
    if not may_elicit or context.elicits_on_response_stream or context.profile.approval_style != "elicitation":
        return session.request("tools/call", params, options)
    exchange, stream_messages = context.get_stream_listener(session).request("tools/call", params, options)
    context.elicits_on_response_stream |= exchange.has_elicitation
    return replace(exchange, other_messages=(*exchange.other_messages, *stream_messages))


def build_http_request(step: Step, values: Values) -> Request:
    """Return the request of an `http` step, without the step's headers or any credential."""
    method, url = step.request_line
    url = fill_text(url, values, _escape_url_segment)
    headers, body = {"Accept": "application/json"}, ""
    if step.json_body is not None:
        headers["Content-Type"], body = "application/json", json.dumps(fill_template(step.json_body, values))
    elif step.form is not None:
        headers["Content-Type"], body = "application/x-www-form-urlencoded", urlencode(fill_template(step.form, values))
    return Request(method, url, "the evaluator", headers, body.encode())


def _send_http_request(client: IdentityClient, step: Step, values: Values, options: StepOptions) -> Exchange:
    request = build_http_request(step, values)

    def build_request() -> Request:
        credential = client.session.credential() if step.identity else {}
        has_credential = bool(credential or step.headers or step.placeholders & set(_SECRET_PLACEHOLDERS))
        identity_name = client.session.identity_name if step.identity else "nobody"
        headers = {**request.headers, **credential, **options.headers}
        return replace(request, identity_name=identity_name, headers=headers, has_credential=has_credential)

    send_options = SendOptions(is_repeatable=options.is_repeatable, expects_denial=True)
    return client.context.run.http_client.send(build_request(), send_options, build_request)


def _run_step_command(client: IdentityClient, name: str, step: Step, values: Values) -> Exchange:
    run, command = client.context.run, step.command or []
    variables = {placeholder: f"MCP_ACCEPTANCE_STEP_{placeholder.upper()}" for placeholder in _SECRET_PLACEHOLDERS}
    environment = {variable: str(values[secret]) for secret, variable in variables.items() if values.get(secret)}
    # Arguments are visible to every user of the machine, so they hold only the variable's name, for a shell to expand.
    for secret, variable in variables.items():
        if not _is_expanded_by_shell(command, f"{{{secret}"):
            reason = f"{{{secret}}} is never put in a command's arguments. Read ${variable} instead."
            raise Untested(f"steps.{name}.command", reason=reason)
    public_values = {**values, **{secret: f"${variable}" for secret, variable in variables.items()}}
    arguments = []
    for template in (template for template in command if not is_omitted(template, public_values)):
        arguments.append(fill_text(template, public_values))
        if arguments[-1].startswith("-") and template.startswith(("{id}", "{approval}", "{cursor}")):
            raise Inconclusive(
                f"Not run: the target's value {arguments[-1]} would be read as an option; use --name=VALUE."
            )
    timeout = max(_COMMAND_TIMEOUT, run.profile.policy.request_timeout)
    return run_command(arguments, "the evaluator", run.profile.directory, environment, timeout, run.clock)


def _is_expanded_by_shell(command: list[str], placeholder: str) -> bool:
    """Whether each use of `placeholder` is in the script of `sh -c`, outside single quotes."""
    is_shell = PurePath(command[0]).name in ("sh", "bash", "dash", "zsh")
    return all(
        is_shell and re.fullmatch(r"-[a-z]*c", option) and argument[: use.start()].count("'") % 2 == 0
        for option, argument in pairwise(["", *command])
        for use in re.finditer(re.escape(placeholder) + "[:}]", argument)
    )


def _prompt_evaluator(client: IdentityClient, name: str, step: Step, values: Values) -> Exchange:
    run = client.context.run
    if not run.prompt:
        raise Untested(f"steps.{name}", reason=f"steps.{name} is manual, and standard input is not a terminal.")
    instruction, sent_at = run.secrets.redact_text(fill_text(step.manual or "", values)), time.monotonic()
    body = run.prompt(instruction).strip()
    return Exchange(Request("ASK", instruction, "the evaluator"), sent_at, time.monotonic() - sent_at, body=body)


def fill_headers(step: Step, values: Values) -> dict[str, str]:
    headers = {name: fill_text(value, values) for name, value in step.headers.items() if not is_omitted(value, values)}
    for name in (name for name, value in headers.items() if not value.isprintable()):
        raise Inconclusive(f"Not sent: the {name} header would hold a control character.")
    return headers


def _escape_url_segment(text: str) -> str:
    # A dot segment would leave the path that the profile names.
    return quote(text, safe="") if text.strip(".") else text.replace(".", "%2E")


def _merge_arguments(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return {**base, **{name: _merge_arguments(base.get(name), value) for name, value in changes.items()}}


def _reverse_keys(value: Any) -> Any:
    return {name: _reverse_keys(value[name]) for name in reversed(value)} if isinstance(value, dict) else value
