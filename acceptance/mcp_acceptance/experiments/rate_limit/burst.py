"""Exceeds the declared limit, has it probed, and backs off. One run of it serves every revision."""

import math
import time
from contextlib import suppress
from functools import partial

from mcp_acceptance.drivers.cleanup import clean_up_records
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.idempotency.counted_write import Write, count_writes
from mcp_acceptance.experiments.rate_limit.probes import LimitProbes, send_read
from mcp_acceptance.experiments.rate_limit.recovery import retry_with_backoff
from mcp_acceptance.experiments.rate_limit.sender import BurstSender, Pacing
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.bursts import ROUNDING_SECONDS, Burst, BurstObservation, Recovery
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.writes import CountedWrite
from mcp_acceptance.profile.requirements import PROTECTED_CALL
from mcp_acceptance.profile.safeguards import RateLimit

_MAX_BURSTS = 4
_SEQUENTIAL_CALLS = 3
_MIN_DRAIN_SECONDS = 10
_NOT_THROTTLED = "The burst was not throttled; see backoff.enforced."
_REQUIREMENTS = ("rate_limit", PROTECTED_CALL)


@experiment(exclusive=[Resource.RATE_LIMIT], scope="run", is_repeatable=False)
def OPTIONAL_BURST(context: RevisionContext) -> BurstObservation | NoVerdict:
    """For an experiment that should follow the burst, and also runs without one."""
    try:
        context.require(*_REQUIREMENTS)
        if not (limit := context.profile.rate_limit) or not limit.burst:
            raise Untested("rate_limit.burst", reason="The profile has rate_limit.burst = false.")
        context.require_wait_allowed(limit.per, "Waiting for rate_limit.per")
        return _BurstProcedure(context, limit).run()
    except NoVerdict as reason:
        return reason


@experiment(requires=_REQUIREMENTS, after=[OPTIONAL_BURST], scope="run", is_repeatable=False)
def BURST(_context: RevisionContext, observation: BurstObservation | NoVerdict) -> BurstObservation:
    if isinstance(observation, NoVerdict):
        raise observation
    return observation


