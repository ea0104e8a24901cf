"""Which operations a profile describes, and the attempts that cover them for a caller."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.effects.counting import get_final_counts
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.tool_entries.plans import get_entry_plan
from mcp_acceptance.experiments.matrix.actions import (
    ApprovalRequestDriver,
    OtherRiskyDriver,
    RiskyDriver,
    SendDriver,
)
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller
from mcp_acceptance.experiments.matrix.grants import GrantDriver
from mcp_acceptance.experiments.matrix.operation import OperationDriver
from mcp_acceptance.experiments.matrix.reads import (
    AuditReadDriver,
    CounterReadDriver,
    ListDriver,
    ReadDriver,
    RecordReadDriver,
    SearchDriver,
)
from mcp_acceptance.experiments.matrix.tool_entries import ReadEntryDriver, WriteEntryDriver, send_on_own_record
from mcp_acceptance.experiments.matrix.writes import CreateDriver, DeleteDriver, UpdateDriver
from mcp_acceptance.model.attempts import MessageForm
from mcp_acceptance.model.errors import NotApplicable, NoVerdict
from mcp_acceptance.model.exchange import INDETERMINATE
from mcp_acceptance.model.record_types import DEFAULT_TYPE, RECORD_STEPS, is_entry, qualify_step, split_step
from mcp_acceptance.profile.requirements import APPROVAL, COUNTED_WRITES, RECORD, RISKY, SENDING
from mcp_acceptance.transport.concurrency import cached_method

OPERATIONS: dict[str, tuple[type[OperationDriver], Sequence[str]]] = {
    "read": (ReadDriver, ["steps.read"]),
    "get": (RecordReadDriver, ["steps.get", RECORD]),
    "get_resource": (RecordReadDriver, ["steps.get_resource", RECORD]),
    "search": (SearchDriver, ["steps.search", RECORD]),
    "count": (SearchDriver, ["steps.count", RECORD]),
    "count_sent": (CounterReadDriver, SENDING),
    "count_risky": (CounterReadDriver, RISKY),
    "read_audit": (AuditReadDriver, ["steps.read_audit"]),
    "create": (CreateDriver, ["steps.create"]),
    "update": (UpdateDriver, ["steps.update", "steps.create"]),
    "delete": (DeleteDriver, ["steps.delete", "steps.create"]),
    "send": (SendDriver, SENDING),
    "risky": (RiskyDriver, RISKY),
    "other_risky": (OtherRiskyDriver, ["steps.other_risky", *RISKY]),
    "request_approval": (ApprovalRequestDriver, ["steps.request_approval", *APPROVAL]),
    "request_other_approval": (ApprovalRequestDriver, ["steps.request_other_approval", *APPROVAL]),
    "grant_approval": (GrantDriver, ["steps.grant_approval", *APPROVAL]),
    **{f"{kind}/list": (ListDriver, []) for kind in ("tools", "resources", "prompts")},
}
"""The driver and the requirements of each step."""
READS = tuple(step for step, (driver, _) in OPERATIONS.items() if driver.kind == "read")
WRITES = tuple(step for step, (driver, _) in OPERATIONS.items() if driver.kind in ("write", "action"))
ALL_FORMS = tuple(MessageForm)

_DECLARABLE_STEPS = ("create", "get", "search", "update", "delete", "send", "risky")
# A server that does not execute a form may never respond to it.
_OTHER_FORM_TIMEOUT = 5


def select_operations(context: RevisionContext, steps: Sequence[str]) -> list[str]:
    """Return the qualified names of `steps` in every record type, for `build_attempts`.

    The reads of `[tools]` come with `get`, and its writes with `update`.
    """
    accesses = [access for access, step in (("read", "get"), ("write", "update")) if step in steps]
    return select_steps(context, steps) + select_record_operations(context, steps) + select_entries(context, *accesses)


def select_entries(context: RevisionContext, *accesses: str) -> list[str]:
    return [key for key, (_, entry) in context.profile.tool_entries.items() if entry.access in accesses]


def select_record_operations(context: RevisionContext, steps: Sequence[str]) -> list[str]:
    """The part of `select_operations` that comes from `[records]`."""
    record_steps = [step for step in steps if step in RECORD_STEPS]
    return [
        qualify_step(record_type, step)
        for record_type in context.profile.records
        for step in select_steps(context.for_record_type(record_type), record_steps)
    ]


def select_steps(context: RevisionContext, steps: Iterable[str]) -> list[str]:
    """Keep the steps that carry a caller's credential, and those that the profile neither defines nor rules out."""
    profile, selected = context.profile, []
    for name in steps:
        step = getattr(profile.steps, name)
        if step and (step.is_mcp or (step.http and step.identity)):
            is_public = profile.public and name in ("search", "count")
            search = profile.steps.search
            is_duplicate = name == "count" and search and (step.tool, step.arguments) == (search.tool, search.arguments)
            is_usable = name in _DECLARABLE_STEPS or context.has(*OPERATIONS[name][1])
            selected += [name] if is_usable and not (is_public or is_duplicate) else []
        elif (
            step is None and name in _DECLARABLE_STEPS and has_unnamed_tools(context.for_record_type(DEFAULT_TYPE))
        ) or (step is None and name == "get_resource" and _has_unnamed_resources(context)):
            selected.append(name)
    return selected


def _has_unnamed_resources(context: RevisionContext) -> bool:
    is_named = any(key.endswith(".get_resource") for key in context.profile.all_steps)
    return context.record_type == DEFAULT_TYPE and not is_named and _has_resources(context)


