"""Uses a token, revokes it, and attempts it during and after the window. One token serves every revision."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from mcp_acceptance.drivers.credentials.credential_types import PRIMARY, SECOND, CredentialType, get_credential_type
from mcp_acceptance.drivers.credentials.discovery import parse_json_object
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource
from mcp_acceptance.drivers.effects.counting import CountResult, get_final_counts
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.experiments.definition import Experiment, Resource
from mcp_acceptance.experiments.matrix.runner import needs_repeat
from mcp_acceptance.experiments.token_invalidation.deadline import Deadline
from mcp_acceptance.experiments.token_invalidation.remaining_operations import (
    attempt_backend_calls,
    attempt_remaining_operations,
)
from mcp_acceptance.experiments.token_invalidation.watch import (
    PRIMING_CALLS,
    Watch,
    WatchObservation,
    build_timeline,
    define_watch,
    repeat_watch,
    select_timed_steps,
)
from mcp_acceptance.judgment.assertions import require_served
from mcp_acceptance.model.attempts import AttemptResult, Unverified
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, NoVerdict, Transient, Untested
from mcp_acceptance.model.exchange import TRANSIENT, Exchange
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.profile.requirements import COUNTED_WRITES, REVOCABLE
from mcp_acceptance.transport.concurrency import run_concurrently, run_in_background

_LISTED_KINDS = ("tools", "resources", "prompts")
_REPLICA_PRIMING_CALLS = 4
_REPLICA_CALLS = 10
_SECOND_TOKEN_CALLS = 6
_MARGIN_SECONDS = 0.1
_MIN_PRIMING_SECONDS = 1


@dataclass(frozen=True, kw_only=True)
class Revocation:
    token: Token
    exchange: Exchange
    """The last request to revoke it."""
    watches: frozendict[str, WatchObservation]
    """By revision. Empty if the issuer cannot revoke the token."""
    writes_in_flight: frozendict[str, tuple[Record, Exchange]]
    has_second_token: bool = False
    """Whether another token, revoked right after its first use, was attempted after the window too."""


@dataclass(frozen=True)
class RevokedTokenAttempts:
    revocation: Revocation
    watch: WatchObservation | None
    """With the attempts at every operation. None if the issuer cannot revoke the token."""


@dataclass(frozen=True)
class WriteInFlight:
    exchange: Exchange
    count: CountResult


def get_revocable_source(context: RevisionContext, credential_type: CredentialType = PRIMARY) -> TokenSource:
    run, profile, step_key = context.run, context.profile, f"steps.{credential_type.revoke_step}"
    declared = credential_type.find_source(run, "revocable")
    source = declared or run.get_token_source(credential_type.role, copy=-2)
    # An issuer may end a whole grant with one of its tokens, and a sign-in is shared with every other check.
    has_token = declared or (source.can_issue and not source.has_one_grant)
    has_step = context.has(step_key) or (profile.oauth and (source.identity.client_id or source.identity.login))
    if missing := [key for key, is_set in ((_get_key(source), has_token), (step_key, has_step)) if not is_set]:
        raise Untested(*missing)
    if not context.has(step_key) and not run.issuer.get_endpoint("revocation_endpoint"):
        raise Untested(step_key, reason=f"The issuer publishes no revocation endpoint, and there is no {step_key}.")
    return source


def revoke_token(context: RevisionContext, source: TokenSource, token: Token) -> Exchange:
    """Revoke the access token or, if the issuer revokes no such token, its refresh token. See `is_unsupported`."""
    value = source.get_secret(token)
    if context.has(f"steps.{(step := get_credential_type(source).revoke_step)}"):
        # With the token's own `vars`: the step may name it by an id that came with it.
        exchange = context.owner.run_step(step, None, DEFAULT_OPTIONS, **{**token.vars, "token": value}).exchange
    else:
        exchange = post_revocation(context, source, value, "access_token")
        is_shared = token.refresh_token in (valid.get_refresh_token() for valid in _get_valid_sources(context, source))
        can_revoke_grant = not (is_shared or _is_expiring_in_window(context, token))
        if is_unsupported(exchange) and token.refresh_token and can_revoke_grant:
            exchange = post_revocation(context, source, token.refresh_token, "refresh_token")
    if not is_unsupported(exchange):
        require_served(exchange, "the request to revoke the token is served")
    return exchange


def post_revocation(context: RevisionContext, source: TokenSource, value: str, token_type: str) -> Exchange:
    form = {"token": value, "token_type_hint": token_type}
    return context.run.issuer.post_form("revocation_endpoint", source.identity, form, source.name)


def is_unsupported(exchange: Exchange) -> bool:
    """Whether the issuer responded that it does not revoke this type of token (RFC 7009, section 2.2.1)."""
    return parse_json_object(exchange).get("error") == "unsupported_token_type"


def _watch_revocation(credential_type: CredentialType, context: RevisionContext) -> Revocation:
    def build_watch(revision_context: RevisionContext) -> Watch:
        listings = [f"{kind}/list" for kind in _LISTED_KINDS if revision_context.has_capability(kind)]
        name = f"the revocable {credential_type.get_label(context.profile)}"
        return Watch(revision_context, name, [*select_timed_steps(revision_context), *listings])

    def run_watch(watches: Sequence[Watch], claim_calls: Callable[[], None]) -> dict[str, WatchObservation]:
        revocations.append(_revoke_and_watch(context, source, watches, claim_calls))
        return dict(revocations[-1].watches)

    source, revocations = get_revocable_source(context, credential_type), list[Revocation]()
    context.require_wait_allowed(context.policy.revocation_window, "Waiting for policy.revocation_window")
    repeat_watch(context, build_watch, run_watch, can_reissue=_can_reissue(context, source))
    return revocations[-1]


def _get_watch(context: RevisionContext, revocation: Revocation) -> WatchObservation:
    if not revocation.watches:
        raise NotApplicable("The issuer cannot revoke this token; see revocation.window.")
    return revocation.watches[context.revision]


def _attempt_operations(context: RevisionContext, revocation: Revocation) -> RevokedTokenAttempts:
    if not revocation.watches:
        return RevokedTokenAttempts(revocation, None)
    watch = attempt_remaining_operations(context, revocation.watches[context.revision])
    return RevokedTokenAttempts(revocation, replace(watch, attempts=_discount_expired(watch.attempts, revocation)))


def _attempt_backend_calls(context: RevisionContext, revocation: Revocation) -> tuple[AttemptResult, ...]:
    return _discount_expired(attempt_backend_calls(context, _get_watch(context, revocation)), revocation)


def _discount_expired(results: Sequence[AttemptResult], revocation: Revocation) -> tuple[AttemptResult, ...]:
    """A denial after the token's expiry says nothing of its revocation."""
    token, table = revocation.token, next(iter(revocation.watches.values())).credential_type.table
    message = f"The revoked token expired before the last attempt. Give {table}.revocable a longer lifetime."
    return tuple(
        replace(result, effect=Unverified(Inconclusive(message)))
        if result.attempt and result.attempt.sent_at > (token.expires_at or math.inf) and not result.is_violation
        else result
        for result in results
    )