class _BurstProcedure:
    def __init__(self, context: RevisionContext, limit: RateLimit) -> None:
        self._context, self._limit, self._rate_limiter = context, limit, context.run.http_client.rate_limiter
        self._client = context.get_client(limit.identity or "owner")
        self._other_role = "owner" if limit.identity == "outsider" else "outsider"
        has_other_tenant = limit.scope == "tenant" and context.has(f"identities.{self._other_role}")
        self._other_tenant = context.get_client(self._other_role) if has_other_tenant else None
        self._sender = BurstSender(limit)
        self._probes = LimitProbes(self._sender, self._client, self._other_tenant)
        self._bursts: list[Burst] = []
        self._window_start = time.monotonic()

    def run(self) -> BurstObservation:
        controls, probes = self._prepare(), self._probes
        recovery: Recovery | NoVerdict = Inconclusive(_NOT_THROTTLED)
        write: CountedWrite | NoVerdict | None = None
        try:
            self._exceed_and_probe()
            if probes.rejections:
                send = partial(send_read, self._client)
                recovery = retry_with_backoff(self._context, self._sender, probes.rejections[-1], send)
                if recovery.is_recovered:
                    # The rejection that was kept for the retry may allow another burst.
                    self._exceed_and_probe()
                    if probes.rejections[-1] is not recovery.rejection:
                        self._pause_after(probes.rejections[-1])
                    write = self._count_throttled_write()
                    self._repeat_excessive_burst()
        except NoVerdict:
            if not self._bursts:
                raise
        finally:
            if self._bursts and not (isinstance(recovery, Recovery) and recovery.is_recovered):
                self._pause_after(self._bursts[-1].last_exchange)
        if probes.write and not write:
            write = Inconclusive("The limit did not lift, so the throttled write could not be counted.")
        missing = self._explain_missing_probe()
        return BurstObservation(
            controls,
            tuple(self._bursts),
            self._has_confirmed_rejection(recovery),
            recovery,
            probes.other_tenant or self._explain_missing_tenant() or missing,
            probes.new_session or missing,
            probes.forwarded or missing,
            write or missing,
        )

    def _prepare(self) -> tuple[Exchange, ...]:
        # The target may deny everything afterwards.
        clean_up_records(self._context.run)
        earlier_calls, self._window_start = self._rate_limiter.count_calls_in_window(), time.monotonic()
        controls = self._sender.served
        if self._probes.can_write:
            # The count of a throttled write relies on an older record.
            with suppress(NoVerdict):
                controls += filter(None, [self._client.get_first_record().creation])
        for client in filter(None, (self._client, self._probes.other_era_client, self._other_tenant)):
            controls.append(exchange := send_read(client, DEFAULT_OPTIONS))
            require_served(exchange, f"the {client.name} is served before the burst")
        self._sender.budget -= self._rate_limiter.throttled_count
        if self._sender.budget < 1:
            raise Inconclusive(
                f"{self._rate_limiter.throttled_count} calls within the declared limit were throttled, which leaves"
                f" none of rate_limit.max_refusals = {self._limit.max_refusals}."
            )
        # Earlier calls would hide a limit that is too high, and would leave the window during the probes.
        is_full = self._rate_limiter.count_calls_in_window() >= self._limit.calls
        is_slow = time.monotonic() - self._window_start > self._limit.per / 5
        if is_full or is_slow or earlier_calls > self._limit.calls // 10:
            self._wait_for_empty_window()
        return tuple(controls)

    def _exceed_and_probe(self) -> None:
        """If the limit lifts during the probes, it is exceeded again, which takes two more rejections."""
        probes, bursts = self._probes, self._bursts
        while not bursts or (len(bursts) < _MAX_BURSTS and not probes.is_complete and self._sender.probe_budget > 1):
            if bursts:
                self._wait_for_empty_window()
            if (burst := self._send_burst()).is_rejected:
                probes.probe_limit(burst, self._window_start)
            elif burst.exceeds_every_limiter or len(bursts) > 1:
                return
        if probes.rejections:
            probes.probe_write()

    def _send_burst(self, *, stops_at_excess: bool = False) -> Burst:
        limit, sender, started_at = self._limit, self._sender, time.monotonic()
        # If a window ended during the burst, the next one would reject all the excess calls that overlap. So where
        # they would overlap, a token bucket is drained only in a second burst, at another phase.
        stops_at_limit = not self._bursts and sender.rate * sender.latency > 0.75 and sender.probe_budget > 1

        def is_done(served_count: int, exchange: Exchange) -> bool:
            burst = Burst(limit.calls, limit.per, served_count, started_at, exchange)
            is_under_rate = served_count * limit.per <= limit.calls * burst.seconds
            is_too_slow = burst.seconds > (limit.per if is_under_rate else max(3 * limit.per, _MIN_DRAIN_SECONDS))
            return is_too_slow or burst.exceeds_every_limiter or (stops_at_excess and burst.exceeds_one_window)

        allowance = limit.calls - self._rate_limiter.count_calls_in_window()
        pacing = Pacing(
            get_allowance=lambda _: allowance,
            sequential_count=limit.calls + _SEQUENTIAL_CALLS,
            max_count=limit.calls + 1 if stops_at_limit else math.inf,
        )
        exchange = sender.send_until_rejected(partial(send_read, self._client), is_done, pacing)
        served_count = len(sender.get_served(self._client.name, started_at))
        self._bursts.append(Burst(limit.calls, limit.per, served_count, started_at, exchange))
        return self._bursts[-1]

    def _repeat_excessive_burst(self) -> None:
        """Start where the excessive burst ended in its period, so that only one can hold a window's boundary."""
        excessive = [burst for burst in self._bursts if burst.exceeds_one_window]
        if excessive and self._sender.budget > 0:
            self._wait_for_empty_window()
            now = time.monotonic()
            start_at = now + (excessive[0].last_exchange.ended_at - now) % self._limit.per
            self._context.clock.wait_until(start_at, "a burst at another phase of the window")
            self._pause_after(self._send_burst(stops_at_excess=True).last_exchange)

    def _wait_for_empty_window(self) -> None:
        self._rate_limiter.wait_for_empty_window()
        self._window_start = time.monotonic()

    def _has_confirmed_rejection(self, recovery: Recovery | NoVerdict) -> bool:
        """A single rejection after which calls were served at once may have been a fault."""
        rejections = self._probes.rejections
        return len(rejections) > 1 or (
            isinstance(recovery, Recovery) and not self._sender.get_served(self._client.name, rejections[0].ended_at)
        )

    def _count_throttled_write(self) -> CountedWrite | NoVerdict | None:
        if not self._probes.write:
            return None
        exchange, record = self._probes.write
        try:
            return count_writes([Write(f"a write that got {exchange}", record, [StepResponse(exchange, {})])])[0]
        except NoVerdict as reason:
            return reason

    def _pause_after(self, exchange: Exchange) -> None:
        """Keep the cleanup from adding throttled responses."""
        delay = max(exchange.wait_hint or 0, self._limit.per) + ROUNDING_SECONDS
        if delay <= self._context.policy.backoff.within:
            self._rate_limiter.pause(delay)

    def _explain_missing_tenant(self) -> NoVerdict | None:
        if self._limit.scope == "address":
            return NotApplicable('The profile has rate_limit.scope = "address".')
        return None if self._other_tenant else Untested(f"identities.{self._other_role}")

    def _explain_missing_probe(self) -> NoVerdict:
        """Either reason keeps the scenario from passing: a defect can itself be why a probe had no result."""
        if not self._probes.rejections:
            return Inconclusive(_NOT_THROTTLED)
        budget = f"rate_limit.max_refusals = {self._limit.max_refusals}"
        if self._sender.budget > 1 or self._probes.has_served_probe:
            return Inconclusive(
                "Calls were served after a throttled one: the limit lifted during the probe, or does not cover this"
                f" call. With more than {budget}, the probe can be repeated."
            )
        reason = f"{budget} leaves no throttled response for this probe."
        return Untested("rate_limit.max_refusals", reason=reason, blocks_scenario=True)