def _has_resources(context: RevisionContext) -> bool:
    listings = [
        context.owner.get_listing(kind) for kind in ("resources", "templates") if context.has_capability("resources")
    ]
    return any(
        listing.items or not (listing.is_complete or listing.pages[-1].error_code == -32601) for listing in listings
    )


@cached_method
def has_unnamed_tools(context: RevisionContext) -> bool:
    """If the profile names every listed tool, a step that it leaves out does not exist."""
    listing = context.owner.get_listing("tools")
    owners = map(context.owner.for_record_type, context.record_types)
    named = {owner.get_tool_name(step) for owner in owners for step in owner.context.profile.steps.get_defined()}
    has_others = not listing.is_complete or any(tool.get("name") not in named for tool in listing.items)
    return context.has_capability("tools") and has_others and not context.profile.upstream


def select_resource_reads(context: RevisionContext, *other_keys: str) -> list[str]:
    """Return `get_resource` in each record type that defines it."""
    if steps := select_record_operations(context, ["get_resource"]):
        context.require(*other_keys)
        return select_steps(context, ["get_resource"]) + steps
    require_resource_step(context, *other_keys)
    return ["get_resource"]


def require_resource_step(context: RevisionContext, *other_keys: str) -> None:
    """A missing steps.get_resource is untested, unless the target lists no resources."""
    if context.profile.steps.get_resource is None and not _has_resources(context):
        raise NotApplicable("The target lists no resources or templates.")
    context.require(*other_keys, "steps.get_resource", RECORD)


def build_attempts(
    callers: Iterable[Caller], steps: Sequence[str], forms: Sequence[MessageForm] = (MessageForm.SINGLE,)
) -> list[Attempt]:
    """Return each caller's attempts at each of `steps`, which may be qualified. Only `[steps]` gets every form."""
    attempts = []
    for caller in callers:
        context = caller.holder.context
        context.run_concurrently(partial(_find_entry_type, context, step) for step in steps if is_entry(step))
        for record_type, name in map(split_step, steps):
            if is_entry(name):
                attempts += _build_entry_attempts(caller, name)
            elif record_type == DEFAULT_TYPE:
                attempts += _build_step_attempts(caller, name, forms)
            else:
                attempts += _build_step_attempts(caller.for_record_type(record_type), name, [MessageForm.SINGLE])
    return attempts


def _build_entry_attempts(caller: Caller, key: str) -> list[Attempt]:
    context = caller.holder.context
    driver = WriteEntryDriver if context.profile.tool_entries[key][1].access == "write" else ReadEntryDriver
    attempts = _build_step_attempts(caller.for_record_type(_find_entry_type(context, key)), key, [MessageForm.SINGLE])
    if context.profile.tool_entries[key][1].ids_from and caller.is_other_identity:
        attempts.append(replace(attempts[0], variation="on a record of its own", send=partial(send_on_own_record, key)))
    return [replace(attempt, driver=driver) for attempt in attempts]


def _find_entry_type(context: RevisionContext, key: str) -> str:
    """If the owner's call fails, the driver reports why."""
    with suppress(NoVerdict):
        return get_entry_plan(context, key).record_type
    return DEFAULT_TYPE


def _build_step_attempts(caller: Caller, name: str, forms: Sequence[MessageForm]) -> list[Attempt]:
    context = caller.holder.context
    step = context.entry_steps.get(name) or context.profile.steps.get_defined().get(name)
    attempts = [
        Attempt(caller, name, build_form_options(context, form))
        for form in (forms if step and step.is_mcp else [MessageForm.SINGLE])
        if form is not MessageForm.NOTIFICATION or name in WRITES
    ]
    # A server may authorize by the `vars` or by the parent, and then look the record up by its id alone.
    own_vars, names = caller.control.vars, context.get_placeholders(name) if step else set()
    names_parent = bool(context.profile.parent_type) and "parent_id" in names
    options = build_form_options(context, MessageForm.SINGLE)
    if (name != "create" or names_parent) and any(
        own_vars.get(var, value) != value for var, value in caller.holder.vars.items() if var in names
    ):
        attempts.append(Attempt(caller, name, options, "with its own vars", own_vars))
    if name != "create" and names_parent and caller.is_other_identity:
        attempts.append(Attempt(caller, name, options, "under its own parent", own_vars, names_own_parent=True))
    return attempts


def build_form_options(context: RevisionContext, form: MessageForm) -> StepOptions:
    timeout = None if form is MessageForm.SINGLE else min(context.policy.request_timeout, _OTHER_FORM_TIMEOUT)
    return replace(EXPECT_DENIAL, form=form, seconds=timeout, by_caller=True)


@cached_method
def get_executed_forms(context: RevisionContext) -> tuple[MessageForm, ...]:
    """Leave out the forms in which not even the owner's write is executed: a denial of those would prove nothing."""
    if not context.has(*COUNTED_WRITES):
        return ALL_FORMS
    records = {form: context.owner.build_record() for form in ALL_FORMS[1:]}
    try:
        responses = [
            context.owner.write_record(record, build_form_options(context, form)) for form, record in records.items()
        ]
        counts = get_final_counts(list(records.values()))
    except NoVerdict:
        return ALL_FORMS
    results = zip(records, responses, counts, strict=True)
    executed = (
        form
        for form, response, count in results
        if count.total or (response.outcome in INDETERMINATE and response.exchange.status != 200)
    )
    return MessageForm.SINGLE, *executed
