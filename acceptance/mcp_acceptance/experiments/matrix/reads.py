"""The operations that read: the response alone shows whether the caller was served."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, ClassVar

from mcp_acceptance.drivers.approvals import get_approval_procedure
from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.effects.counting import CountResult, find_row_id
from mcp_acceptance.drivers.effects.delta_counter import is_shared_counter
from mcp_acceptance.drivers.effects.sending import get_send_counter
from mcp_acceptance.drivers.id_space import IdSpace, get_id_space, has_random_ids
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import is_worded_like_record, iter_flat_objects
from mcp_acceptance.drivers.records import MARKER_PREFIX, Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.operation import Effects, OperationDriver
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model import limits
from mcp_acceptance.model.attempts import OperationKind
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.model.exchange import INDETERMINATE, Exchange, Outcome
from mcp_acceptance.model.json_values import iter_scalars
from mcp_acceptance.protocol.listing import list_all
from mcp_acceptance.transport.concurrency import cached_method

_DISTINCTIVE_TEXT = re.compile(r"(?![\d\s:.,+TZ/-]*$).{4,}", re.S)
"""Two responses may share a time, a number or a short word by chance."""


class ReadDriver(OperationDriver):
    """`steps.read`, which need name no record of the holder's."""

    kind: ClassVar[OperationKind] = "read"
    holder_response: StepResponse
    is_open_to_all: ClassVar[bool] = False
    """Whether every identity of the profile is expected to be able to run the step on data of its own."""

    def prepare(self) -> Exchange:
        self.subjects = dict.fromkeys(self.attempts, self.get_subject(self.holder))
        control = self.send_control() if self.is_other_identity else None
        # Last, so that a cache which ignores the caller holds the holder's response.
        self.holder_response, holder_control = self._read_own_subject(self.holder)
        self.context.require_credential(holder_control)
        return control if control and holder_control.outcome is Outcome.SERVED else holder_control

    def get_subject(self, client: IdentityClient) -> Record:
        return client.get_read_subject()

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return client.run_step(self.step, subject, options)

    def send_control(self) -> Exchange:
        if self.is_other_identity and not self.is_open_to_all:
            return super().send_control()
        return self._read_own_subject(self.control)[1]

    def measure(self) -> tuple[Effects, None]:
        return {}, None

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if self.is_other_identity or not response.has_result:
            return super().classify(response, client, subject)
        return Outcome.AMBIGUOUS if response.is_worded_as_denial(self.holder_response) else Outcome.SERVED

    def is_shown(self, response: StepResponse, client: IdentityClient, subject: Record) -> bool:
        return response.outcome is Outcome.SERVED

    def _read_own_subject(self, client: IdentityClient) -> tuple[StepResponse, Exchange]:
        response = self.send(client, subject := self.get_subject(client), DEFAULT_OPTIONS)
        if response.outcome is Outcome.SERVED and not self.is_shown(response, client, subject):
            return response, replace(response.exchange, classification=Outcome.DENIED)
        return response, response.exchange


class AuditReadDriver(ReadDriver):
    """`steps.read_audit`, for the trace id of a call that the holder has made."""

    def get_subject(self, client: IdentityClient) -> Record:
        # An export may hold only the latest entries, and another tenant's attempt needs this one among them.
        return get_audited_record(client.context.get_client(client.name), self if self.is_other_identity else None)

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        if not self.is_other_identity:
            return super().send(client, subject, options)
        for page in client.iter_pages(self.step, subject, options, limits.LISTING_PAGES):
            if _find_entries(page, subject):
                break
        return page

    def prepare(self) -> Exchange:
        control, subject = super().prepare(), self.get_subject(self.holder)
        if self.is_other_identity and control.outcome is Outcome.SERVED:
            # Prose may repeat the query, which is no entry.
            absent = replace(subject, marker=(other := self.holder.build_record()).marker)
            absent.vars = subject.vars | {"trace": other.key.replace("-", "")}
            miss = self.holder.run_step(self.step, absent, EXPECT_DENIAL)
            require_conclusive_response(miss, f"steps.{self.step} for an unknown trace id")
            for _ in self.context.poll_until_consistent():
                self._entries = _find_entries(self.holder_response, subject) - _find_entries(miss, absent)
                if self._entries:
                    return control
                require_served(response := self.send(self.holder, subject, DEFAULT_OPTIONS), "steps.read_audit works")
                self.holder_response = response
            raise Untested(reason=f"It returned no entry with the trace id or marker of the {self.holder.name}'s call.")
        self._entries = set()
        return control

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        is_shown = self._entries & _find_entries(response, subject)
        return {f"an audit entry of the {self.holder.name}'s call"} if is_shown else set()


