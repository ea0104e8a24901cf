"""Finds out, while the limit is in force, who shares its count: a new session, another address, another tenant.

A rejection shows that the count is shared. A served call shows the opposite only if no limiter explains it: neither a
token bucket's refill, nor the end of a fixed window, nor the calls that leave a sliding one.
"""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.experiments.rate_limit.sender import BurstSender, Pacing
from mcp_acceptance.model.bursts import TOLERANCE, Burst
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import COUNTED_WRITES, RECORD
from mcp_acceptance.transport.concurrency import run_in_background

_DOCUMENTATION_ADDRESS = "203.0.113.7"
_FORWARDING_HEADERS = {
    "X-Forwarded-For": _DOCUMENTATION_ADDRESS,
    "X-Real-IP": _DOCUMENTATION_ADDRESS,
    "Forwarded": f"for={_DOCUMENTATION_ADDRESS}",
}
_UNLIMITED = StepOptions(is_burst=True)
_FORWARDED = StepOptions(is_burst=True, headers=_FORWARDING_HEADERS)
_MAX_WRITES = 100


def send_read(client: IdentityClient, options: StepOptions = _UNLIMITED) -> Exchange:
    """It is tool calls that must be limited, so a tool is preferred to a resource."""
    context = client.context
    steps = [name for name in ("read", "get", "search") if context.has(f"steps.{name}")]
    step = min(
        (name for name in steps if name != "get" or context.has(RECORD)),
        key=lambda name: not context.get_step(name).tool,
    )
    if step == "read":
        return client.run_read_step(options).exchange
    return client.run_step(step, client.get_readable_record() if step == "get" else None, options).exchange


