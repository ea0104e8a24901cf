"""A seeded sequence of operations on a few keys. The model: each key has written its first payload, once."""

import random
from dataclasses import dataclass, field, replace

from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.idempotency.counted_write import (
    REPLAY,
    Write,
    count_writes,
    get_baseline,
    has_natural_key,
    reserve_within_retention,
)
from mcp_acceptance.experiments.idempotency.disconnects import DISCONNECTS, lose_and_retry, write_and_disconnect
from mcp_acceptance.experiments.idempotency.record_types import write_experiment
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.writes import CountedWrite

_KEY_COUNT = 3
_GENERATED_OPERATION_COUNT = 7
_MAX_CALLS = 3 * _KEY_COUNT + _GENERATED_OPERATION_COUNT + 1


@dataclass(frozen=True)
class KeyHistories:
    first_payloads: tuple[CountedWrite, ...]
    changed_payloads: tuple[CountedWrite, ...]


@dataclass
class _Key:
    record: Record
    history: list[str]
    changed_record: Record | None = None
    responses: list[StepResponse] = field(default_factory=list)

    def replay(self, *, reverses_keys: bool = False) -> None:
        self.history.append("a reordered replay" if reverses_keys else "a replay")
        self.responses.append(
            self.record.creator.write_record(self.record, replace(REPLAY, reverses_keys=reverses_keys))
        )

    def change_payload(self) -> None:
        self.history.append("a changed payload")
        self.changed_record = self.changed_record or self.record.creator.build_record(key=self.record.key)
        self.responses.append(self.record.creator.write_record(self.changed_record, REPLAY))

    def build_write(self, record: Record) -> Write:
        return Write(", ".join(self.history), record, self.responses)


@write_experiment()
def KEY_HISTORIES(context: RevisionContext) -> KeyHistories:
    baseline = get_baseline(context)
    generator, can_change = random.Random(context.run.seed), not has_natural_key(context)
    with reserve_within_retention(context, _MAX_CALLS):
        keys = [_Key(context.owner.create_record(), ["a write"])]
        for loss in generator.sample(DISCONNECTS, _KEY_COUNT - 1):
            write = lose_and_retry(context, baseline, loss)
            require_control(
                write.responses[0].outcome is not Outcome.THROTTLED, "a retry is answered", *write.responses
            )
            keys.append(_Key(write.record, [write.description]))
        for key in generator.choices(keys, k=_GENERATED_OPERATION_COUNT):
            match generator.choice(["replay", "disconnect", "change"]):
                case "change" if can_change:
                    key.change_payload()
                case "disconnect":
                    key.history.append("a disconnect during a replay")
                    write_and_disconnect(baseline, key.record, generator.choice(DISCONNECTS))
                case _:
                    key.replay(reverses_keys=generator.choice([False, True]))
        if can_change and not any(key.changed_record for key in keys):
            keys[0].change_payload()
        # A key that the target has forgotten shows only when it is used again.
        for key in keys:
            key.replay()
    changes = [key.build_write(key.changed_record) for key in keys if key.changed_record]
    counted = count_writes([*(key.build_write(key.record) for key in keys), *changes])
    return KeyHistories(counted[:_KEY_COUNT], counted[_KEY_COUNT:])
