"""Retries a throttled call with bounded backoff, as a careful client would."""

from collections.abc import Callable
from dataclasses import replace

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.rate_limit.sender import BurstSender
from mcp_acceptance.model.bursts import ROUNDING_SECONDS, Recovery
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.results import Probe, Timeline
from mcp_acceptance.transport.clock import get_jitter


def retry_with_backoff(
    context: RevisionContext, sender: BurstSender, rejection: Exchange, send: Callable[[], Exchange]
) -> Recovery:
    policy, per = context.policy.backoff, sender.limit.per
    latest, deadline, sender.withheld = rejection, rejection.sent_at + policy.within, 0
    # A hint that was rounded down must not cost the last retry.
    recovery = Recovery(latest, (), has_margin=policy.attempts < 3 or sender.budget < 2, is_cut_short=False)
    for attempt in range(1, policy.attempts):
        hint = latest.wait_hint or 0
        if recovery.is_recovered or latest.ended_at + hint > deadline:
            break
        if sender.budget < 1:
            recovery = replace(recovery, is_cut_short=True)
            break
        if attempt == 1:
            delay = hint + recovery.has_margin * ROUNDING_SECONDS if hint else max(per, latest.guessed_wait or 0)
        elif attempt == 2 and recovery.may_be_rounded:
            delay = ROUNDING_SECONDS
        else:
            is_last = attempt == policy.attempts - 1 or sender.budget == 1
            delay = policy.within if is_last and not hint else max(hint, per)
        retry_at = min(latest.ended_at + delay + get_jitter(0.02, 0.1), deadline)
        context.clock.wait_until(max(retry_at, latest.ended_at + hint + 0.02), "the rate limit to lift")
        latest = sender.send_once(send)
        recovery = replace(recovery, retries=(*recovery.retries, latest))
    context.run.measurements.backoff = Timeline(
        limit=policy.within,
        seconds=round(recovery.seconds, 2) if recovery.is_recovered else None,
        hint=recovery.rejection.wait_hint or None,
        probes=[
            Probe(at=round(call.sent_at - recovery.rejection.sent_at, 2), served=call.outcome is Outcome.SERVED)
            for call in (recovery.rejection, *recovery.retries)
        ],
    )
    return recovery
