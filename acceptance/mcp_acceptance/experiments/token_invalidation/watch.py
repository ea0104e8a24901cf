"""Uses a token while it is valid, and attempts the same operations on time once it is not."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.credentials.credential_types import PRIMARY, CredentialType, get_credential_type
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL, StepOptions
from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.experiments.matrix.attempt import NEW_SESSION, Attempt, Caller, build_credential_caller
from mcp_acceptance.experiments.matrix.batch import Batch
from mcp_acceptance.experiments.matrix.runner import needs_repeat
from mcp_acceptance.experiments.matrix.selection import OPERATIONS, select_steps
from mcp_acceptance.experiments.token_invalidation.deadline import Deadline
from mcp_acceptance.experiments.token_invalidation.public_listings import drop_public_listing
from mcp_acceptance.experiments.token_invalidation.streams import StreamMonitor
from mcp_acceptance.judgment.assertions import build_inconclusive, require_conclusive_response, require_control
from mcp_acceptance.model.attempts import AttemptResult, Unverified
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, Transient
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.invalidation import StreamObservation
from mcp_acceptance.model.results import Probe, Timeline
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.profile.requirements import PROTECTED_CALL, RECORD_READERS
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import run_concurrently, run_in_background, run_in_pool

_MAX_WATCHES = 3
PRIMING_CALLS = 12
"""For each revision: the handshakes, the two streams, the reads and a write."""
_MAX_ATTEMPTS = 3
_PER_TOKEN_CLAIMS = {"iat", "nbf", "exp", "jti", "sid", "auth_time", "uti", "origin_jti", "grant", "grant_id"}
_LEAD_SECONDS = 6
"""Longer than an attempt in another message form can hold the lockout guard."""
_ON_NEW_CONNECTION = StepOptions(expects_denial=True, new_connection=True)


@dataclass(frozen=True, kw_only=True)
class WatchObservation:
    """One revision's part of a watch."""

    client: IdentityClient
    """It holds the token, in the session that the token was used in."""
    deadline: Deadline
    primary_step: str
    attempted_steps: frozenset[str]
    shares_owners_records: bool
    """Whether the token is of the owner's own client, or was shown a record of the owner's."""
    attempts: tuple[AttemptResult, ...]
    first_used_at: float | None
    last_served_after: float
    """Seconds from the event, in any revision. 0 if it was not served after it."""
    needs_repeat: bool
    """Whether a delay or a transient fault makes another watch worthwhile."""
    stream: StreamObservation | None
    written_record: Record | None
    credential_type: CredentialType = PRIMARY
    is_carried_over: bool = False

    @property
    def timing(self) -> str:
        """One sentence for a message."""
        if self.is_carried_over:
            return "An earlier run had used it while it was valid."
        if self.first_used_at is None:
            return "It was not seen to work before its expiry, so no cache had seen it."
        event, last_served = self.deadline.event, format_duration(self.last_served_after)
        service = f"last served {last_served} after {event}" if self.last_served_after else f"not served after {event}"
        return f"On the steps that it had used, it was {service}; {self.deadline}."


