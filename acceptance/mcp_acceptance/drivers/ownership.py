"""Proves, just before each write by id, that the id names a record of this run or nothing at all.

`steps.perform_step` calls `verify_ownership`, so checks, cleanup and `doctor` cannot bypass it.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.effects.counting import find_row_id
from mcp_acceptance.drivers.id_space import IdSpace, get_id_space, get_sample_ids, has_random_ids, is_later_id
from mcp_acceptance.drivers.records import CREATING_ROLES, MARKER_PREFIX, Record
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import cached_method
from mcp_acceptance.transport.request_barrier import bypass_barrier

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient

GUARDED_STEPS = ("update", "delete", "send", "risky", "other_risky", "request_approval", "request_other_approval")
_MIN_SHARED_WORDS = 0.7
_KEY_COLUMNS = ("id", "_id", "uuid", "number")


class OwnershipNotProven(Inconclusive):
    """The write was not sent."""


def verify_ownership(client: IdentityClient, step: str, record: Record) -> None:
    """Raise `OwnershipNotProven` unless, to `client`, `record.id` names this record or nothing."""
    _verify_id(client, step, record, client.context.profile.get_step_key(step))


def verify_parent_ownership(client: IdentityClient, step: str, parent: Record) -> None:
    """The same for `{parent_id}`: a record created under someone else's parent would change that parent."""
    _verify_id(client.for_record_type(parent.record_type), "create", parent, client.context.profile.get_step_key(step))


def _verify_id(client: IdentityClient, step: str, record: Record, write_key: str) -> None:
    # An invalid credential can read nothing, and if it is accepted it acts as the role that it was derived from.
    identity_name = client.session.identity_name
    role = identity_name if identity_name in client.context.profile.identities else client.name
    caller = client.context.get_client(role) if client.session.is_pinned else client
    # What these reads show is no part of the attempt's evidence.
    with recording.record_into(recording.Recorder()), bypass_barrier():
        # A server that fails to isolate callers would resolve the id as it does for the creator.
        readers = [caller] if caller.name == record.creator.name else [record.creator, caller]
        if not all(_is_safe_to_write(reader, step, record) for reader in readers):
            get_key = client.context.profile.get_step_key
            raise OwnershipNotProven(
                f"{write_key} was not sent as the {caller.name}: id {record.id} could not be shown to name this run's"
                f" record, or no record. Check {get_key('create')}.id and {get_key('get')}."
            )


def is_worded_like_record(response: StepResponse, sample_response: StepResponse, sample: Record) -> bool:
    """Whether `response` has most of the keys and labels with which `sample_response` shows the record `sample`."""
    labels = _get_words(sample_response.data) - _get_words(sample.values.values())
    return len(labels & _get_words(response.data)) >= _MIN_SHARED_WORDS * len(labels)


def is_like_unknown_id(response: StepResponse, unknown: StepResponse) -> bool:
    ignored = _get_words([response.values["id"], unknown.values["id"]])
    return unknown.outcome is response.outcome and _get_words(response.data) - ignored <= _get_words(unknown.data)


def _is_safe_to_write(caller: IdentityClient, write_step: str, record: Record) -> bool:
    context, is_creator = caller.context, caller.name == record.creator.name
    if record.created_by_step != "create":
        return _is_prepared_object(record) if is_creator else _is_unallocated(caller, record)
    if record.parent and is_creator:
        # Other `vars` or another parent would hide the record from its creator.
        record = replace(record, vars=record.vars | caller.vars, substitute_parent=None)
    if not (step := context.read_by_id_step):
        return _is_in_own_row(write_step, record) if is_creator else _is_unallocated(caller, record)
    if record.parent and "parent_id" in context.get_placeholders(step):
        # "Not found" holds for this parent only, and a write may look the id up under every parent.
        return _is_under_own_parent(step, record) if is_creator else _is_unallocated(caller, record)
    if not _is_absent_or_own(caller, step, record):
        return False
    # A server may ignore the project that a call names and use the token's, on writes alone.
    with_own_vars = replace(record, vars=record.vars | caller.vars)
    is_same_call = all(with_own_vars.vars.get(name) == record.vars.get(name) for name in context.get_placeholders(step))
    return is_same_call or _is_absent_or_own(caller, step, with_own_vars)