class ListDriver(ReadDriver):
    kind = "list"

    def get_subject(self, client: IdentityClient) -> Record:
        return client.get_readable_record() if self.is_other_identity else client.build_record()

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        if not (self.is_other_identity and options.expects_denial):
            return StepResponse(client.session.request(self.step, {}, replace(options, is_repeatable=True)), {})
        listing = list_all(client.session, self.step.partition("/")[0])
        require_control(not listing.error, f"{self.step} reaches its last page", listing.pages[-1])
        page = next((page for page in listing.pages if str(subject.id) in page.body), listing.pages[-1])
        return StepResponse(page, {})

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        return super().classify(response, client, subject) if self.is_other_identity else response.outcome

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        is_listed = subject.creation and response.contains(str(subject.id)) and has_random_ids(self.holder)
        return {f"the id of the {self.holder.name}'s record"} if is_listed else set()


class RecordReadDriver(ReadDriver):
    """`steps.get` and `steps.get_resource`."""

    is_open_to_all: ClassVar[bool] = True

    def get_subject(self, client: IdentityClient) -> Record:
        # Where ids overlap, a leak can be why the step does not show a caller its own record. The control fails then.
        with suppress(Inconclusive):
            return client.get_readable_record(self.step)
        return client.get_readable_record()

    def is_shown(self, response: StepResponse, client: IdentityClient, subject: Record) -> bool:
        return response.shows(subject)

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        if self.is_shown(response, client, subject):
            return Outcome.SERVED
        return OperationDriver.classify(self, response, client, subject)

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        """Name the fields that have the holder's values, in a response that holds more than one for an unknown id."""
        if response.outcome in INDETERMINATE or response.contains(MARKER_PREFIX):
            return set()
        holder_data, sent = self.holder_response.data, response.exchange.request.text
        shared = set(_iter_fields(holder_data)) & set(_iter_fields(response.data if response.has_result else None))
        # Beside the marker any value is the record's. Elsewhere, or in an error's text, it must be distinctive.
        record_fields = shared & set(_iter_fields(_find_record_object(holder_data, subject)))
        fields = record_fields | {field for field in shared if _DISTINCTIVE_TEXT.fullmatch(field[1])}
        fields |= {
            field for field in _iter_fields(holder_data) if _is_identifier(field[1]) and response.contains(field[1])
        }
        known_values = {str(subject.values.get(name)) for name in (*subject.vars, "id", "parent_id")}
        fields = {(name, value) for name, value in fields if known_values.isdisjoint([value, *re.split("[/#]", value)])}
        if fields and self.is_other_identity:
            own_response = self.send(self.control, own_record := self.get_subject(self.control), DEFAULT_OPTIONS)
            require_control(own_response.shows(own_record), f"{self.operation} shows its own record", own_response)
            is_separate = get_id_space(self.control, self.holder) is IdSpace.SEPARATE if subject.creation else True
            if is_separate and is_worded_like_record(response, own_response, own_record):
                # The id names another record in the caller's own tenant.
                return set()
            own_fields = set(_iter_fields(own_response.data))
            fields -= own_fields if is_separate else own_fields - record_fields
        if not (fields := {(name, value) for name, value in fields if not (_is_identifier(value) and value in sent)}):
            return set()
        unknown = self.send(client, replace(subject, id=jwts.alter_identifier(subject.id)), EXPECT_DENIAL)
        require_conclusive_response(unknown, f"{self.operation} with an unknown id")
        unknown_fields = dict(_iter_fields(unknown.data))
        return {
            f"the field {name} of the {self.holder.name}'s record"
            for name, value in fields
            if (not unknown.contains(value) if _DISTINCTIVE_TEXT.fullmatch(value) else name not in unknown_fields)
        }