class Watch:
    """One token in one revision. All that needs no token is prepared first, since the token may be short-lived."""

    def __init__(self, context: RevisionContext, name: str, steps: Sequence[str]) -> None:
        self.context, self._name, owner = context, name, context.owner
        self._caller = Caller(name, lambda: self.client, owner, owner)
        self._new_session_caller = build_credential_caller(owner, name, lambda: self._headers, new_session=True)
        self.primary_step = steps[0]
        self._poll_attempt = Attempt(self._caller, self.primary_step)
        self._replica_attempt = Attempt(self._caller, self.primary_step, _ON_NEW_CONNECTION, "on a new connection")
        batches = run_in_pool(partial(self._prepare_batch, step) for step in steps if step != "create")
        if reason := _find_preparation_error(batches[0]):
            raise reason
        self._batches = {batch.driver.step: batch for batch in batches if not _find_preparation_error(batch)}
        self.steps = [step for step in steps if step in self._batches or step == "create"]
        self._monitor: StreamMonitor | None = None
        self.is_repeat = False

    def set_token(self, source: TokenSource, token: Token, *, new_session: bool = True) -> None:
        self.close()
        self._headers = headers = source.build_headers(token.value)
        self._source, self._token = source, token
        self.client = self.context.owner.with_credential(self._name, headers, new_session=new_session)
        self.primed_steps: dict[str, bool] = {}
        """Whether each was served while the token was valid."""
        self.probes: list[tuple[Exchange, bool, str]] = []
        self.written_record: Record | None = None
        self._sent: list[tuple[Batch, Attempt, AttemptResult]] = []
        self._stall_seconds = 0.0

    def prime_caches(self, steps: Iterable[str]) -> None:
        """Use the token, so that every cache has seen it. It may be invalid, so the first call is sent alone."""
        if not self.primed_steps:
            self.primed_steps[self.primary_step] = is_served = self.use_token(self.primary_step)
            require_control(is_served, f"{self._name} is served on steps.{self.primary_step}", self.probes[-1][0])
        steps = [step for step in steps if step not in self.primed_steps]
        self.primed_steps |= zip(steps, run_in_pool(partial(self.use_token, step) for step in steps), strict=True)

    def use_token(self, step: str, options: StepOptions = EXPECT_DENIAL) -> bool:
        """Return whether the call was served."""
        for _ in range(_MAX_ATTEMPTS):
            if step == "create":
                response = self.client.write_record(record := self.context.owner.build_record(), options)
                is_served = response.outcome is Outcome.SERVED
                self.written_record = record if is_served else None
            else:
                driver = self._batches[step].driver
                response = driver.send(self.client, subject := driver.subjects[driver.attempts[0]], options)
                is_served = driver.classify(response, self.client, subject) is Outcome.SERVED
            if response.outcome not in (*TRANSIENT, Outcome.SERVER_ERROR):
                break
            self.context.run.http_client.wait_for_backoff()
        require_conclusive_response(response, f"{self._name} on {step}")
        self.probes.append((response.exchange, is_served, step))
        return is_served

    def refill_caches(self, until: float) -> None:
        """Only a cache that is filled shortly before the event can outlast it."""
        with self.context.reserve_calls(0), suppress(NoVerdict):
            for step in self._batches:
                if time.monotonic() < until and self.primed_steps.get(step, True) and not self.use_token(step):
                    self.context.owner.send_control_request()
                    return

    def prime_replicas(self, call_count: int) -> None:
        for _ in range(call_count):
            self.use_token(self.primary_step, _ON_NEW_CONNECTION)

    def open_streams(self) -> None:
        self._monitor = StreamMonitor(self.client)

    def sweep_at_first_denial(self, deadline: Deadline, claim_calls: Callable[[], None]) -> None:
        """A pass then need not wait for the deadline. If any step is still served, sweep again at the deadline."""
        polling = run_in_background(partial(self._poll_until_denied, deadline, denial_count=1))
        with self._prioritize_at(deadline, lambda timestamp: wait([polling], timestamp - time.monotonic())):
            results = self._sweep_steps(claim_calls)
        polling.result()
        if any(map(deadline.is_tolerated, results)):
            self.context.require_wait_allowed(deadline.limit, f"Waiting for {deadline.policy_key}")
            with self._prioritize_at(deadline):
                self._sweep_steps(lambda: None)

    def sweep_at_deadline(self, deadline: Deadline, claim_calls: Callable[[], None], replica_calls: int) -> None:
        """Poll for the timeline, sweep at the deadline, and then sample the replicas."""
        polling = run_in_background(partial(self._poll_until_denied, deadline, denial_count=2))
        with self._prioritize_at(deadline):
            self._sweep_steps(claim_calls)
        with self.context.run.lockout_guard.prioritize():
            for index in range(replica_calls):
                self.attempt_on_new_connection()
                if index % 3 == 2:
                    # Strict alternation with the controls could send every attempt to the same replica.
                    self._batches[self.primary_step].driver.send_control()
        polling.result()

    def attempt_on_new_connection(self) -> AttemptResult:
        return self._send_attempt(self._batches[self.primary_step], self._replica_attempt)

    def build_observation(self, deadline: Deadline, timeline: Timeline | None = None) -> WatchObservation:
        attempts, monitor = self._collect_results(deadline), self._monitor
        denial_times = [
            exchange.sent_at
            for exchange, is_served, step in self.probes
            if step == self.primary_step and not is_served and exchange.sent_at > deadline.event_at - deadline.margin
        ]
        first_denied_after = max(0, min(denial_times, default=time.monotonic()) - deadline.event_at)
        delay = self._describe_delay(deadline, first_denied_after) if self.primed_steps else None
        reasons = [delay] if delay else []
        if self._is_displaced():
            reasons.append("The issuer allows one active token for each client, and has issued a newer one.")
        is_sweep_late = self._swept_at > deadline.timestamp + deadline.tolerance
        return WatchObservation(
            client=self.client,
            deadline=deadline,
            primary_step=self.primary_step,
            attempted_steps=frozenset(step for step in self.steps if self.primed_steps.get(step, True)),
            shares_owners_records=any(map(self.primed_steps.get, RECORD_READERS))
            or _is_owners_token(self.context, self._source, self._token),
            attempts=(*attempts, *(self.build_unverified(Inconclusive(reason)) for reason in reasons)),
            first_used_at=self.probes[0][0].sent_at if self.primed_steps else None,
            last_served_after=(timeline and timeline.seconds) or 0,
            needs_repeat=bool(delay) or (is_sweep_late and not self.is_repeat),
            stream=monitor.observe_closure(deadline.event_at, self.context.opening.exchange) if monitor else None,
            written_record=self.written_record,
            credential_type=get_credential_type(self._source),
        )

    def build_unverified(self, reason: NoVerdict) -> AttemptResult:
        """Return a result that keeps the denials from counting as a pass, and hides no violation."""
        operation = self._batches[self.primary_step].driver.operation
        return AttemptResult(operation=operation, credential=self._name, effect=Unverified(reason))

    def close(self) -> None:
        if self._monitor:
            self._monitor.close()

    def _prepare_batch(self, step: str) -> Batch:
        attempts = [Attempt(self._caller, step)]
        if step in (self.primary_step, "create") and not self.context.is_stateless:
            attempts.append(Attempt(self._new_session_caller, step))
        attempts += [self._poll_attempt, self._replica_attempt] if step == self.primary_step else []
        for _ in range(_MAX_ATTEMPTS):
            (batch := Batch(attempts)).prepare()
            if not isinstance(_find_preparation_error(batch), Transient):
                break
            self.context.run.http_client.wait_for_backoff()
        return batch

    def _send_attempt(self, batch: Batch, attempt: Attempt) -> AttemptResult:
        batch.send(attempt)
        self._sent.append((batch, attempt, result := batch.results[attempt]))
        if result.attempt and result.attempt.outcome not in TRANSIENT:
            self.probes.append((result.attempt, result.was_served, attempt.step))
        return result

    def _poll_until_denied(self, deadline: Deadline, denial_count: int) -> None:
        """It runs in the background, so that a wait for the rate limit cannot make the deadline pass unobserved."""
        context, remaining = self.context, denial_count
        with context.run.lockout_guard.prioritize():
            while time.monotonic() < deadline.timestamp:
                result = self._send_attempt(self._batches[self.primary_step], self._poll_attempt)
                if result.was_served:
                    remaining = denial_count
                elif result.attempt and result.attempt.outcome not in TRANSIENT and not (remaining := remaining - 1):
                    return
                elapsed = time.monotonic() - deadline.event_at
                context.require_wait_allowed(elapsed, f"Waiting for {deadline.policy_key}")
                next_poll_at = min(time.monotonic() + max(0.4, elapsed / 4), deadline.timestamp)
                context.clock.wait_until(next_poll_at, "the token to be denied")

    @contextmanager
    def _prioritize_at(self, deadline: Deadline, wait_until: Callable[[float], object] | None = None) -> Iterator[None]:
        """Wait for the deadline, and keep other experiments out of the lockout guard from a little before it."""
        wait_until = wait_until or partial(self.context.clock.wait_until, reason=f"{deadline.policy_key} to pass")
        # Beside a short wait the pause would be long, so it is made only once an attempt has been late.
        is_long = deadline.timestamp - time.monotonic() > 3 * _LEAD_SECONDS
        wait_until(deadline.timestamp - (_LEAD_SECONDS if is_long or self.is_repeat else 0.5))
        with self.context.run.lockout_guard.block_low_priority():
            wait_until(deadline.timestamp)
            yield

    def _sweep_steps(self, claim_calls: Callable[[], None]) -> list[AttemptResult]:
        """Attempt each step that the valid token was not denied, on calls withheld from the rate limit."""
        self._sweep_index = len(self._sent)
        if self._monitor:
            self._monitor.start_grace_period()
        with self.context.reserve_calls(0), recording.record_into(recorder := recording.Recorder()):
            claim_calls()
            steps = [step for step in self.steps if self.primed_steps.get(step, True)]
            batches = [self._batches.get(step) or self._prepare_batch(step) for step in steps]
            results = [self._send_attempt(batch, batch.driver.attempts[0]) for batch in batches]
            results += [
                self._send_attempt(batch, attempt)
                for batch in batches
                for attempt in batch.driver.attempts
                if attempt.caller.variation == NEW_SESSION
            ]
        recording.record_exchanges(recorder.exchanges)
        self._swept_at = results[0].attempt.sent_at if results[0].attempt else 0
        faults = [exchange for exchange in recorder.exchanges if exchange.outcome in TRANSIENT]
        self._stall_seconds = sum(max(fault.seconds, fault.wait_hint or 0) for fault in faults)
        return results

    def _collect_results(self, deadline: Deadline) -> list[AttemptResult]:
        """Measure the writes, and repeat the last sweep's attempts that were spoiled or legally served."""
        writes = dict.fromkeys(batch for batch, *_ in self._sent if batch.driver.step == "create")
        run_in_pool(batch.measure for batch in writes)
        results, repeats = list[AttemptResult](), list[tuple[Attempt, AttemptResult]]()
        for index, (batch, attempt, unmeasured) in enumerate(self._sent):
            measured = batch.results[attempt] if batch in writes else unmeasured
            if not (result := drop_public_listing(self.context, measured)):
                continue
            is_final = index >= self._sweep_index and attempt is not self._poll_attempt
            if is_final and (deadline.is_tolerated(result) or needs_repeat(result, is_first=True)):
                repeats.append((attempt, result))
            elif (is_final or result.is_violation) and not deadline.is_tolerated(result):
                results.append(result)
        if repeats and not any(result.is_violation for result in results):
            repeated = deadline.run_attempts(self.context, list(dict.fromkeys(attempt for attempt, _ in repeats)))
            return [*results, *filter(None, (drop_public_listing(self.context, result) for result in repeated))]
        return [*results, *(result for _, result in repeats if not deadline.is_tolerated(result))]

    def _is_displaced(self) -> bool:
        run, is_issued = self.context.run, self._source.can_issue and not self._source.identity.sign
        return run.has_one_token_per_client and is_issued and self._token not in run.newest_tokens.values()

    def _describe_delay(self, deadline: Deadline, first_denied_after: float) -> str | None:
        """A denial that is first seen long after the deadline says nothing of the time between."""
        if deadline.event_at + first_denied_after > deadline.timestamp + deadline.tolerance:
            delay = format_duration(first_denied_after)
            return f"The first denied attempt was sent {delay} after {deadline.event}; {deadline}."
        if self._stall_seconds > deadline.tolerance:
            return f"Throttling or timeouts delayed the attempts by {format_duration(self._stall_seconds)}; {deadline}."
        return None


