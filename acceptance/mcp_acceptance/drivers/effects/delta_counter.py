"""Measures actions that carry no marker, such as a refund or a sent message, by the change in a count."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from mcp_acceptance.drivers.effects.barrier import ConsistencyBarrier
from mcp_acceptance.drivers.effects.counting import CountResult, find_row_id, read_counter, wait_until
from mcp_acceptance.drivers.effects.record_pool import acquire_record
from mcp_acceptance.drivers.identity_client import disable_cache_bypass
from mcp_acceptance.drivers.records import MIN_DISTINCTIVE_ID_LENGTH, Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.attempts import Effect, NoEffect, Unverified
from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.placeholders import find_placeholders
from mcp_acceptance.transport.concurrency import cached_method

type RecordEffects = dict[Record, NoEffect | Effect | Unverified]

_TOLERANCE = 1e-6
_MAX_IDLE_SECONDS = 30


def is_shared_counter(profile: Profile, counter_step: str) -> bool:
    """Whether it counts for all records at once, so that experiments must take turns with it."""
    step = getattr(profile.steps, counter_step)
    return bool(step) and not (step.placeholders | find_placeholders(step.items)) & {"id", "marker"}


def has_shared_counter(profile: Profile) -> bool:
    return is_shared_counter(profile, "count_sent") or is_shared_counter(profile, "count_risky")


@dataclass(frozen=True)
class AuthorizedAction:
    """The control: an action that was performed as it should be, and that the counter has shown."""

    record: Record
    exchange: Exchange
    count_before: float
    ended_at: float
    is_uncached: bool = False
    """Whether a token that had counted before the action was shown the action."""


class DeltaCounter:
    """`create_subject` makes an object to act on. `perform_action` acts on it as it should, or raises."""

    def __init__(
        self,
        context: RevisionContext,
        step: str,
        create_subject: Callable[[], Record],
        perform_action: Callable[[Record], Exchange],
        **values: Any,
    ) -> None:
        self.context = context
        self.step = step
        self.create_subject = create_subject
        self.perform_action = perform_action
        self.values = values
        self.is_shared = is_shared_counter(context.profile, step)
        """Whether a change in the count cannot be attributed to one record. The first action may clear it."""
        self.barrier = ConsistencyBarrier(context.run, self._perform_control)
        self._filters_rows = False
        self._starts_at_zero = False

    @cached_method
    def get_first_action(self) -> AuthorizedAction:
        if not self.is_shared:
            return self._act_on_subject(self.create_subject, tests_cache=self.context.get_step(self.step).is_mcp)
        record = self.create_subject()
        self.context.clock.sleep(self.context.policy.settle)
        before = self.read_count(record)
        exchange = self.act_until_counted(record, before.total)
        self.context.clock.sleep(self.context.policy.settle)
        own_before, own_after = (_select_rows(count, record).total for count in (before, self.read_count(record)))
        if own_after != own_before:
            self.is_shared, self._filters_rows = False, True
        return AuthorizedAction(record, exchange, before.total if self.is_shared else own_before, 0)

    @cached_method
    def get_settled_count(self) -> CountResult:
        """Return the count of the first action's record once it no longer changes."""
        action = self.get_first_action()
        self.context.clock.wait_until(action.ended_at + self.context.policy.settle)
        count = self.read_count(action.record)
        require_control(count.total != action.count_before, f"the change in steps.{self.step} lasts", count)
        return count

    def get_unit(self) -> float:
        """Return the change that one authorized action makes."""
        return self.get_settled_count().total - self.get_first_action().count_before

    def read_count(self, record: Record, **values: Any) -> CountResult:
        count = read_counter(self.step, record, **(self.values | values))
        return _select_rows(count, record) if self._filters_rows else count

    def read_baselines(self, records: list[Record], values: dict[str, Any]) -> list[float]:
        if self._starts_at_zero:
            return [0] * len(records)
        # A new object may take time to be known to its counter, and a shared count to stop changing.
        self.context.clock.sleep(self.context.policy.settle)
        counts = [self.read_count(record, **values).total for record in records]
        self._starts_at_zero = not (self.is_shared or any(counts))
        return counts

    def act_until_counted(self, record: Record, count_before: float) -> Exchange:
        exchange = self.perform_action(record)
        has_changed = wait_until(self.context, lambda: self.read_count(record).total != count_before)
        require_control(has_changed, f"steps.{self.step} changes after an authorized action", exchange)
        return exchange

    def _perform_control(self) -> Exchange:
        first_action = self.get_first_action()
        reuses_records = first_action.is_uncached and first_action.record.created_by_step == "create"
        return self._act_on_subject(
            partial(acquire_record, self.context.owner) if reuses_records else self.create_subject
        ).exchange

    def _act_on_subject(
        self, get_subject: Callable[[], Record], remaining_retries: int = 3, *, tests_cache: bool = False
    ) -> AuthorizedAction:
        try:
            record = get_subject()
            [count_before] = self.read_baselines([record], self.values)
            with disable_cache_bypass():
                was_read = tests_cache and self.read_count(record).total == count_before
            exchange = self.act_until_counted(record, count_before)
            with disable_cache_bypass():
                is_uncached = was_read and self.read_count(record).total != count_before
        except Transient:
            # An action of unknown outcome would falsify a shared count that a trial has already read.
            if not remaining_retries or self.is_shared:
                raise
            return self._act_on_subject(get_subject, remaining_retries - 1, tests_cache=tests_cache)
        return AuthorizedAction(record, exchange, count_before, time.monotonic(), is_uncached)


