"""Reads the state of a record field by field, so that the effect of an arbitrary write can be seen."""

import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from mcp_acceptance.drivers.effects.counting import count_record
from mcp_acceptance.drivers.effects.read_back import read_back, require_usable_read
from mcp_acceptance.drivers.ownership import iter_flat_objects
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.transport.concurrency import cached_method

# Longer than the resolution of a timestamp in seconds.
_VOLATILITY_INTERVAL = 1.1

type View = tuple[str, str]
"""A record type and a reading step. With a nested type, the step lists the record's children."""
type Field = tuple[View | None, str]
"""A view, or None for the record itself, and a path in its result."""


@dataclass(frozen=True)
class Snapshot:
    values: dict[Field, list[str]]
    exchanges: dict[View | None, Exchange]
    is_shown: bool
    row_count: float
    """How many rows hold the marker, if a view counts them."""

    def find_changes(self, other: Snapshot) -> set[Field]:
        return {field for field in self.values | other.values if self.values.get(field) != other.values.get(field)}


def iter_values(data: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield each scalar or empty container after its path. The items of a list share one, and prose has one a line."""
    if isinstance(data, dict) and data:
        for name, member in data.items():
            yield from iter_values(member, f"{path}.{name}".lstrip("."))
    elif isinstance(data, list) and data:
        for item in data:
            yield from iter_values(item, path)
    elif isinstance(data, str) and not path:
        yield from ((f"line {number}", line) for number, line in enumerate(data.splitlines(), 1))
    else:
        yield path, str(data)


def get_portable_values(response: StepResponse) -> set[tuple[str, str]]:
    """Return the values of a result with the id and the marker that were sent replaced by placeholders."""
    values = set(iter_values(response.data)) if response.has_result else set()
    for name in ("id", "marker"):
        if (sent := response.values.get(name)) is not None:
            pattern = re.compile(rf"(?<!\w){re.escape(str(sent))}(?!\w)")
            values = {(path, pattern.sub(f"{{{name}}}", value)) for path, value in values}
    return values


def get_dependent_views(context: RevisionContext) -> list[View]:
    """Return the steps that list what belongs to one record: its children, and the actions run on it."""
    views = [
        (context.record_type, step)
        for step in ("count_sent", "count_risky")
        if context.has(f"steps.{step}") and "id" in context.get_placeholders(step)
        if not (context.get_step(step).manual or (context.profile.steps.prepare_risky and step == "count_risky"))
    ]
    for child in map(context.for_record_type, context.profile.records):
        steps = [
            step for step in ("search", "count") if child.has(f"steps.{step}") and getattr(child.profile.steps, step)
        ]
        if child.profile.parent_type == context.record_type:
            views += [(child.record_type, step) for step in steps if "parent_id" in child.get_placeholders(step)][:1]
    return views


def take_snapshot(record: Record, views: Iterable[View]) -> Snapshot:
    context, response, row_count = record.creator.context, read_back(record), 0.0
    results: dict[View | None, tuple[Any, Exchange]] = {
        None: _select_own_data(
            record, response, is_by_id=bool(context.read_by_id_step) or isinstance(response.data, str)
        )
    }
    for view in views:
        if _is_counter(record, view):
            row_count = (count := count_record(record)).total
            results[view] = {"the number of rows": row_count, "rows": list(count.rows)}, count.exchange
        else:
            results[view] = _select_own_data(record, _read_view(record, view), is_by_id=_is_by_id(record, view))
    values: dict[Field, list[str]] = {}
    for source, (data, _) in results.items():
        for path, value in sorted(iter_values(data)):
            values.setdefault((source, path), []).append(value)
    is_shown = response.outcome is Outcome.SERVED and response.contains(record.marker)
    return Snapshot(values, {source: exchange for source, (_, exchange) in results.items()}, is_shown, row_count)


def take_initial_snapshot(record: Record, views: tuple[View, ...]) -> Snapshot:
    """Wait until a new record shows, since its arrival would look like a change."""
    context, is_counted = record.creator.context, any(_is_counter(record, view) for view in views)
    if record.creation and not all(_is_by_id(record, view) for view in views):
        context.clock.wait_until(record.creation.ended_at + context.policy.settle)
    for _ in context.poll_until_consistent():
        if (snapshot := take_snapshot(record, views)).is_shown and (snapshot.row_count or not is_counted):
            break
    require_control(snapshot.is_shown, f"the {record.creator.name} can read its own record", snapshot.exchanges[None])
    return snapshot


@cached_method
def get_volatile_fields(context: RevisionContext, views: tuple[View, ...]) -> set[Field]:
    """Return the fields of a new record that change between two plain reads."""
    first = take_initial_snapshot(record := context.owner.create_record(), views)
    context.clock.wait_until(time.monotonic() + max(context.policy.settle, _VOLATILITY_INTERVAL))
    return first.find_changes(take_snapshot(record, views))


def _is_counter(record: Record, view: View) -> bool:
    return view in ((record.record_type, "search"), (record.record_type, "count"))


def _is_by_id(record: Record, view: View) -> bool:
    return view[0] != record.record_type or "id" in record.creator.context.get_placeholders(view[1])


def _select_own_data(record: Record, response: StepResponse, *, is_by_id: bool) -> tuple[Any, Exchange]:
    """A search may return other records too."""
    data = response.data if response.outcome is Outcome.SERVED else {}
    if not is_by_id:
        rows = data.splitlines() if isinstance(data, str) else iter_flat_objects(data)
        data = [row for row in rows if record.marker in str(row)]
    return data, response.exchange


def _read_view(record: Record, view: View) -> StepResponse:
    record_type, step = view
    client = record.creator.get_cache_bypass_client(f"{view} {record.marker}").for_record_type(record_type)
    subject = record if record_type == record.record_type else client.build_record(parent=record, marker=record.marker)
    response = client.run_step(step, subject, destination=client.context.profile.injection.allowed_destination)
    return require_usable_read(response, client.context.profile.get_step_key(step))