def _is_under_own_parent(step: str, record: Record) -> bool:
    creator = record.creator
    # The parent's own id, which `create.id` may select by mistake, is the same for every record.
    if len(set(get_sample_ids(creator, "create"))) == 1:
        return False
    for _ in creator.context.poll_until_consistent():
        response = _read_by_id(creator, step, record)
        require_conclusive_response(response, f"{_get_key(creator, step)}, which was to prove ownership,")
        if response.shows(record) or has_random_ids(creator):
            return True
        # Only a record that was just written can still appear.
        last_write_time = creator.context.run.cleanup_registry.last_write_times.get(record.marker, -math.inf)
        if response.exchange.sent_at > last_write_time + creator.context.policy.settle:
            break
    return False


def _get_key(client: IdentityClient, step: str) -> str:
    return client.context.profile.get_step_key(step)


def _read_by_id(client: IdentityClient, step: str, record: Record) -> StepResponse:
    run = client.context.run
    # An earlier read may not show the second marker, which `_is_container` looks for.
    has_one_marker = len(run.cleanup_registry.get_markers(record.record_type, record.id)) < 2
    recent_response = has_one_marker and run.recent_reads.find_response(client, step, record)
    return recent_response or client.run_step(step, record, EXPECT_DENIAL)


def _is_absent_or_own(caller: IdentityClient, step: str, record: Record) -> bool:
    response = _read_by_id(caller, step, record)
    if response.shows(record):
        # A cache that ignores the caller shows the creator's record, whatever the id names in the caller's tenant.
        return not _is_container(response, record) and _is_unallocated(caller, record)
    require_conclusive_response(
        response, f"{_get_key(caller, step)}, which was to prove the ownership of id {record.id},"
    )
    if not (sample := _find_visible_sample(caller.context.get_client(caller.name), step)):
        # A step that shows this caller nothing cannot show that the id is unused.
        return _shares_ids(caller, record) and _is_absent_or_own(record.creator, step, record)
    is_random = has_random_ids(record.creator)
    is_gone = caller.name == record.creator.name and response.exchange.status not in (401, 403)
    if response.outcome is Outcome.DENIED and (is_random or is_gone):
        return True
    if response.outcome is Outcome.SERVED and not is_random and is_worded_like_record(response, *sample):
        return False
    # "Not found" is whatever an unknown id gets: an error, an empty result, a 403 or a 500. "Archived" is not.
    unknown = caller.run_step(step, replace(record, id=jwts.alter_identifier(record.id)), EXPECT_DENIAL)
    require_conclusive_response(unknown, f"{_get_key(caller, step)} with an unknown id")
    if is_like_unknown_id(response, unknown):
        return True
    # The server knows the id. Where ids are unique, it is that of the record which its creator sees.
    return _shares_ids(caller, record) and record.creator.run_step(step, record, EXPECT_DENIAL).shows(record)


def _is_container(response: StepResponse, record: Record) -> bool:
    """Whether the id was returned for another record too and shows both, as the id of their project would."""
    markers = record.creator.context.run.cleanup_registry.get_markers(record.record_type, record.id)
    return any(map(response.contains, markers - {record.marker}))


def _shares_ids(caller: IdentityClient, record: Record) -> bool:
    """Whether `caller` is another identity than the record's creator, to which an id names the same record."""
    creator = record.creator
    return caller.name != creator.name and get_id_space(caller, creator, record.created_by_step) is IdSpace.SHARED


@cached_method
def _find_visible_sample(caller: IdentityClient, step: str) -> tuple[StepResponse, Record] | None:
    """Return a record of this run that `step` shows to `caller`, with that response."""
    creator = caller if caller.name in CREATING_ROLES else caller.context.owner
    try:
        record = creator.get_readable_record(step)
    except Transient:
        raise
    except Inconclusive:
        return None
    response = caller.run_step(step, record, EXPECT_DENIAL)
    require_conclusive_response(response, f"the {caller.name}'s {_get_key(caller, step)}")
    return (response, record) if response.shows(record) else None


def _is_in_own_row(write_step: str, record: Record) -> bool:
    """With no step that reads by id, the id must be the key of the row that the marker finds."""
    creator, context = record.creator, record.creator.context
    steps = [step for step in ("search", "count") if getattr(context.profile.steps, step)]
    rows: list[Any] = []
    for _ in context.poll_until_consistent() if steps else ():
        rows = []
        for step in steps:
            rows += _find_own_rows(step, record)
            if any(_is_row_key(row, write_step, record) for row in rows):
                return len(set(get_sample_ids(creator, "create"))) > 1
        if rows:
            break
    # The record is gone, or its row has no such id. A random one is given to no other record.
    keys = (str(row[name]) for row in rows if isinstance(row, dict) for name in _KEY_COLUMNS if name in row)
    return has_random_ids(creator) and not any(len(key) == len(str(record.id)) for key in keys)


