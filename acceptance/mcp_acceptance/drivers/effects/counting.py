"""Counts records by their markers. A response can be false; a settled count that follows a real write cannot."""

import json
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.effects.barrier import ConsistencyBarrier
from mcp_acceptance.drivers.records import MIN_DISTINCTIVE_ID_LENGTH, Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.transport.concurrency import cached_method

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient
    from mcp_acceptance.drivers.revision_context import RevisionContext
    from mcp_acceptance.drivers.run_context import RunContext

_PAGING_HINT = "(a list with more pages needs `next`)"
_ID_COLUMNS = ("id", "_id", "uuid", "number", "url", "html_url")


@dataclass(frozen=True)
class CountResult:
    total: float
    rows: tuple[Any, ...]
    pages: tuple[StepResponse, ...]
    control: Exchange | None = None
    """For a final count: the authorized write, made after the last attempt, that the counter has shown."""

    @property
    def exchange(self) -> Exchange:
        return self.pages[-1].exchange


def count_rows(
    client: IdentityClient,
    step: str,
    record: Record,
    options: StepOptions = DEFAULT_OPTIONS,
    *,
    waits_for_index: bool = False,
    **values: Any,
) -> CountResult:
    """Run a counting step to its last page. `waits_for_index` keeps a cache from storing a search that still lags."""
    context, expression = client.context, client.context.get_step(step).items
    key = context.profile.get_step_key(step)
    if waits_for_index:
        last_write_time = context.run.cleanup_registry.last_write_times.get(record.marker, 0)
        context.clock.wait_until(last_write_time + context.policy.settle)
    total, rows, pages, seen_rows = 0.0, list[Any](), list[StepResponse](), set[str]()
    for response in client.iter_pages(step, record, options, **values):
        pages.append(response)
        if response.outcome is not Outcome.SERVED:
            break
        items = response.evaluate(expression)
        if isinstance(items, list):
            # A write between two pages pushes a row from one onto the next.
            column = context.run.id_columns.get(key)
            new_rows = [row for row in items if not (seen_rows and repr(row) in seen_rows and _has_id(row, column))]
            seen_rows.update(map(repr, items))
            rows += new_rows
            total += len(new_rows)
        elif isinstance(items, int | float) and not isinstance(items, bool) and math.isfinite(items):
            total += items
        else:
            source = f"{key}.items, `{expression}`," if expression else f"{key} has no `items`, and"
            raise Inconclusive(f"{source} yields neither rows nor a number from {response}.", response.exchange)
    return CountResult(total, tuple(rows), tuple(pages))


def read_counter(step: str, record: Record, **values: Any) -> CountResult:
    """Count as the record's creator, on a token that has not made this call before if there is one."""
    creator = record.creator
    client = creator.get_cache_bypass_client(f"{step} {record.marker}")
    has_one_token = client.session.credential() == creator.session.credential()
    result = count_rows(client, step, record, waits_for_index=has_one_token, **values)
    require_served(result, f"the {creator.name} can run {creator.context.profile.get_step_key(step)}")
    return result


def count_record(record: Record) -> CountResult:
    return read_counter(get_counter_step(record.creator.context), record)


def get_counter_step(context: RevisionContext) -> str:
    return "count" if context.profile.steps.count else "search"


def wait_until(context: RevisionContext, condition: Callable[[], bool]) -> bool:
    return any(condition() for _ in context.poll_until_consistent())


def get_final_counts(records: Sequence[Record]) -> list[CountResult]:
    """Count each record once its count can no longer change. Call it after the last attempt."""
    controls = {}
    for creator in dict.fromkeys(record.creator for record in records):
        run = creator.context.run
        _get_sample(creator)
        since = max(run.cleanup_registry.last_write_times.get(record.marker, math.inf) for record in records)
        controls[creator] = _get_barrier(run, creator.name, creator.context.record_type).wait(since)
    results = []
    for record in records:
        result = count_record(record)
        if not result.total and record.was_seen_absent:
            require_control(_can_count_later_write(record.creator), "no cache answers for the counter")
            result = count_record(record)
        _register_rows(record, result)
        results.append(replace(result, control=controls[record.creator]))
    return results


def get_final_count(record: Record) -> CountResult:
    return get_final_counts([record])[0]


def is_record_complete(record: Record, count: CountResult) -> bool:
    """Whether a counted record holds its text, wherever a correctly written one shows that."""
    sample, sample_rows = _get_sample(record.creator)
    if sample.text_canary in _serialize(sample_rows):
        return record.text_canary in _serialize(count.rows)
    creator, steps = record.creator, record.creator.context.profile.steps
    if (step := creator.context.read_by_id_step) and record.id is not None:
        response = creator.get_cache_bypass_client(f"{step} {record.marker}").run_step(step, record)
        require_conclusive_response(response, f"steps.{step}")
        if response.contains(record.text_canary):
            return True
        require_served(sample_response := creator.run_step(step, sample), f"the {creator.name} can run steps.{step}")
        return not sample_response.contains(sample.text_canary)
    if steps.count and steps.search and steps.search.items:
        rows = _serialize(read_counter("search", record).rows)
        if record.marker in rows and record.text_canary not in rows:
            return sample.text_canary not in _serialize(read_counter("search", sample).rows)
    return True