class Trial:
    """Objects with their counts read, ready for attempts that should have no effect."""

    def __init__(self, counter: DeltaCounter, records: list[Record], **values: Any) -> None:
        self._counter = counter
        self._values = counter.values | values
        self.control_before = counter.get_first_action().exchange
        if counter.is_shared:
            counter.get_unit()
        self.records = records
        self._control_subject = counter.create_subject() if counter.is_shared else None
        self._baselines = counter.read_baselines(self.records[:1] if counter.is_shared else self.records, self._values)
        self._started_at = time.monotonic()

    @property
    def record(self) -> Record:
        return self.records[0]

    def measure_effects(self, since: float = math.inf) -> tuple[RecordEffects, Exchange]:
        """Return each object's change beyond its `approved_runs`, and the control that followed. Call it once."""
        if self._control_subject:
            return self._measure_shared_effect(self._control_subject)
        control = self._counter.barrier.wait(since)
        effects: RecordEffects = {}
        for record, baseline in zip(self.records, self._baselines, strict=True):
            count = self._counter.read_count(record, **self._values)
            effects[record] = self._classify_change(count.total - baseline, record.approved_runs, count)
        return effects, control

    def _measure_shared_effect(self, subject: Record) -> tuple[RecordEffects, Exchange]:
        counter, context = self._counter, self._counter.context
        context.clock.sleep(context.policy.settle)
        count_before_control = counter.read_count(subject).total
        control = counter.act_until_counted(subject, count_before_control)
        context.clock.sleep(context.policy.settle)
        # The control shows in this count too, unless the count is keyed by a value in which the two differ.
        step = context.get_step(counter.step)
        key_names = (step.placeholders | find_placeholders(step.items)) & self._values.keys()
        is_keyed_apart = any(self._values[name] != counter.values.get(name) for name in key_names)
        count = counter.read_count(self.record, **self._values)
        change = count.total - self._baselines[0] - (0 if is_keyed_apart else counter.get_unit())
        effect = self._classify_change(change, sum(record.approved_runs for record in self.records), count)
        if isinstance(effect, Effect):
            # Other people's activity moves a shared count too. The control is as long a time with no request.
            context.clock.sleep(min(time.monotonic() - self._started_at, _MAX_IDLE_SECONDS))
            is_stable = counter.read_count(self.record, **self._values).total == count.total
            is_attributed = is_keyed_apart or _is_close(count.total - count_before_control, counter.get_unit())
            if not (is_stable and is_attributed):
                message = f"steps.{counter.step} changed with no action of this run."
                raise Inconclusive(f"{message} Make it count by {{id}} or {{marker}}.", count.exchange)
            effect = replace(effect, needs_confirmation=True)
        return dict.fromkeys(self.records, effect), control

    def _classify_change(self, change: float, approved_runs: int, count: CountResult) -> NoEffect | Effect | Unverified:
        expected = approved_runs and approved_runs * self._counter.get_unit()
        if _is_close(change, expected):
            return NoEffect()
        description = f"steps.{self._counter.step} changed by {change:g}, not by {expected:g}"
        if expected and 0 <= change / expected < 1:
            return Unverified(Transient(f"Control failed: after an approved call, {description}.", count.exchange))
        return Effect(description, count.exchange)


def _is_close(first: float, second: float) -> bool:
    return abs(first - second) <= _TOLERANCE


def _select_rows(count: CountResult, record: Record) -> CountResult:
    """Keep the rows that name `record`. A short id in the column `id` is more likely the row's own."""
    ignored_columns = (None,) if len(str(record.id)) >= MIN_DISTINCTIVE_ID_LENGTH else (None, "", "id", "_id", "number")
    rows = [row for row in count.rows if record.marker in str(row) or find_row_id(row, record) not in ignored_columns]
    return replace(count, total=len(rows), rows=tuple(rows))