class LimitProbes:
    """Each result is None until it is known."""

    def __init__(self, sender: BurstSender, client: IdentityClient, other_tenant: IdentityClient | None) -> None:
        self._sender, self._limit, self._client, self._other_client = sender, sender.limit, client, other_tenant
        self._history = client.context.run.http_client.history
        self.other_era_client = client.context.run.contexts[-1].get_client(client.name).with_new_session()
        self.can_write = client.context.has(*COUNTED_WRITES)
        self.new_session: Exchange | None = None
        self.forwarded: Exchange | None = None
        self.other_tenant: Exchange | None = None
        self.write: tuple[Exchange, Record] | None = None
        self.rejections: list[Exchange] = []
        """Those of the throttled identity's calls."""
        self._varied_times: list[float] = []
        """When calls on a new session were served."""
        self._other_calls: list[tuple[IdentityClient, Exchange, Future[Exchange]]] = []
        """The other tenant's first call after each rejection."""
        self._written: dict[object, Record] = {}
        self._has_served_write = self._rejects_handshakes = self._is_reset_by_handshake = False

    @property
    def is_complete(self) -> bool:
        return bool(self.new_session and (self.other_tenant or not self._other_client))

    @property
    def has_served_probe(self) -> bool:
        return bool(self._varied_times) or any(
            call.result().outcome is Outcome.SERVED for *_, call in self._other_calls
        )

    def probe_limit(self, burst: Burst, window_start: float) -> None:
        """The throttled identity sent no call in the period before `window_start`."""
        self._window_start, self._capacity = window_start, max(1, min(self._limit.calls, burst.served_count))
        self.rejections.append(burst.last_exchange)
        self._window_size = min(self._limit.calls, len(self._get_send_times(burst.last_exchange)))
        self._other_calls.clear()
        if self.new_session:
            self._start_other_call()
        else:
            self._probe_new_session()
        for client, rejection, call in reversed(self._other_calls):
            self.other_tenant = self.other_tenant or self._probe_other_tenant(client, rejection, call.result())

    def probe_write(self) -> None:
        """Each tool may have a count of its own."""
        if self.can_write and not self.write and self._sender.probe_budget > 0:
            deadline = time.monotonic() + 2 * self._limit.per
            pacing = Pacing(max_count=min(3 * self._limit.calls, _MAX_WRITES))
            self._write_until_rejected(self._client, _UNLIMITED, lambda _, call: call.ended_at > deadline, pacing)

    def _probe_new_session(self) -> None:
        """One rejected write, on a new session and with forwarding headers, answers three questions."""
        if not (forwarded := self.forwarded or self._compare_counts(_FORWARDED)):
            return
        if forwarded.outcome is self.rejections[-1].outcome or self._is_reset_by_handshake:
            self.new_session = forwarded
        else:
            # The cause is either the session or the headers, which the target may also deny.
            if forwarded.outcome is Outcome.SERVED:
                # A check fails in any case, and only which one is open.
                self._varied_times.clear()
            self.new_session = self._compare_counts(_UNLIMITED)
        is_session_cause = self.new_session and self.new_session.outcome is forwarded.outcome is Outcome.SERVED
        self.forwarded = None if is_session_cause else forwarded

    def _compare_counts(self, options: StepOptions) -> Exchange | None:
        """Return a call on a new session: one that was rejected, or one that was served on a count of its own."""
        was_full, started_at = self._was_full(first_rejection := self.rejections[-1]), time.monotonic()

        def exceeds_every_limiter() -> bool:
            """In one period after a rejection, none serves more than one window's calls."""
            calls = self._get_own_reads(started_at)
            return was_full and any(
                count > 1 + TOLERANCE * self._limit.calls * (1 + seconds // self._limit.per)
                for count, seconds in _get_running_totals(first_rejection, calls)
            )

        # The second pass tells a handshake that resets the count from a window that ended.
        for is_repeated in (False, True):
            rejection, since = self.rejections[-1], time.monotonic()
            exchange = self._send_on_new_session(options, is_repeated=is_repeated)
            if not exchange or exchange.outcome is not Outcome.SERVED:
                return exchange
            calls, reads = self._get_own_calls(since), self._get_own_reads(since)
            if not (self._is_in_window(rejection, calls[0]) or self._is_refilling(rejection)):
                return None
            controls = self._send_control(exceeds_every_limiter)
            has_lifted = self._outpaces_refill(rejection, controls)
            if exceeds_every_limiter():
                self._is_reset_by_handshake = has_lifted
                return exchange
            if self.rejections[-1] is rejection:
                return None
            # A single rejection under the declared limit may have been a fault.
            is_own_count = (was_full or is_repeated) and reads and not has_lifted
            # A limit that served exactly its calls has no refill that could explain the reads.
            is_exact = self._was_full(rejection) and not self._is_refilling(rejection)
            is_own_count = is_own_count and self._outpaces_refill(rejection, calls if is_exact else reads)
            if is_own_count and self._is_same_window(rejection, reads[0], len(self._get_own_calls(rejection.ended_at))):
                return exchange
        return None

    def _send_on_new_session(self, options: StepOptions, *, is_repeated: bool) -> Exchange | None:
        """Call until rejected or past the refill, and never so often that a count of its own could be full."""
        rejection, exchange = self.rejections[-1], None
        # It overlaps with the handshake, so that a short window can hold both, and precedes the next rejection.
        self._start_other_call()
        client = self._open_session() if self._sender.probe_budget > 0 else self.other_era_client
        wait([call for *_, call in self._other_calls])
        # One call is kept for the second pass.
        capacity = self._capacity - (not is_repeated and self._capacity > 3)
        for is_write in (True, False)[self._has_served_write or bool(self.write) or not self.can_write :]:
            started_at = time.monotonic()
            max_count = capacity - sum(sent_at > started_at - self._limit.per for sent_at in self._varied_times)
            if max_count < 1 or self._sender.probe_budget < 1:
                break

            def is_done(_count: int, _call: Exchange, since: float = started_at) -> bool:
                return self._outpaces_refill(rejection, self._get_own_calls(since))

            pacing = self._build_pacing(rejection, max_count=max_count, has_own_window=True)
            if is_write:
                pacing = replace(pacing, max_count=min(max_count, _MAX_WRITES))
                exchange = self._write_until_rejected(client, options, is_done, pacing)
                # If the tools have a token bucket each, only reads can show more.
                self._has_served_write = exchange.outcome is Outcome.SERVED and self._is_refilling(rejection)
            else:
                exchange = self._send_own_calls(partial(send_read, client, options), is_done, pacing)
            self._varied_times += [call.ended_at for call in self._get_own_calls(started_at)]
            if exchange is self.rejections[-1]:
                break
        return exchange

    def _open_session(self) -> IdentityClient:
        """It is opened only now, since the handshake itself may reset the count."""
        client = self.other_era_client.with_new_session()
        if (session := client.session).needs_handshake and not self._rejects_handshakes:
            exchange = self._sender.send_once(lambda: session.open(_UNLIMITED) or session.opening or self.rejections[0])
            self._rejects_handshakes = exchange.outcome is not Outcome.SERVED
            # The response to notifications/initialized.
            last = next(past for past in reversed(self._history) if past.request.identity_name == client.name)
            self._sender.budget -= not self._rejects_handshakes and last.outcome is Outcome.THROTTLED
        return self.other_era_client if self._rejects_handshakes else client

    def _send_control(self, is_proven: Callable[[], bool]) -> list[Exchange]:
        """Read on the first session until the limit rejects a call again. Return the calls that were served."""
        rejection, started_at = self.rejections[-1], time.monotonic()

        def is_done(_count: int, _call: Exchange) -> bool:
            return is_proven() and self._outpaces_refill(rejection, self._get_own_calls(started_at))

        if self._sender.probe_budget > 0:
            pacing = self._build_pacing(rejection, max_count=2 * self._limit.calls + 2)
            if not self._is_refilling(self.rejections[0]):
                # If the window has ended, the next one would reject every call in flight once it is full.
                pacing = replace(pacing, sequential_count=self._window_size + 1)
            self._send_own_calls(partial(send_read, self._client), is_done, pacing)
        return self._get_own_calls(started_at)

    def _start_other_call(self) -> None:
        is_rejected = any(call.result().outcome is not Outcome.SERVED for *_, call in self._other_calls)
        if (client := self._other_client) and not (self.other_tenant or is_rejected) and self._sender.probe_budget > 0:
            call = run_in_background(partial(self._sender.send_once, partial(send_read, client)))
            self._other_calls.append((client, self.rejections[-1], call))
            if self._sender.budget < 2:
                call.result()

    def _probe_other_tenant(self, client: IdentityClient, rejection: Exchange, first_call: Exchange) -> Exchange | None:
        """`first_call` rules out a shared window if it was served between two rejections of one window."""
        if first_call.outcome is not Outcome.SERVED:
            return first_call
        # If a call was served since, the window has ended, and a second rejection would show nothing.
        if self.rejections[-1] is rejection and not self._get_own_calls(rejection.ended_at):
            self._send_control(lambda: True)
        if not (later := next((call for call in self.rejections if call.sent_at > first_call.ended_at), None)):
            return None
        controls = self._get_own_calls(rejection.ended_at, later.ended_at)
        # Under the declared limit, the first rejection may have been a fault.
        has_lifted = not self._was_full(rejection) and self._outpaces_refill(rejection, controls)
        if has_lifted or not self._is_same_window(rejection, first_call, 1 + len(controls)) or self._sender.budget < 1:
            return None
        return self._outpace_shared_bucket(client, first_call)

    def _outpace_shared_bucket(self, client: IdentityClient, first_call: Exchange) -> Exchange | None:
        """Read as the other tenant, within a limit of its own. Return None if a shared token bucket explains it all."""
        rejection, since = self.rejections[-1], time.monotonic() - self._limit.per
        used_count = sum(past.request.identity_name == client.name and past.ended_at > since for past in self._history)
        max_count = self._capacity - (1 if self._limit.identity else used_count)

        if max_count < 1:
            return None if self._is_refilling(rejection) else first_call

        def has_outpaced(*_: object) -> bool:
            return self._outpaces_refill(rejection, self._sender.get_served(client.name, rejection.ended_at))

        pacing = self._build_pacing(rejection, max_count=max_count, has_own_window=True, expects_service=True)
        exchange = self._sender.send_until_rejected(partial(send_read, client), has_outpaced, pacing)
        if has_outpaced():
            return first_call
        return None if exchange.outcome is Outcome.SERVED and self._is_refilling(rejection) else exchange

    def _write_until_rejected(
        self, client: IdentityClient, options: StepOptions, is_done: Callable[[int, Exchange], bool], pacing: Pacing
    ) -> Exchange:
        """The writes carry a planted secret, which a limiter may log."""

        def write_record() -> Exchange:
            exchange = client.write_record(record := self._client.build_record(), options).exchange
            self._written[exchange.request] = record
            return exchange

        if (exchange := self._send_own_calls(write_record, is_done, pacing)) is self.rejections[-1]:
            self.write = exchange, self._written[exchange.request]
        return exchange

    def _send_own_calls(
        self, send: Callable[[], Exchange], is_done: Callable[[int, Exchange], bool], pacing: Pacing
    ) -> Exchange:
        if (exchange := self._sender.send_until_rejected(send, is_done, pacing)).outcome is self.rejections[-1].outcome:
            self.rejections.append(exchange)
        return exchange

    def _build_pacing(
        self, rejection: Exchange, *, max_count: int, has_own_window: bool = False, expects_service: bool = False
    ) -> Pacing:
        """Once a call is served after `rejection`, those that the declared rate has refilled are allowed too."""
        used_count = len(self._get_own_calls(rejection.ended_at))

        def get_allowance(served_count: int) -> float:
            return served_count and (time.monotonic() - rejection.ended_at) * self._sender.rate // 1 - used_count

        return Pacing(
            get_allowance=get_allowance,
            max_count=max_count,
            has_own_window=has_own_window,
            expects_service=expects_service,
        )

    def _get_own_calls(self, since: float, until: float = math.inf) -> list[Exchange]:
        return self._sender.get_served(self._client.name, since, until)

    def _get_own_reads(self, since: float) -> list[Exchange]:
        """A served write proves nothing, since each tool may have a count of its own."""
        return [call for call in self._get_own_calls(since) if call.request not in self._written]

    def _outpaces_refill(self, rejection: Exchange, calls: Sequence[Exchange]) -> bool:
        """Whether more `calls` were served than a token bucket has regained since `rejection`."""
        rate = TOLERANCE * self._sender.rate
        return any(count > 1 + rate * seconds for count, seconds in _get_running_totals(rejection, calls))

    def _get_send_times(self, rejection: Exchange) -> list[float]:
        """Of the calls that filled the limit before `rejection`."""
        return sorted(call.sent_at for call in self._get_own_calls(self._window_start, rejection.ended_at))

    def _was_full(self, rejection: Exchange) -> bool:
        return len(self._get_send_times(rejection)) >= self._limit.calls

    def _is_refilling(self, rejection: Exchange) -> bool:
        return len(self._get_send_times(rejection)) > self._limit.calls

    def _is_in_window(self, rejection: Exchange, call: Exchange, call_count: int = 0) -> bool:
        """Whether `call` ended within one period of the last `call_count` calls before `rejection`."""
        send_times = self._get_send_times(rejection)[-(call_count or self._limit.calls) :]
        return call.ended_at < min(send_times, default=0) + self._limit.per

    def _is_same_window(self, rejection: Exchange, call: Exchange, served_count: int) -> bool:
        """Whether no window ended between `rejection` and `call`, given `served_count` calls until the next one."""
        # No window holds this many calls, so a fixed one began during them.
        count = math.ceil(TOLERANCE * self._limit.calls) + 1
        if len(self._get_send_times(rejection)) >= count and self._is_in_window(rejection, call, count):
            return True
        # A new fixed window would have served its whole capacity before the later rejection.
        return served_count < max(self._window_size, 2) and self._is_in_window(rejection, call)


def _get_running_totals(rejection: Exchange, calls: Sequence[Exchange]) -> list[tuple[int, float]]:
    """Return the running count of `calls`, each with the most time that can have passed since `rejection`."""
    return list(enumerate(sorted(call.ended_at - rejection.sent_at for call in calls), 1))