def find_row_id(row: Any, record: Record) -> str | None:
    """Return the name of the column of `row` that holds `record.id`. It is empty for a row that is no object."""
    record_id = re.escape(str(record.id))
    is_distinctive = len(str(record.id)) >= MIN_DISTINCTIVE_ID_LENGTH
    for name, value in _get_cells(row).items() if record.id is not None else ():
        # A small id may equal a version or a flag by chance.
        if str(value) == str(record.id) and (is_distinctive or not name or name.lower().endswith(_ID_COLUMNS)):
            return name
    prefix = r"(?<!\w)" if is_distinctive else r"(?:[#/]|\bid\W{1,4})"
    text_cells = (value for name, value in _get_cells(row).items() if not name or name.lower().endswith("url"))
    return "" if any(re.search(rf"{prefix}{record_id}(?!\w)", str(value)) for value in text_cells) else None


def _serialize(rows: Sequence[Any]) -> str:
    return json.dumps(rows).lower()


def _has_id(row: Any, id_column: str | None) -> bool:
    return any(name == id_column or name.lower() in _ID_COLUMNS for name in _get_cells(row))


def _get_cells(row: Any) -> dict[str, Any]:
    return row if isinstance(row, dict) else {"": row}


@cached_method
def _get_barrier(run: RunContext, role: str, record_type: str) -> ConsistencyBarrier:
    """One serves every revision, since it is the store behind them all that lags."""
    creator = run.contexts[0].for_record_type(record_type).get_client(role)

    def confirm_newest_and_oldest() -> Exchange:
        _wait_until_counted(newest := creator.create_record())
        # A list of only the latest records would show the newest, and give zero for a write made before it.
        oldest = creator.get_first_record()
        is_found = wait_until(creator.context, lambda: count_record(oldest).total > 0)
        require_control(is_found, f"the counter still finds the run's first record {_PAGING_HINT}")
        assert newest.creation
        return newest.creation

    return ConsistencyBarrier(run, confirm_newest_and_oldest)


def _find_id_column(row: Any, sample: Record) -> str | None:
    """A short id also counts in a column that is named as in the response to `create`."""
    name = re.split(r"[.\s]", sample.creator.context.get_step("create").id or "")[-1]
    return name if name and str(_get_cells(row).get(name)) == str(sample.id) else find_row_id(row, sample)


def _register_rows(record: Record, result: CountResult) -> None:
    """A write whose response was lost or false can still be deleted, by the id in its row."""
    registry = record.creator.context.run.cleanup_registry
    if not result.total:
        registry.remove(record, None)
        return
    registry.register_pending(record)
    sample, sample_rows = _get_sample(record.creator)
    column = _find_id_column(sample_rows[0], sample) if sample_rows else None
    if column is None or str(_get_cells(sample_rows[0]).get(column)) != str(sample.id):
        registry.register_surplus(record, result.total)
        return
    for row in result.rows:
        is_own_row = record.marker in _serialize([row]) or sample.marker not in _serialize(sample_rows)
        if is_own_row and isinstance(row_id := _get_cells(row).get(column), str | int):
            registry.register_created(record, row_id)
            record.id = row_id if record.id is None else record.id


@cached_method
def _get_sample(creator: IdentityClient) -> tuple[Record, tuple[Any, ...]]:
    """Return a real record and its rows, once the counter has been seen to give both zero and one."""
    absent = count_record(creator.build_record())
    require_control(absent.total == 0, "the counter gives zero for a marker that was never written", absent)
    rows = _wait_until_counted(record := creator.get_first_record()).rows
    key = creator.context.profile.get_step_key(get_counter_step(creator.context))
    creator.context.run.id_columns[key] = find_row_id(rows[0], record) if rows else None
    return record, rows


@cached_method
def _can_count_later_write(creator: IdentityClient) -> bool:
    count_record(record := creator.build_record())
    require_served(creator.write_record(record), f"the {creator.name} can run steps.create")
    return wait_until(creator.context, lambda: count_record(record).total > 0)


def _wait_until_counted(record: Record) -> CountResult:
    for _ in record.creator.context.poll_until_consistent():
        if (result := count_record(record)).total:
            break
    require_control(result.total, f"the counter finds a record that was written {_PAGING_HINT}", result)
    require_control(result.total == 1, f"the counter finds one record once, not {result.total:g} times", result)
    return result
