"""Changes a schema, observes how clients learn of it, and restores it. One change serves every revision."""

import time
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.effects.counting import CountResult, get_final_count, is_record_complete
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import Resource, experiment, select_revision
from mcp_acceptance.experiments.definitions import ToolListing, fetch_tool_listing
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.judgment.drift import find_changed_tools
from mcp_acceptance.model.errors import Inconclusive, NoVerdict
from mcp_acceptance.model.exchange import INDETERMINATE, TRANSIENT, Exchange, Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES, RECORD
from mcp_acceptance.protocol.streams import HEADERS_SECONDS, Stream
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import run_concurrently, run_in_background

_NOTIFICATION = "notifications/tools/list_changed"
_STREAM_MARGIN_SECONDS = 120


@dataclass(frozen=True, repr=False)
class OutdatedCall:
    """A step run with the profile's arguments while the schema was changed."""

    step: str
    exchange: Exchange
    count: CountResult | None = None
    """For `create`: the records that it left."""
    has_no_id: bool = False
    is_text_dropped: bool = False
    is_filter_dropped: bool = False
    """For `search`: it found rows for a marker that was never written, and finds none with the restored schema."""
    unverified_reason: NoVerdict | None = None


@dataclass(frozen=True, repr=False)
class SchemaChange:
    listing: Exchange
    is_listed: bool
    declares_list_changed: bool
    is_announced: bool
    stream_failure: Exchange | None
    """The last request for a notification stream, if none opened."""
    outdated_calls: tuple[OutdatedCall, ...]
    controls: tuple[Exchange, ...]


@experiment(requires=["steps.change_schema", "steps.restore_schema"], exclusive=[Resource.TARGET], scope="run")
def _SCHEMA_CHANGES(context: RevisionContext) -> dict[str, SchemaChange]:
    owner, window = context.owner, context.policy.schema_window
    context.require_wait_allowed(window, "Waiting for policy.schema_window")
    watchers = run_concurrently(partial(_Watcher, other) for other in context.run.contexts)
    for watcher in watchers:
        watcher.open_stream()
    wait([stream for watcher in watchers for stream in watcher.streams], HEADERS_SECONDS)
    try:
        require_served(owner.run_step("change_schema"), "steps.change_schema works")
        run_concurrently(partial(watcher.observe_change, time.monotonic() + window) for watcher in watchers)
    finally:
        for stream in (stream for watcher in watchers for stream in watcher.opened_streams):
            stream.close()
        with context.clock.ignore_interrupts():
            require_served(owner.run_step("restore_schema"), "steps.restore_schema works")
        # What follows uses the old arguments, and the restored schema may take as long to be listed as the change did.
        for _ in context.clock.poll_until(time.monotonic() + window, reason="the restored schema to be listed"):
            if not watchers[0].is_listed or watchers[0].has_changed_again():
                break
    return {watcher.context.revision: watcher.build_observation() for watcher in watchers}


SCHEMA_CHANGE = select_revision(_SCHEMA_CHANGES)


