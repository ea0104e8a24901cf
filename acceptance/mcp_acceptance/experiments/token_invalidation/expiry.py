"""Uses a short-lived token, waits for its expiry, and attempts it again. One token serves every revision."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.credentials.carried_tokens import CarriedTokens
from mcp_acceptance.drivers.credentials.credential_types import PRIMARY, SECOND, CredentialType, get_credential_type
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource, parse_number
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Experiment, Resource, select_revision
from mcp_acceptance.experiments.invalid_tokens import get_token_claims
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
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.profile.requirements import EXPIRING
from mcp_acceptance.transport.concurrency import run_concurrently

_SIGNED_LIFETIME = 4
_MAX_OWNER_LIFETIME = 60
_MAX_TOKENS = 4
_CACHE_AGE_SECONDS = 4
"""A cache entry that is older than this at the expiry is filled again."""
_ROUNDING_SECONDS = 1
"""`exp` is in whole seconds, and some servers compare it with whole seconds too."""


def get_expiring_source(context: RevisionContext, credential_type: CredentialType = PRIMARY) -> TokenSource:
    run, valid = context.run, context.run.get_token_source(credential_type.role)
    if source := credential_type.find_source(run, "short_lived"):
        return source
    if credential_type is PRIMARY and context.profile.tokens.signed:
        return run.get_signing_source()
    if valid.identity.sign:
        return valid
    if source := credential_type.find_source(run, "expired"):
        return source
    if valid.can_issue and 0 < (valid.get_token().lifetime or 0) <= _MAX_OWNER_LIFETIME:
        return run.get_token_source(credential_type.role, copy=-1)
    raise Untested(f"{credential_type.table}.short_lived")


def _watch_expiry(credential_type: CredentialType, context: RevisionContext) -> dict[str, WatchObservation]:
    second = context.profile.second_credential
    if credential_type is SECOND and second and second.short_lived is False:
        raise NotApplicable(f"second_credential.short_lived = false: the {second.name} never expires.")
    try:
        source = get_expiring_source(context, credential_type)
        if source is credential_type.find_source(context.run, "expired"):
            return _watch_expired_token(context, f"{credential_type.table}.expired", source, source.get_token())
        build_watch = partial(_build_watch, f"the short-lived {credential_type.get_label(context.profile)}")
        run_watch = partial(_watch_valid_token, context, source)
        return repeat_watch(context, build_watch, run_watch, can_reissue=source.can_issue)
    except Untested as reason:
        is_long_lived = {f"{credential_type.table}.short_lived", "policy.max_wait"} & set(reason.needs)
        if not (context.profile.carry_over_token and is_long_lived):
            raise
    return _watch_carried_token(context, credential_type)


EXPIRY = select_revision(define_watch(partial(_watch_expiry, PRIMARY), EXPIRING))
_SECOND_EXPIRY = select_revision(define_watch(partial(_watch_expiry, SECOND), SECOND.role))
EXPIRED_SECOND_CREDENTIAL_ATTEMPTS = Experiment(
    attempt_remaining_operations, exclusive=[Resource.ACTION_COUNTERS], after=[_SECOND_EXPIRY]
)
EXPIRED_TOKEN_ATTEMPTS = Experiment(attempt_remaining_operations, exclusive=[Resource.ACTION_COUNTERS], after=[EXPIRY])
EXPIRED_TOKEN_BACKEND_CALLS = Experiment(attempt_backend_calls, after=[EXPIRY])


def _build_watch(name: str, context: RevisionContext) -> Watch:
    return Watch(context, name, select_timed_steps(context))


def _watch_carried_token(context: RevisionContext, credential_type: CredentialType) -> dict[str, WatchObservation]:
    """Attempt a token that an earlier run used, and store one for a later run unless a valid one is stored."""
    run, key = context.run, f"{credential_type.table}.short_lived"
    source = credential_type.find_source(run, "short_lived") or run.get_token_source(credential_type.role, copy=-1)
    if source.is_displacing_owner:
        raise Untested(key, reason=f"A new token revokes the previous one, so none can be carried over. Set {key}.")
    store, name = CarriedTokens(run, source), f"the carried-over {credential_type.get_label(context.profile)}"
    expired = [token for token in store.tokens if (token.remaining_seconds or 0) <= 0]
    valid = [token for token in store.tokens if token not in expired]
    usable = expired + [token for token in valid if (token.remaining_seconds or 0) <= context.policy.max_wait]
    try:
        expires_at = (valid[0].expires_at or 0) if valid else _store_used_token(context, name, source, store)
    except NoVerdict:
        # The stored token stays, so the next run tries again.
        if not usable:
            raise
    if not usable:
        damage = "A stored token was damaged or of another target, and was deleted. " * store.has_invalid_file
        remaining = format_duration(expires_at - time.monotonic())
        raise Untested(key, reason=f"{damage}A used token is stored, and a run in {remaining} or later will judge it.")
    watches = _watch_expired_token(context, name, source, usable[0])
    # The store's key identifies the account only if the token was not pasted.
    is_owners = source.can_issue and source.name == credential_type.role
    return {
        revision: replace(watch, is_carried_over=True, shares_owners_records=watch.shares_owners_records or is_owners)
        for revision, watch in watches.items()
    }


def _store_used_token(context: RevisionContext, name: str, source: TokenSource, store: CarriedTokens) -> float:
    """Return its expiry. It is stored only once it has been served."""
    watch, (token, expires_at) = _build_watch(name, context), _issue_token(context, source, 1)
    if not token.value:
        raise Untested(f"{get_credential_type(source).table}.short_lived", reason="Headers are not carried over.")
    watch.set_token(source, token)
    watch.prime_caches(watch.steps)
    store.store_token(token.value, expires_at)
    return expires_at


def _watch_valid_token(
    context: RevisionContext, source: TokenSource, watches: Sequence[Watch], claim_calls: Callable[[], None]
) -> dict[str, WatchObservation]:
    def follow_token(watch: Watch) -> None:
        wait_until = partial(context.clock.wait_until, reason="the token to expire")
        is_long_lived = deadline.event_at - time.monotonic() > _CACHE_AGE_SECONDS
        # No earlier, since a proxy may close an idle stream.
        wait_until(deadline.event_at - _CACHE_AGE_SECONDS)
        watch.open_streams()
        if is_long_lived:
            wait_until(deadline.event_at - _ROUNDING_SECONDS - 0.5)
            watch.refill_caches(deadline.event_at)
        wait_until(deadline.event_at + 0.1)
        watch.sweep_at_first_denial(deadline, claim_calls)

    deadline = _build_deadline(context, _prime_token(context, source, watches))
    run_concurrently(partial(follow_token, watch) for watch in watches)
    timeline = build_timeline(watches, deadline)
    if get_credential_type(source) is PRIMARY:
        context.run.measurements.expiry = timeline
    observations = run_concurrently(partial(watch.build_observation, deadline, timeline) for watch in watches)
    shares_records = any(observation.shares_owners_records for observation in observations)
    unprimed = [step for step in watches[0].steps if step != "create" and step not in watches[0].primed_steps]
    message = f"The token expired before it could be used on {', '.join(unprimed)}, so no cache had seen it."
    return {
        watch.context.revision: replace(
            observation,
            shares_owners_records=shares_records,
            attempts=(*observation.attempts, *([watch.build_unverified(Inconclusive(message))] if unprimed else [])),
        )
        for watch, observation in zip(watches, observations, strict=True)
    }


def _prime_token(context: RevisionContext, source: TokenSource, watches: Sequence[Watch]) -> float:
    """Return the token's expiry. If it expires during priming, use another, in the end on fewer steps."""
    token_count = 0
    while True:
        token_count += 1
        with context.reserve_calls(PRIMING_CALLS * len(watches)):
            token, expires_at = _issue_token(context, source, token_count)
            if expires_at <= time.monotonic() and not source.can_issue:
                key = f"{get_credential_type(source).table}.short_lived"
                raise Inconclusive(f"{key} expired before it could be used. Provide a valid token.")
            context.require_wait_allowed(expires_at - time.monotonic(), "Waiting for the token to expire")
            for watch in watches:
                watch.set_token(source, token)
            try:
                watches[0].prime_caches([])
                run_concurrently(
                    partial(watch.prime_caches, _select_primed_steps(watch, token_count, is_newest=watch is watches[0]))
                    for watch in watches
                )
                # A denial just before `expires_at` may be the expiry itself.
                margin = 0 if all(all(watch.primed_steps.values()) for watch in watches) else _ROUNDING_SECONDS
                require_control(time.monotonic() < expires_at - margin, "the token is valid long enough to be used")
                return expires_at
            except Inconclusive:
                is_valid = time.monotonic() < expires_at - _ROUNDING_SECONDS
                if is_valid or token_count == _MAX_TOKENS or not source.can_issue:
                    raise