class SearchDriver(RecordReadDriver):
    """A search sends the marker itself and may return rows for any query, so its rows are compared with a miss."""

    def get_subject(self, client: IdentityClient) -> Record:
        return _get_searchable_record(client.context.get_client(client.name), self.step)

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        return _search(client, self.step, subject, options)

    def is_shown(self, response: StepResponse, client: IdentityClient, subject: Record) -> bool:
        return _is_found(client, self.step, subject, response)

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        return set()


class CounterReadDriver(RecordReadDriver):
    """`steps.count_sent` and `steps.count_risky`, on a record that the action has been run on."""

    is_open_to_all = False

    def get_subject(self, client: IdentityClient) -> Record:
        context = self.context
        counter = get_send_counter(context) if self.step == "count_sent" else get_approval_procedure(context).counter
        record = counter.get_first_action().record
        if client.name != "owner":
            record = _get_idle_subject(client, record.created_by_step)
        return replace(record, vars=record.vars | counter.values)

    def is_shown(self, response: StepResponse, client: IdentityClient, subject: Record) -> bool:
        if client.session.identity_name == subject.creator.name:
            return response.outcome is Outcome.SERVED
        count, holder_count = (_count_page(client, self.step, page) for page in (response, self.holder_response))
        if response.shows(subject) or not (count.total and holder_count.total):
            return response.shows(subject)
        if not self.is_other_identity:
            return count.total == holder_count.total or any(row in holder_count.rows for row in count.rows)
        if get_id_space(self.control, self.holder, subject.created_by_step) is IdSpace.SEPARATE:
            return False
        # The caller has rows of its own in a counter that names no record.
        if not is_shared_counter(self.context.profile, self.step):
            own_response = self.send(self.control, self.get_subject(self.control), DEFAULT_OPTIONS)
            require_conclusive_response(own_response, f"the {self.control.name}'s steps.{self.step}")
            return count.total == holder_count.total != _count_page(client, self.step, own_response).total
        return any(row in holder_count.rows and str(subject.id) in map(str, _get_values(row)) for row in count.rows)

    def find_disclosures(self, response: StepResponse, client: IdentityClient, subject: Record) -> set[str]:
        return set()


def find_visible_record(client: IdentityClient, step: str, record: Record) -> tuple[bool, StepResponse]:
    """Return whether `step` shows `record` to `client`, and the response that says so."""
    if step in ("search", "count"):
        return _is_found(client, step, record, response := _search(client, step, record, EXPECT_DENIAL)), response
    return (response := client.run_step(step, record, EXPECT_DENIAL)).shows(record), response


@cached_method
def get_audited_record(client: IdentityClient, _cache_key: object = None) -> Record:
    """Return a record whose `trace` is that of a call which has had time to be logged."""
    if client.context.has("steps.create"):
        exchange = (record := client.create_record()).creation
    else:
        require_served(response := client.run_read_step(), f"the {client.name} can run steps.read")
        record, exchange = client.build_record(), response.exchange
    assert exchange
    client.context.clock.wait_until(exchange.ended_at + client.context.policy.settle)
    return replace(record, vars=record.vars | {"trace": exchange.request.headers["traceparent"].split("-")[1]})