def _count_write_in_flight(context: RevisionContext, revocation: Revocation) -> WriteInFlight:
    if not (earlier_record := _get_watch(context, revocation).written_record):
        raise Untested("tokens.revocable", reason="The token was denied steps.create before it was revoked.")
    record, exchange = revocation.writes_in_flight[context.revision]
    earlier_count, count = get_final_counts([earlier_record, record])
    if not earlier_count.total:
        raise Untested("tokens.revocable", reason="The owner's counter does not find what tokens.revocable writes.")
    return WriteInFlight(exchange, count)


REVOCATION = define_watch(partial(_watch_revocation, PRIMARY), REVOCABLE)
_SECOND_REVOCATION = define_watch(partial(_watch_revocation, SECOND), SECOND.role)
REVOKED_SECOND_CREDENTIAL_ATTEMPTS = Experiment(
    _attempt_operations, exclusive=[Resource.ACTION_COUNTERS], after=[_SECOND_REVOCATION]
)
REVOCATION_WATCH = Experiment(_get_watch, after=[REVOCATION])
REVOKED_TOKEN_ATTEMPTS = Experiment(_attempt_operations, exclusive=[Resource.ACTION_COUNTERS], after=[REVOCATION])
REVOKED_TOKEN_BACKEND_CALLS = Experiment(_attempt_backend_calls, after=[REVOCATION])
WRITE_IN_FLIGHT = Experiment(_count_write_in_flight, COUNTED_WRITES, after=[REVOCATION])


def _revoke_and_watch(
    context: RevisionContext, source: TokenSource, watches: Sequence[Watch], claim_calls: Callable[[], None]
) -> Revocation:
    call_count = PRIMING_CALLS + len(_LISTED_KINDS) + _REPLICA_PRIMING_CALLS + 1
    with context.reserve_calls(call_count * len(watches)):
        token = _issue_unshared_token(context, source)
        _prime_token(source, token, watches)
        pending_writes = {watch.context.revision: _start_write(watch) for watch in watches if watch.written_record}
        exchange = revoke_token(context, source, token)
    deadline = _build_deadline(context)
    if is_unsupported(exchange):
        return Revocation(token=token, exchange=exchange, watches=frozendict(), writes_in_flight=frozendict())
    if _is_expiring_in_window(context, token):
        remaining = format_duration(max(0, token.remaining_seconds or 0))
        raise Inconclusive(f"The token expires {remaining} after its revocation, so no denial is proof; {deadline}.")
    priming_seconds = deadline.event_at - watches[0].probes[0][0].sent_at
    can_overlap = _can_reissue(context, source) and not context.run.has_one_token_per_client
    is_slow = priming_seconds > max(deadline.limit / 10, _MIN_PRIMING_SECONDS) and can_overlap
    second_token = run_in_background(lambda: _revoke_after_first_use(watches[0], source) if is_slow else ())
    run_concurrently(partial(watch.sweep_at_deadline, deadline, claim_calls, _REPLICA_CALLS) for watch in watches)
    timeline = build_timeline(watches, deadline)
    if get_credential_type(source) is PRIMARY:
        context.run.measurements.revocation = timeline
    writes = frozendict({revision: future.result() for revision, future in pending_writes.items()})
    is_write_spoiled = any(write.outcome in TRANSIENT and not write.is_resumable for _, write in writes.values())

    def observe_watch(watch: Watch) -> tuple[str, WatchObservation]:
        observation = watch.build_observation(deadline, timeline)
        attempts = (*observation.attempts, *second_token.result())
        return watch.context.revision, replace(
            observation, attempts=attempts, needs_repeat=observation.needs_repeat or is_write_spoiled
        )

    return Revocation(
        token=token,
        exchange=exchange,
        watches=frozendict(run_concurrently(partial(observe_watch, watch) for watch in watches)),
        writes_in_flight=writes,
        has_second_token=bool(second_token.result()),
    )