def _select_primed_steps(watch: Watch, token_count: int, *, is_newest: bool) -> list[str]:
    """Every step; then the reads in one revision; then only the primary step."""
    if token_count < _MAX_TOKENS - 1:
        return watch.steps
    return [step for step in watch.steps if step != "create"] if is_newest and token_count < _MAX_TOKENS else []


def _issue_token(context: RevisionContext, source: TokenSource, token_count: int) -> tuple[Token, float]:
    signing = source.identity.sign
    if signing and not (source.name.endswith("short_lived") and (source.identity.lifetime or "exp" in signing.claims)):
        token = source.sign_token({"exp": int(source.get_server_time()) + _SIGNED_LIFETIME * token_count**2})
    else:
        token = source.issue_token()
    if token.expires_at is not None:
        return token, token.expires_at
    if expires := parse_number(get_token_claims(context, source, token).get("exp")):
        return token, time.monotonic() + expires - source.get_server_time()
    table = {"owner": "identities.owner", "short_lived": "tokens.short_lived"}.get(source.name, source.name)
    raise Untested(f"{table}.lifetime", reason="Neither the token nor its issuer states its expiry.")


def _watch_expired_token(
    context: RevisionContext, name: str, source: TokenSource, token: Token
) -> dict[str, WatchObservation]:
    def run_watch(watches: Sequence[Watch], claim_calls: Callable[[], None]) -> dict[str, WatchObservation]:
        context.clock.wait_until(deadline.event_at, "the token to expire")
        for watch in watches:
            watch.set_token(source, token, new_session=False)
        run_concurrently(partial(watch.sweep_at_first_denial, deadline, claim_calls) for watch in watches)
        return {watch.context.revision: watch.build_observation(deadline) for watch in watches}

    owner_claims = context.run.get_token_source(get_credential_type(source).role).get_token().claims
    if token.claims and "exp" not in token.claims:
        raise Inconclusive(f"{name} is a JWT with no `exp` claim.")
    for claim in ("iss", "aud"):
        if token.claims and owner_claims and token.claims.get(claim) != owner_claims.get(claim):
            raise Inconclusive(f"{name} could be denied for its `{claim}`, which differs from the owner's.")
    # If the token states no expiry, the profile is trusted that policy.clock_skew has passed too.
    default_expiry = context.clock.started_at - context.policy.clock_skew - _ROUNDING_SECONDS
    deadline = _build_deadline(context, token.expires_at or default_expiry)
    context.require_wait_allowed(deadline.event_at - time.monotonic(), f"Waiting for {name} to expire")
    return repeat_watch(context, partial(_build_watch, name), run_watch, can_reissue=False)


def _build_deadline(context: RevisionContext, expires_at: float) -> Deadline:
    return Deadline("expiry", expires_at, "policy.clock_skew", context.policy.clock_skew, _ROUNDING_SECONDS)
