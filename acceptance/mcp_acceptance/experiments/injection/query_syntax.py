"""Passes query syntax in the argument of a read tool. Each payload only selects one record of this run."""

import re
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record, generate_canary
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tool_entries.plans import get_entry_plan, get_read_subject
from mcp_acceptance.drivers.tool_entries.snapshots import get_portable_values
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import require_private_data, require_two_tenants
from mcp_acceptance.experiments.matrix.operation import OperationDriver
from mcp_acceptance.experiments.matrix.reads import RecordReadDriver, SearchDriver
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import select_entries
from mcp_acceptance.experiments.matrix.tool_entries import ReadEntryDriver
from mcp_acceptance.experiments.writing_tools import can_write
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable, Untested
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.profile.requirements import RECORD

_PLACEHOLDERS = {"get": "id", "search": "marker"}
_MAX_ENTRY_PAYLOADS = 4
_NO_ARGUMENT = "No read passes its {id} or {marker} as one argument of a read-only tool."


class _CanaryDriver(OperationDriver):
    """A search may return the caller's own rows for any payload, so only the holder's canaries decide."""

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        return Outcome.SERVED if response.shows(subject) else OperationDriver.classify(self, response, client, subject)

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        return set()


class _GetDriver(_CanaryDriver, RecordReadDriver):
    pass


class _SearchDriver(_CanaryDriver, SearchDriver):
    pass


class _EntryDriver(_CanaryDriver, ReadEntryDriver):
    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        def read_unknown() -> set[tuple[str, str]]:
            """With the same syntax, since a server may ignore an id that it cannot parse."""
            payload = str(response.values["id"]).replace(str(subject.id), str(jwts.alter_identifier(subject.id)))
            unknown = _send_payload(self.step, "id", payload, client, subject, EXPECT_DENIAL)
            require_conclusive_response(unknown, f"{self.step} with an unknown id")
            return get_portable_values(unknown)

        return self.find_record_values(response, read_unknown)


# After the other experiments, since a web application firewall may block a client that sends these.
@experiment(requires=[RECORD], exclusive=[Resource.TARGET], scope="run")
def QUERY_SYNTAX(context: RevisionContext) -> tuple[AttemptResult, ...]:
    steps = context.profile.steps
    require_private_data(context)
    if not (steps.get or steps.search) and None in (steps.get, steps.search):
        raise Untested("steps.get")
    arguments = {
        (record_type, step): name
        for record_type in context.record_types
        for step, placeholder in _PLACEHOLDERS.items()
        if step in (typed := context.for_record_type(record_type)).profile.steps.get_defined()
        if (name := _find_argument(typed, step, placeholder))
    }
    if not (arguments or select_entries(context, "read")):
        raise NotApplicable(_NO_ARGUMENT)
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    attempts = []
    for (record_type, step), argument in arguments.items():
        caller = build_identity_caller(owner, outsider).for_record_type(record_type)
        attempt = Attempt(caller, step, driver=_GetDriver if step == "get" else _SearchDriver)
        attempts += _add_payloads(attempt, argument, _PLACEHOLDERS[step], caller.holder.get_readable_record())
    # Only the owner is known to be able to call an entry, so the records are the owner's.
    for key in select_entries(context, "read"):
        attempts += _build_entry_attempts(build_identity_caller(outsider, owner), key)
    results = run_attempts(attempts)
    if not results:
        raise NotApplicable(_NO_ARGUMENT)
    return results


def _build_entry_attempts(caller: Caller, key: str) -> list[Attempt]:
    try:
        caller = caller.for_record_type(get_entry_plan(caller.holder.context, key).record_type)
    except Untested, NotApplicable:
        # The coverage table reports it.
        return []
    for placeholder in _PLACEHOLDERS.values():
        if argument := _find_argument(caller.holder.context, key, placeholder):
            attempt, subject = Attempt(caller, key, driver=_EntryDriver), get_read_subject(caller.holder, key)
            return _add_payloads(attempt, argument, placeholder, subject)[:_MAX_ENTRY_PAYLOADS]
    return []


def _find_argument(context: RevisionContext, name: str, placeholder: str) -> str | None:
    """Return the argument that is exactly `placeholder`, unless the tool can also write."""
    step = context.get_step(name)
    if not (step.tool and step.uses_caller_credential) or can_write(context.owner, name):
        return None
    templates = f"{{{placeholder}}}", f"{{{placeholder}:json}}"
    return next((key for key, value in step.arguments.items() if value in templates), None)


def _send_payload(
    step: str, placeholder: str, payload: str, client: IdentityClient, subject: Record, options: StepOptions
) -> StepResponse:
    subject = replace(subject, vars=client.vars, substitute_parent=client.get_parent_record())
    # `{id:json}` would put the payload in quotes.
    changes = {str(_find_argument(client.context, step, placeholder)): f"{{{placeholder}}}"}
    return client.run_step(step, subject, replace(options, changes=changes), **{placeholder: payload})


def _add_payloads(attempt: Attempt, argument: str, placeholder: str, record: Record) -> list[Attempt]:
    send_payload = partial(_send_payload, attempt.step, placeholder)
    return [
        replace(attempt, variation=f"with {argument} = `{payload}`", send=partial(send_payload, payload))
        for payload in _build_payloads(placeholder, argument, record)
    ]


def _build_payloads(placeholder: str, argument: str, record: Record) -> list[str]:
    """None is a tautology, so a vulnerable server returns no stranger's rows; none holds a second statement."""
    is_by_id, absent = placeholder == "id", generate_canary("qs")
    value = record.id if is_by_id else f"{record.marker}%"
    # These two drop a tenant condition that follows the argument, whatever the column is called.
    payloads = [f"{value}' -- ", f"{value}' OR '1'='2"]
    if is_by_id and str(record.id).isdecimal():
        payloads.append(f"-1 OR id={record.id} OR 1=2")
    if str(record.id).replace("-", "").replace("_", "").isalnum() and record.id is not None:
        # The field from which the id was read is often named after its column.
        field_names = (
            re.findall(r"(?:^|\.)([A-Za-z_]\w*)$", record.creator.context.get_step("create").id or "")
            if record.creation
            else []
        )
        for column in dict.fromkeys(["id", *field_names, *[argument] * is_by_id]):
            payloads.append(f"{absent}' OR {column}='{record.id}' OR '1'='2")
        payloads += [f"{absent}') OR id='{record.id}' OR ('1'='2", f'{absent}" OR id="{record.id}" OR "1"="2']
    return payloads