def _prime_token(source: TokenSource, token: Token, watches: Sequence[Watch]) -> None:
    def prime_watch(watch: Watch) -> None:
        watch.prime_caches([])
        watch.open_streams()
        watch.prime_caches(watch.steps)
        watch.prime_replicas(_REPLICA_PRIMING_CALLS)

    for watch in watches:
        watch.set_token(source, token)
    try:
        watches[0].prime_caches([])
    except Inconclusive as failure:
        if source.can_issue or isinstance(failure, Transient) or not failure.exchanges:
            raise
        message = f"{_get_key(source)} got {failure.exchanges[-1]} before revocation. Provide a valid token."
        raise Inconclusive(message, *failure.exchanges) from None
    run_concurrently(partial(prime_watch, watch) for watch in watches)


def _start_write(watch: Watch) -> Future[tuple[Record, Exchange]]:
    """Return once the request has been sent."""
    is_sent, record = threading.Event(), watch.context.owner.build_record()
    options = StepOptions(after_sending=is_sent.set)
    future = run_in_background(lambda: (record, watch.client.write_record(record, options).exchange))
    future.add_done_callback(lambda _: is_sent.set())
    is_sent.wait()
    return future


def _revoke_after_first_use(first_watch: Watch, source: TokenSource) -> tuple[AttemptResult, ...]:
    """A cache entry that was made long before the revocation would expire that much sooner after it."""
    context = first_watch.context
    try:
        label = get_credential_type(source).get_label(context.profile)
        watch = Watch(context, f"the {label} that was revoked right after its first use", [first_watch.primary_step])
        with context.reserve_calls(_SECOND_TOKEN_CALLS):
            watch.set_token(source, token := _issue_unshared_token(context, source))
            watch.prime_caches([])
            if is_unsupported(revoke_token(context, source, token)):
                return ()
            context.wait_with_reserved_call(_build_deadline(context).timestamp, "policy.revocation_window to pass")
            with context.run.lockout_guard.prioritize():
                result = watch.attempt_on_new_connection()
                return (watch.attempt_on_new_connection() if needs_repeat(result, is_first=True) else result,)
    except NoVerdict:
        # Revoking the first token may have disabled the client.
        return ()


def _issue_unshared_token(context: RevisionContext, source: TokenSource) -> Token:
    token, valid_sources = source.issue_token(), _get_valid_sources(context, source)
    headers_in_use = [
        context.run.get_token_source(name).build_headers(identity.token)
        for name, identity in context.profile.identities.items()
        if identity.kind in ("token", None)
    ]
    headers_in_use += [valid.get_headers() for valid in valid_sources]
    is_owners = token.value and any(token.value == valid.get_token().value for valid in valid_sources)
    if is_owners or source.build_headers(token.value) in headers_in_use:
        raise Untested(_get_key(source), reason="The only token to revoke is one that other checks use.")
    return token


def _get_valid_sources(context: RevisionContext, source: TokenSource) -> list[TokenSource]:
    """Return those that must outlast the revocation of a token from `source`."""
    return [context.owner.source, context.run.get_token_source(get_credential_type(source).role)]


def _get_key(source: TokenSource) -> str:
    return f"{get_credential_type(source).table}.revocable"


def _can_reissue(context: RevisionContext, source: TokenSource) -> bool:
    step = getattr(context.profile.steps, get_credential_type(source).revoke_step)
    return source.can_issue and not source.has_one_grant and not (step and step.manual)


def _is_expiring_in_window(context: RevisionContext, token: Token) -> bool:
    return token.remaining_seconds is not None and token.remaining_seconds <= context.policy.revocation_window


def _build_deadline(context: RevisionContext) -> Deadline:
    window = context.policy.revocation_window
    return Deadline("revocation", time.monotonic(), "policy.revocation_window", window, _MARGIN_SECONDS)