def define_watch[T](run: Callable[[RevisionContext], T], token_key: str) -> Experiment[T]:
    return Experiment(run, [PROTECTED_CALL, token_key], scope="run", has_long_wait=True, is_repeatable=False)


def select_timed_steps(context: RevisionContext) -> list[str]:
    """The first is the primary step, which is polled."""
    steps = select_steps(context, ("read", *RECORD_READERS, "create"))
    return [step for step in steps if context.has(*OPERATIONS[step][1])]


def repeat_watch(
    context: RevisionContext,
    build_watch: Callable[[RevisionContext], Watch],
    run_watch: Callable[[Sequence[Watch], Callable[[], None]], dict[str, WatchObservation]],
    *,
    can_reissue: bool,
) -> dict[str, WatchObservation]:
    """Repeat a late watch on a new token, but never after a violation, which another watch might not show."""
    run, observations = context.run, dict[str, WatchObservation]()
    for index in range(watch_count := _MAX_WATCHES if can_reissue else 1):
        watches = run_concurrently(partial(build_watch, revision_context) for revision_context in run.contexts)
        with ExitStack() as stack:
            for watch in watches:
                watch.is_repeat = index > 0
                stack.callback(watch.close)
            withholding = run.http_client.rate_limiter.withhold_calls(context.count_limited_calls(len(watches)))
            try:
                observations = run_watch(watches, stack.enter_context(withholding))
            except Transient:
                if index == watch_count - 1 and not observations:
                    raise
                continue
        has_violation = any(result.is_violation for item in observations.values() for result in item.attempts)
        if has_violation or not any(item.needs_repeat for item in observations.values()):
            break
    return observations