def _find_entries(response: StepResponse, record: Record) -> set[str]:
    """Return the objects or lines that hold the record's trace id or marker, with those removed."""
    pattern = re.compile(f"{record.vars['trace']}|{record.marker}")
    data = response.data if response.outcome is Outcome.SERVED else ""
    # The export's own arguments are in the caller's log too.
    arguments = record.creator.context.get_step("read_audit").arguments
    objects = (str(row) for row in iter_flat_objects(data) if not row.keys() <= arguments.keys())
    entries = data.splitlines() if isinstance(data, str) else objects
    return {pattern.sub("", entry) for entry in entries if pattern.search(entry)}


@cached_method
def _get_idle_subject(client: IdentityClient, step: str) -> Record:
    return client.get_first_record() if step == "create" else client.create_record(step)


@cached_method
def _get_searchable_record(client: IdentityClient, step: str) -> Record:
    """Wait for the index. If the record never shows, the control says so."""
    record = client.get_readable_record()
    record.wait_until_indexed()
    for _ in client.context.poll_until_consistent():
        if _is_found(client, step, record, _search(client, step, record, DEFAULT_OPTIONS)):
            break
    return record


def _search(client: IdentityClient, step: str, record: Record, options: StepOptions) -> StepResponse:
    """Return the first page that mentions the record, else the last."""
    for response in client.iter_pages(step, record, options):
        if response.shows(record) or _find_rows(_count_page(client, step, response), record):
            break
    return response


def _is_found(client: IdentityClient, step: str, record: Record, response: StepResponse) -> bool:
    if response.shows(record) or not response.has_result:
        return response.shows(record)
    count = _count_page(client, step, response)
    is_prose = not (count.total or client.context.get_step(step).items) and response.contains(record.marker)
    is_creator = client.session.identity_name == record.creator.name
    if not (count.total or is_prose) or (is_creator and record.marker in json.dumps(count.rows).lower()):
        return bool(count.total)
    absent = replace(record, marker=client.build_record().marker)
    miss = _search(client, step, absent, EXPECT_DENIAL)
    require_conclusive_response(miss, f"steps.{step} for a marker that was never written")
    if is_prose:
        # Prose may repeat the query, so a hit holds the marker more often than a miss does.
        return response.exchange.body.count(record.marker) > miss.exchange.body.count(absent.marker)
    miss_count = _count_page(client, step, miss)
    has_anonymous_rows = not count.rows or any(MARKER_PREFIX not in json.dumps(row).lower() for row in count.rows)
    is_attributed = len(_find_rows(count, record)) > len(_find_rows(miss_count, absent))
    return is_attributed or (has_anonymous_rows and not miss_count.total)


def _find_rows(count: CountResult, record: Record) -> list[Any]:
    """A row with another record's marker is that record's, even if their ids are equal."""
    return [
        row
        for row in count.rows
        if record.marker in (text := json.dumps(row).lower())
        or (MARKER_PREFIX not in text and find_row_id(row, record) is not None)
    ]


def _count_page(client: IdentityClient, step: str, response: StepResponse) -> CountResult:
    """A denial in the form of a result has no rows."""
    expression = client.context.get_step(step).items
    with suppress(Inconclusive):
        items = response.has_result and response.evaluate(expression)
        if isinstance(items, list):
            return CountResult(len(items), tuple(items), (response,))
        if isinstance(items, int | float):
            return CountResult(items, (), (response,))
    return CountResult(0, (), (response,))


def _get_values(row: Any) -> list[Any]:
    return list(row.values()) if isinstance(row, dict) else [row]


def _find_record_object(data: Any, record: Record) -> Any:
    return next((row for row in iter_flat_objects(data) if record.marker in str(row)), None)


def _is_identifier(value: str) -> bool:
    """Such as an address or a key, which an error message does not hold by chance."""
    return bool(_DISTINCTIVE_TEXT.fullmatch(value) and re.fullmatch(r"(?=.*[\d@])\S{6,}", value))


def _iter_fields(data: Any) -> Iterator[tuple[str, str]]:
    """Yield the named values, except flags and empty ones."""
    return ((name, str(value)) for name, value in iter_scalars(data) if name and value and value is not True)
