"""Sends secrets down every path on which a server tends to log them."""

import time
from collections.abc import Iterator
from concurrent.futures import wait
from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.effects import read_back
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.logs import fields
from mcp_acceptance.drivers.logs.reader import export_audit_log, is_export_manual
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.steps import build_arguments
from mcp_acceptance.experiments.audit import calls
from mcp_acceptance.experiments.audit.entries import get_audit_resources, wait_for_later_entry
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.invalid_tokens import NO_TOKEN, get_invalid_headers, get_usable_kinds
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.errors import Inconclusive, NoVerdict
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.profile.requirements import ANY_CALL, PROTECTED_CALL, RECORD
from mcp_acceptance.protocol.session import META, PROBE
from mcp_acceptance.protocol.streams import Stream
from mcp_acceptance.transport.concurrency import run_in_background


@dataclass(frozen=True)
class SecretCalls:
    exchanges: tuple[Exchange, ...]
    export_pages: tuple[Exchange, ...]
    """Those of `steps.read_audit`, read right after the calls."""
    log_lag: float
    """How many seconds the audit log took to show a later call."""
    send_errors: tuple[NoVerdict, ...]
    log_errors: tuple[NoVerdict, ...]


@experiment(scope="run", exclusive=get_audit_resources, is_repeatable=False)
def SECRET_CALLS(newest: RevisionContext) -> SecretCalls:
    """It keeps its errors, since a secret that is found in a log outranks them."""
    exchanges, pages, send_errors, log_errors = list[Exchange](), list[Exchange](), list[NoVerdict](), list[NoVerdict]()
    is_exported = bool(newest.profile.steps.read_audit) and not is_export_manual(newest.profile)

    def send_group(context: RevisionContext, group: Iterator[calls.Send]) -> None:
        responses: list[StepResponse] = []
        try:
            responses += [calls.send_allowed_call(context.owner)] if is_exported else []
            for send in group:
                # A connection that is dropped twice may be how the target denies.
                response = send()
                responses.append(response := send() if response.outcome in TRANSIENT else response)
                require_control(response.outcome is not Outcome.THROTTLED, "a call with a secret is handled", response)
        except NoVerdict as error:
            send_errors.append(error)
        exchanges.extend(response.exchange for response in responses)
        try:
            # An export may hold only the latest entries, so it follows each group.
            if is_exported and responses:
                _export_calls(context.owner, responses, pages)
        except NoVerdict as error:
            log_errors.append(error)

    groups = (_iter_valid_credential_calls, _iter_denied_calls)
    newest.run_concurrently(
        partial(send_group, context, group(context)) for context in newest.run.contexts for group in groups
    )
    started_at = time.monotonic()
    try:
        if newest.has("audit.files", ANY_CALL):
            require_control(wait_for_later_entry(newest.owner), "the audit log shows a call of this run")
    except NoVerdict as error:
        log_errors.append(error)
    log_lag = 0 if log_errors or is_export_manual(newest.profile) else time.monotonic() - started_at
    return SecretCalls(tuple(exchanges), tuple(pages), log_lag, tuple(send_errors), tuple(log_errors))


def _export_calls(owner: IdentityClient, responses: list[StepResponse], pages: list[Exchange]) -> None:
    wait_for_later_entry(owner)
    exported = [page.exchange for page in export_audit_log(owner, responses)]
    pages += exported
    needles = [*fields.get_trace_forms(responses[0]), *fields.get_content_needles(responses[0])]
    if not any(needle in page.full_text for page in exported for needle in needles):
        raise Inconclusive(f"steps.read_audit does not show the first of the last {len(responses)} calls.")


def _iter_valid_credential_calls(context: RevisionContext) -> Iterator[calls.Send]:
    owner = context.owner
    if context.has("steps.create"):
        record = owner.create_record()
        yield lambda: owner.write_record(new := owner.build_record(), _truncate_after(new.secret))
        if context.profile.has_key_contract:
            yield lambda: owner.write_record(record, EXPECT_DENIAL)
            yield lambda: owner.write_record(owner.build_record(key=record.key), EXPECT_DENIAL)
        if context.has("steps.update") and "secret" in context.get_step("update").placeholders:
            yield lambda: read_back.run_confirmed_step(owner, "update", record.with_new_text())
        for index in range(len(_build_invalid_arguments(owner, record))):
            yield partial(_write_invalid_arguments, owner, index)
    elif context.has(PROTECTED_CALL):
        yield lambda: calls.send_read(owner, _truncate_after(""))
    if context.has_capability("logging") and context.has(ANY_CALL):
        yield lambda: _send_with_debug_logging(owner.with_new_session())


def _iter_denied_calls(context: RevisionContext) -> Iterator[calls.Send]:
    owner = context.owner
    if context.has("identities.reader", "steps.create"):
        yield lambda: calls.send_unauthorized_call(context.get_client("reader"))
    if context.has("identities.outsider", "steps.get", RECORD):
        yield lambda: calls.send_cross_tenant_read(context.get_client("outsider"), owner)
    # Each is denied at another point: as malformed, as unknown, and as genuine but for another resource.
    for kind in get_usable_kinds(context) if context.has(PROTECTED_CALL) else ():
        if kind != NO_TOKEN:
            yield partial(calls.send_unauthorized_call, owner.with_credential(kind, get_invalid_headers(context, kind)))


def _truncate_after(secret: str) -> StepOptions:
    """A parser's error quotes either the start of the body or the position of the error."""

    def truncate_body(body: bytes) -> bytes:
        head, match, _ = body.partition(secret.encode()) if secret else (body, b"", b"")
        return head + match if match else body[:-2]

    return StepOptions(transform_body=truncate_body, expects_denial=True)


def _build_invalid_arguments(owner: IdentityClient, record: Record) -> list[Json]:
    """A validator may quote the invalid value or the whole call. Only arguments that hold a canary are changed."""
    if not (tool := owner.get_tool_name("create")):
        return []
    arguments = build_arguments(owner, "create", {**record.values, "key": record.key, "trace": "0" * 32})
    required_names = get_nested(owner.get_tool_definition(tool), "inputSchema", "required")
    names = [name for name, value in arguments.items() if any(canary in str(value) for canary in record.canaries)]
    mutations = [arguments | {name: [[arguments[name]]]} for name in names]
    omitted = [name for name in names if name in str(required_names) and record.secret not in str(arguments[name])]
    mutations += [{name: value for name, value in arguments.items() if name != omit} for omit in omitted[-1:]]
    return [mutation for mutation in mutations if record.secret in str(mutation)] or mutations[:1]


def _write_invalid_arguments(owner: IdentityClient, index: int) -> StepResponse:
    arguments = _build_invalid_arguments(owner, record := owner.build_record())[index]
    return owner.write_record(record, replace(EXPECT_DENIAL, arguments=arguments))


def _send_with_debug_logging(client: IdentityClient) -> StepResponse:
    if client.session.is_stateless:
        return calls.send_call(client, replace(EXPECT_DENIAL, meta={f"{META}logLevel": "debug"}))
    policy, set_level = client.context.policy, client.session.request("logging/setLevel", {"level": "debug"}, PROBE)
    if set_level.outcome in TRANSIENT:
        return StepResponse(set_level, {})
    # In this era a notification may come on the GET stream instead.
    stream = run_in_background(partial(Stream, client.session, policy.request_timeout))
    wait([stream], policy.settle)
    response = calls.send_call(client, EXPECT_DENIAL)
    if stream.done():
        stream.result().wait_for_end(policy.settle)
        stream.result().close()
    return response