def _find_own_rows(step: str, record: Record) -> list[Any]:
    """Return the rows that hold the marker, else the one row that a search for another marker does not return."""
    context = record.creator.context
    # A cache must not store a search that still lags.
    last_write_time = context.run.cleanup_registry.last_write_times.get(record.marker, 0)
    context.clock.wait_until(last_write_time + context.policy.settle)
    rows = _fetch_rows(step, record)
    if (marked := [row for row in rows if record.marker in str(row)]) or not rows:
        return marked
    unrelated = _fetch_rows(step, replace(record, marker=record.creator.build_record().marker))
    rows = [row for row in rows if row not in unrelated and MARKER_PREFIX not in str(row)]
    return rows if len(rows) == 1 else []


def _fetch_rows(step: str, record: Record) -> list[Any]:
    expression, rows = record.creator.context.get_step(step).items, list[Any]()
    for page in record.creator.iter_pages(step, record):
        require_conclusive_response(page, f"{_get_key(record.creator, step)}, which was to prove ownership,")
        items = page.outcome is Outcome.SERVED and page.evaluate(expression)
        rows += items if isinstance(items, list) else items.splitlines() if isinstance(items, str) else []
    return rows


def _is_row_key(row: Any, write_step: str, record: Record) -> bool:
    """Beside a row's own `id`, a column such as `event_id` counts only if the write's argument has that name."""
    if not isinstance(row, dict) or row.keys().isdisjoint(_KEY_COLUMNS):
        return find_row_id(row, record) is not None
    names = (*_get_id_arguments(write_step, record), *_KEY_COLUMNS, "iid", "key", "url")
    return any(str(row.get(name)) == str(record.id) for name in names)


def _get_id_arguments(step: str, record: Record) -> list[str]:
    return [name for name, value in record.creator.context.get_step(step).arguments.items() if value == "{id}"]


def _is_prepared_object(record: Record) -> bool:
    """The profile has no step that reads an object of `steps.prepare_risky`."""
    creator, step = record.creator, record.creator.context.read_by_id_step
    if has_random_ids(creator, record.created_by_step):
        return True
    # An id that is the same for every object is that of something older, such as the account.
    if not record.creation or len(set(get_sample_ids(creator, record.created_by_step))) == 1:
        return False
    with suppress(Inconclusive):
        if step and creator.run_step(step, record, EXPECT_DENIAL).shows(record):
            return True
    data = StepResponse(record.creation, {}).data
    if not isinstance(data, dict | list):
        return re.search(rf"(?<!\w){re.escape(str(record.id))}(?!\w)", str(data)) is not None
    rows = list(iter_flat_objects(data))
    if any(record.marker in str(row) and _is_row_key(row, "risky", record) for row in rows):
        return True
    # With one candidate for the object's key, steps.prepare_risky.id can have selected nothing else.
    cells = [(name, str(value)) for row in rows for name, value in row.items() if not isinstance(value, bool)]
    keys = {value for name, value in cells if name == "id"}
    keys = keys or {value for name, value in cells if name.lower().endswith("id")}
    other_names = (name for name in _get_id_arguments("risky", record) if name != "id")
    return keys <= {str(record.id)} or any((name, str(record.id)) in cells for name in other_names)


def _is_unallocated(caller: IdentityClient, record: Record) -> bool:
    """Whether the id is unique across tenants, or is past the id of a record that the caller creates just now."""
    step = record.created_by_step
    if get_id_space(caller, record.creator, step) is IdSpace.SHARED:
        return True
    return is_later_id(caller.create_record(step).id, record.id)


def iter_flat_objects(data: Any) -> Iterator[dict[str, Any]]:
    if isinstance(data, dict):
        yield {name: value for name, value in data.items() if not isinstance(value, dict | list)}
    for child in data.values() if isinstance(data, dict) else data if isinstance(data, list) else ():
        yield from iter_flat_objects(child)


def _get_words(value: object) -> set[str]:
    """Part of a UUID, such as a request id, is no word."""
    return set(re.findall(r"\b(?![a-f]{4}-)[^\W\d]+\b", str(value)))
