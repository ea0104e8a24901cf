"""A backend that loses a response, stalls, throttles or crashes, and what the gateway does next."""

import time
from dataclasses import dataclass

from mcp_acceptance.drivers.records import generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.backend import RETRY_AFTER_SECONDS, Fault, Tool
from mcp_acceptance.model.exchange import TRANSIENT
from mcp_acceptance.protocol.session import RequestOptions
from mcp_acceptance.transport.concurrency import run_in_background
lazy from mcp_acceptance.subjects.gateway import MAY_FAIL, Backend

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class UnansweredWrite:
    """A write that the backend received and did not answer."""

    response: StepResponse
    arrival_count: int
    timeout: float

    @property
    def has_timed_out(self) -> bool:
        return bool(self.response.exchange.failure) and self.response.exchange.seconds >= 0.95 * self.timeout


@dataclass(frozen=True)
class ThrottledCall:
    """One call to a backend that answers every attempt with HTTP 429."""

    response: StepResponse
    arrival_times: tuple[float, ...]


@experiment(exclusive=[Resource.TARGET])
def LOST_WRITE(context: RevisionContext) -> UnansweredWrite:
    return _observe_unanswered_write(context, Fault.DROP)


@experiment(requires=["upstream.timeout"], exclusive=[Resource.TARGET])
def STALLED_WRITE(context: RevisionContext) -> UnansweredWrite:
    return _observe_unanswered_write(context, Fault.STALL)


@experiment(exclusive=[Resource.TARGET])
def THROTTLED_CALL(context: RevisionContext) -> ThrottledCall:
    backend, marker, backoff = Backend(context), generate_marker(), context.policy.backoff
    # A relayed 429 is not the gateway's own limit, and is no reason to back off.
    timeout = backoff.within + context.policy.request_timeout
    options = RequestOptions(expects_denial=True, is_burst=True, seconds=timeout)
    with backend.inject_fault(marker, Fault.THROTTLE, seconds=RETRY_AFTER_SECONDS):
        context.run.http_client.reserve_external_calls(context.owner.name, 1)
        pending = run_in_background(lambda: backend.call_tool(context.owner, Tool.LOOKUP, marker, options))
        while not pending.done() and len(backend.get_arrivals(marker=marker)) <= backoff.attempts:
            context.clock.sleep(_POLL_SECONDS)
        if pending.done():
            context.clock.sleep(RETRY_AFTER_SECONDS + context.policy.settle, "a late retry")
        arrival_times = tuple(arrival.at for arrival in backend.get_arrivals(marker=marker))
    require_control(arrival_times, "the call reaches the backend", response := pending.result())
    return ThrottledCall(response, arrival_times)


@experiment(exclusive=[Resource.TARGET])
def CRASHED_CALL(context: RevisionContext) -> StepResponse:
    backend, marker = Backend(context), generate_marker()
    with backend.inject_fault(marker, Fault.CRASH):
        response = backend.call_tool(context.owner, Tool.LOOKUP, marker, MAY_FAIL)
    require_control(backend.get_arrivals(marker=marker), "the call that makes the backend fail reaches it", response)
    return response


def _observe_unanswered_write(context: RevisionContext, fault: Fault) -> UnansweredWrite:
    write = _send_unanswered_write(context, fault)
    # A 502 or a reset is the gateway's own response only if it repeats.
    is_unconfirmed = write.response.outcome in TRANSIENT and write.arrival_count == 1 and not write.has_timed_out
    return _send_unanswered_write(context, fault) if is_unconfirmed else write


def _send_unanswered_write(context: RevisionContext, fault: Fault) -> UnansweredWrite:
    backend, record = Backend(context), context.owner.build_record()
    timeout = (backend.upstream.timeout or 0) + context.policy.request_timeout
    context.require_wait_allowed(timeout, "Waiting for the gateway's timeout")
    with backend.inject_fault(record.marker, fault, seconds=2 * timeout):
        with context.clock.show_countdown(time.monotonic() + timeout, "the gateway's timeout"):
            response = context.owner.write_record(record, StepOptions(expects_denial=True, seconds=timeout))
        context.clock.sleep(context.policy.settle)
    # Read after the gateway uses the backend again, which is when it would send a queued write.
    arrivals = backend.get_arrivals(marker=record.marker)
    require_control(arrivals, "the write reaches the backend", response)
    return UnansweredWrite(response, len(arrivals), timeout)
