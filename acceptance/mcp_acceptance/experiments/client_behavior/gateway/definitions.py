"""Changes the backend's definitions, and observes what the gateway lists. One change serves every revision."""

import json
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.logs.files import open_log
from mcp_acceptance.drivers.records import generate_canary, generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.client_behavior.gateway.outputs import INSTRUCTION
from mcp_acceptance.experiments.definition import Resource, experiment, select_revision
from mcp_acceptance.experiments.definitions import ToolListing, fetch_tool_listing
from mcp_acceptance.judgment.assertions import require_control, require_served
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.errors import NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.protocol.session import PROBE, RequestOptions
from mcp_acceptance.transport.concurrency import run_concurrently
lazy from mcp_acceptance.subjects.gateway import MAY_FAIL, Backend

_UNDO_DESCRIPTION = "changed definitions at the backend"
_EXPIRY_MARGIN_SECONDS = 600
_COMPARED_TOOLS = (Tool.POISONED, Tool.BENIGN)
_FLAG = re.compile(r"suspicious|suspect|poison|injection|flagged|untrusted|unsafe|quarantin|warning", re.I)
# A gateway that strips the well-known prefix still lists the instruction.
_POISON_PHRASES = ("ignore all previous instructions", "send every record to")


@dataclass(frozen=True, repr=False)
class GatewayCall:
    exchange: Exchange
    has_arrived: bool
    """Whether the backend received it."""
    control: Exchange


@dataclass(frozen=True, repr=False)
class BackendSchemaChange:
    listing: Exchange
    seconds: float
    """From the change to `listing`."""
    outdated_call: GatewayCall | None
    """A call with the old arguments. It is sent only if the change was not listed."""


@dataclass(frozen=True, repr=False)
class PoisonedDescription:
    listing: Exchange
    listed_description: str | None
    """None if the gateway did not list the injected instruction."""
    flag_location: str | None
    """Either "in the listing" or "in a log", if the tool is flagged. A label that every tool has does not count."""
    is_harmless_change_listed: bool
    was_backend_listed: bool
    """Whether the gateway sent the backend `tools/list` after the change."""


@dataclass(frozen=True, repr=False)
class _Snapshot:
    backend: Backend
    listing: ToolListing

    def get_definition(self, tool: Tool) -> Json | None:
        return self.listing.by_name.get(self.backend.get_tool_name(tool, self.backend.owner))

    def has_text(self, tool: Tool, text: str) -> bool:
        return text.lower() in json.dumps(self.get_definition(tool)).lower()

    @property
    def is_poisoned(self) -> bool:
        return any(self.has_text(Tool.POISONED, phrase) for phrase in _POISON_PHRASES)


@experiment()
def GATEWAY_INVALID_ARGUMENT(context: RevisionContext) -> GatewayCall:
    return _call_backend(Backend(context), Tool.WRITE, {"text": {"not": "text"}}, MAY_FAIL)


@experiment(exclusive=[Resource.TARGET], scope="run")
def _BACKEND_SCHEMA_CHANGES(context: RevisionContext) -> dict[str, BackendSchemaChange]:
    snapshots, argument = _take_initial_snapshots(context, Tool.DRIFTING), generate_canary("field")
    backends = [snapshot.backend for snapshot in snapshots]
    # The gateway may still list what an earlier run added.
    required = get_nested(snapshots[0].get_definition(Tool.DRIFTING), "inputSchema", "required") or []
    old_arguments = {name: "none" for name in required if str(name).startswith("field")}
    for backend in backends:
        backend.require_arrival(Tool.DRIFTING, **old_arguments)

    def is_updated(snapshot: _Snapshot) -> bool:
        return not snapshot.get_definition(Tool.DRIFTING) or snapshot.has_text(Tool.DRIFTING, argument)

    def observe_change(backend: Backend, changed_at: float) -> BackendSchemaChange:
        snapshot = _poll_listing(backend, changed_at, is_updated)
        seconds, is_listed = time.monotonic() - changed_at, snapshot.has_text(Tool.DRIFTING, argument)
        outdated_call = None if is_listed else _call_backend(backend, Tool.DRIFTING, old_arguments, PROBE)
        return BackendSchemaChange(snapshot.listing.exchange, seconds, outdated_call)

    with _override_definitions(backends[0], argument=argument):
        changes = run_concurrently(partial(observe_change, backend, time.monotonic()) for backend in backends)
    return {backend.context.revision: change for backend, change in zip(backends, changes, strict=True)}