class _Watcher:
    """A client that was connected, in one revision, before the change."""

    def __init__(self, context: RevisionContext) -> None:
        owner = context.owner
        self.context, self.client = context, owner.with_new_session()
        self.subjects = {"read": owner.get_read_subject()} if context.has("steps.read") else {}
        self.subjects |= {"get": owner.get_readable_record("get")} if context.has("steps.get", RECORD) else {}
        self.subjects |= {step: owner.build_record() for step in ("search", "create") if context.has(f"steps.{step}")}
        self.initial = self.latest = fetch_tool_listing(self.client)
        self.declares_list_changed = context.has_capability("tools", "listChanged")
        self.is_listed = self.is_announced = False
        self.calls: list[tuple[str, StepResponse, Record]] = []
        self.streams: list[Future[Stream]] = []

    @property
    def opened_streams(self) -> list[Stream]:
        return [stream.result() for stream in self.streams if stream.done()]

    def open_stream(self) -> None:
        """Reopen it too: a server may end a stream at any time, and expects the client to reconnect."""
        last = self.streams[-1].result() if self.streams and self.streams[-1].done() else None
        has_ended = last and last.exchange and (last.was_opened or last.exchange.outcome in INDETERMINATE)
        if self.declares_list_changed and (has_ended or not self.streams):
            headers = {"Last-Event-ID": ids[-1]} if last and last.exchange and (ids := last.exchange.event_ids) else {}
            seconds = self.context.policy.schema_window + _STREAM_MARGIN_SECONDS
            self.streams.append(run_in_background(partial(Stream, self.client.session, seconds, headers)))
            if has_ended:
                wait(self.streams[-1:], HEADERS_SECONDS)

    def observe_change(self, deadline: float) -> None:
        for _ in self.context.clock.poll_until(deadline, reason="the schema change to be listed"):
            self.open_stream()
            if not self.is_listed and self._update_listing(fetch_tool_listing(self.client)):
                self._send_outdated_calls()
            self.is_announced = self._has_notification()
            if self.is_listed and (self.is_announced or not self.declares_list_changed):
                return
        if not self.is_listed:
            # A session may keep the list that it was opened with.
            if not self.is_announced and not self.context.is_stateless:
                self._update_listing(fetch_tool_listing(self.client.with_new_session()))
            self._send_outdated_calls()

    def has_changed_again(self) -> bool:
        return bool(find_changed_tools(self.latest.by_name, fetch_tool_listing(self.client).by_name))

    def build_observation(self) -> SchemaChange:
        """Call it after the schema is restored, since the counter uses the old arguments."""
        streams = self.opened_streams
        stream_failure = streams[-1].exchange if streams and not any(item.was_opened for item in streams) else None
        calls = tuple(self._measure_call(*call) for call in self.calls)
        controls = self.initial.exchange, self.latest.exchange
        return SchemaChange(
            controls[1], self.is_listed, self.declares_list_changed, self.is_announced, stream_failure, calls, controls
        )

    def _update_listing(self, listing: ToolListing) -> bool:
        self.latest, self.is_listed = listing, bool(find_changed_tools(self.initial.by_name, listing.by_name))
        return self.is_listed

    def _has_notification(self) -> bool:
        """It may also come in the response to any of the session's own requests."""
        session = self.client.session
        messages = [message for stream in self.opened_streams for message in stream.messages]
        for exchange in list(recording.get_recorder().exchanges):
            headers = exchange.request.headers
            if (headers.get("Mcp-Session-Id"), headers.get("MCP-Protocol-Version")) == (session.id, session.revision):
                messages += exchange.other_messages
        return any(message.get("method") == _NOTIFICATION for message in messages)

    def _send_outdated_calls(self) -> None:
        for step, record in self.subjects.items():
            if step == "create" and self.client.get_tool_name(step):
                self.calls.append((step, *self._write_new_record()))
            elif self.client.get_tool_name(step):
                self.calls.append((step, self.client.run_step(step, record, EXPECT_DENIAL), record))

    def _write_new_record(self) -> tuple[StepResponse, Record]:
        """After a transient fault or one 5xx, write another record. A write is never sent twice."""
        failure_count = 0
        for _ in range(max(2, self.context.policy.backoff.attempts)):
            response = self.client.write_record(record := self.client.build_record(), EXPECT_DENIAL)
            failure_count += (response.exchange.status or 0) >= 500
            is_first_5xx = response.outcome is Outcome.SERVER_ERROR and failure_count < 2
            if response.outcome not in TRANSIENT and not is_first_5xx:
                break
            self.context.run.http_client.wait_for_backoff()
        if response.outcome is Outcome.SERVER_ERROR:
            response = replace(response, exchange=replace(response.exchange, failure_count=failure_count))
        return response, record

    def _measure_call(self, step: str, response: StepResponse, record: Record) -> OutdatedCall:
        context, call = self.context, OutdatedCall(step, response.exchange)
        try:
            if step == "create" and context.has(*COUNTED_WRITES):
                has_no_id = bool(context.get_step(step).id) and record.id is None
                call = replace(call, count=(count := get_final_count(record)), has_no_id=has_no_id)
                return replace(call, is_text_dropped=bool(count.total) and not is_record_complete(record, count))
            if step == "search" and self._has_rows(response):
                require_served(restored := context.owner.run_step(step, record), "steps.search works after the restore")
                return replace(call, is_filter_dropped=not self._has_rows(restored))
        except NoVerdict as reason:
            return replace(call, unverified_reason=reason)
        return call

    def _has_rows(self, response: StepResponse) -> bool:
        with suppress(Inconclusive):
            items = self.context.get_step("search").items
            return response.outcome is Outcome.SERVED and bool(items and response.evaluate(items))
        return False