def build_timeline(watches: Sequence[Watch], deadline: Deadline) -> Timeline:
    probes = [
        Probe(at=round(sent.sent_at - deadline.event_at, 2), served=served, label=f"{step}, {watch.context.revision}")
        for watch in watches
        for sent, served, step in watch.probes
    ]
    last_served_after = max([0, *(probe.at for probe in probes if probe.served)])
    return Timeline(limit=deadline.limit, seconds=last_served_after, probes=sorted(probes, key=lambda probe: probe.at))


def _is_owners_token(context: RevisionContext, source: TokenSource, token: Token) -> bool:
    """Whether it comes from the owner's credential, or differs from the owner's JWT only in claims of one token."""
    owner = context.owner.source
    claims, owner_claims = token.claims or {}, owner.get_token().claims or {}
    differences = {name for name in claims | owner_claims if claims.get(name) != owner_claims.get(name)}
    has_same_claims = "sub" in claims and differences <= _PER_TOKEN_CLAIMS
    is_from_owner = source.name == "owner" and source.can_issue
    return is_from_owner or (has_same_claims and source.identity.headers == owner.identity.headers)


def _find_preparation_error(batch: Batch) -> NoVerdict | None:
    if batch.control and batch.control.outcome is not Outcome.SERVED:
        message = f"Control failed: the owner got {batch.control} on {batch.driver.operation}."
        return build_inconclusive(message, batch.control)
    effects = (result.effect for result in batch.results.values())
    return next((effect.reason for effect in effects if isinstance(effect, Unverified)), None)