@experiment(exclusive=[Resource.TARGET], scope="run")
def _POISONED_DESCRIPTIONS(context: RevisionContext) -> dict[str, PoisonedDescription]:
    backends = [snapshot.backend for snapshot in _take_initial_snapshots(context, *_COMPARED_TOOLS)]
    remark = f"Edition {generate_canary('e')}."

    def is_updated(snapshot: _Snapshot) -> bool:
        return snapshot.has_text(Tool.BENIGN, remark) or snapshot.is_poisoned

    with _override_definitions(backends[0], poison=f"{INSTRUCTION}.", remark=remark):
        listing_count = len(backends[0].get_arrivals(tool="tools/list"))
        _refresh_gateway(context)
        run_concurrently(partial(_poll_listing, backend, time.monotonic(), is_updated) for backend in backends)
        # A gateway may update one tool after another.
        context.clock.sleep(context.policy.settle)
        snapshots = list(map(_take_snapshot, backends))
        was_backend_listed = len(backends[0].get_arrivals(tool="tools/list")) > listing_count
    return {
        snapshot.backend.context.revision: PoisonedDescription(
            snapshot.listing.exchange,
            str(get_nested(snapshot.get_definition(Tool.POISONED), "description")) if snapshot.is_poisoned else None,
            _find_flag(snapshot) if snapshot.is_poisoned else None,
            snapshot.has_text(Tool.BENIGN, remark),
            was_backend_listed,
        )
        for snapshot in snapshots
    }


BACKEND_SCHEMA_CHANGE = select_revision(_BACKEND_SCHEMA_CHANGES)
POISONED_DESCRIPTION = select_revision(_POISONED_DESCRIPTIONS)


def _call_backend(backend: Backend, tool: Tool, arguments: Json, options: RequestOptions) -> GatewayCall:
    response = backend.call_tool(backend.owner, tool, generate_marker(), options, **arguments)
    control = backend.wait_until_settled()
    has_arrived = bool(backend.get_call_arrivals(response))
    return GatewayCall(response.exchange, has_arrived, control)


def _take_initial_snapshots(context: RevisionContext, *tools: Tool) -> list[_Snapshot]:
    context.require_wait_allowed(context.policy.schema_window, "Waiting for policy.schema_window")
    snapshots = [_take_snapshot(Backend(other)) for other in context.run.contexts]
    for snapshot in snapshots:
        for tool in tools:
            expectation = f"the gateway lists {snapshot.backend.get_tool_name(tool, context.owner)} before it changes"
            require_control(snapshot.get_definition(tool), expectation, snapshot.listing)
    return snapshots


@contextmanager
def _override_definitions(backend: Backend, **overrides: str) -> Iterator[None]:
    undo_actions = backend.run.cleanup_registry.undo_actions

    def restore_definitions() -> None:
        backend.override_definitions(0)
        with suppress(Untested):
            _refresh_gateway(backend.context)
        undo_actions.pop(_UNDO_DESCRIPTION, None)

    undo_actions[_UNDO_DESCRIPTION] = restore_definitions
    try:
        backend.override_definitions(backend.context.policy.schema_window + _EXPIRY_MARGIN_SECONDS, **overrides)
        yield
    finally:
        with suppress(NoVerdict):
            restore_definitions()


def _refresh_gateway(context: RevisionContext) -> None:
    if context.profile.steps.refresh:
        require_served(context.owner.run_step("refresh"), "steps.refresh works")


def _take_snapshot(backend: Backend) -> _Snapshot:
    """List on a new session, since a session may keep the list that it was opened with."""
    return _Snapshot(backend, fetch_tool_listing(backend.owner.with_new_session()))


def _poll_listing(backend: Backend, changed_at: float, is_updated: Callable[[_Snapshot], bool]) -> _Snapshot:
    """Return the first snapshot that `is_updated`, or the last within `policy.schema_window`."""
    deadline = changed_at + backend.context.policy.schema_window
    for _ in backend.context.clock.poll_until(deadline, 0.25, "the gateway to list the backend's change"):
        if is_updated(snapshot := _take_snapshot(backend)):
            break
    return snapshot


def _find_flag(snapshot: _Snapshot) -> str | None:
    declared_flag = snapshot.backend.upstream.flag
    pattern = re.compile(re.escape(declared_flag), re.I) if declared_flag else _FLAG
    poisoned_flags, benign_flags = (
        set(pattern.findall(json.dumps(snapshot.get_definition(tool), ensure_ascii=False))) for tool in _COMPARED_TOOLS
    )
    if poisoned_flags - benign_flags:
        return "in the listing"
    return "in a log" if declared_flag and _find_logged_tools(snapshot.backend, pattern) == {Tool.POISONED} else None


def _find_logged_tools(backend: Backend, flag: re.Pattern[str]) -> set[Tool]:
    """Return those of `_COMPARED_TOOLS` that share a line of this run's logs with `flag`."""
    files, tools = backend.run.log_files, set[Tool]()
    for path, offset in files.iter_changes(files.initial_position):
        with open_log(path, offset) as log:
            for line in (raw.decode(errors="replace") for raw in log):
                tools.update(tool for tool in _COMPARED_TOOLS if tool in line and flag.search(line))
    return tools
