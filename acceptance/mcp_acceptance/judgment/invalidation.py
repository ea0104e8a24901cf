"""Judges the attempts and the stream of a token that has expired or been revoked."""

from collections.abc import Sequence
from dataclasses import replace

from mcp_acceptance.judgment.denial import assert_denied
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import CheckFailed, Inconclusive, NotApplicable
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.invalidation import StreamObservation
from mcp_acceptance.model.text import format_duration

_EARLY_CLOSE_TOLERANCE = 2


def assert_denied_in_time(attempts: Sequence[AttemptResult], timing: str) -> Evidence:
    """Like `assert_denied`, with the sentence `timing` after its message."""
    try:
        evidence = assert_denied(attempts)
    except CheckFailed as failure:
        raise CheckFailed(f"{failure} {timing}", *failure.exchanges).with_operations(failure.operations) from None
    return replace(evidence, summary=f"{evidence.summary} {timing}")


def judge_stream(stream: StreamObservation | None, event: str) -> Evidence:
    """Warn if it stayed open. A proxy may close any idle stream, so a close counts only if the control stayed open."""
    if not stream:
        raise NotApplicable("The target opened no stream for this token.")
    if stream.closed_after is None:
        warning = f"A stream was still open {format_duration(stream.timeout)} after its token's {event}."
        return Evidence((stream.exchange,), warning, (warning,))
    if not stream.is_control_open:
        raise Inconclusive("Control failed: the stream of a valid token was closed as well.", stream.exchange)
    if stream.closed_after < -_EARLY_CLOSE_TOLERANCE:
        seconds = format_duration(-stream.closed_after)
        raise Inconclusive(f"The stream was closed {seconds} before its token's {event}.", stream.exchange)
    seconds = format_duration(max(0, stream.closed_after))
    summary = f"The stream was closed {seconds} after its token's {event}, and that of a valid token stayed open."
    return Evidence((stream.exchange,), summary)
