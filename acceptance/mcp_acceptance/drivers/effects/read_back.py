"""Updates and deletes records, and reads them back to see what happened, whatever the response said."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from mcp_acceptance.drivers.approvals import get_elicitation
from mcp_acceptance.drivers.effects.barrier import ConsistencyBarrier
from mcp_acceptance.drivers.effects.counting import count_record, wait_until
from mcp_acceptance.drivers.effects.record_pool import acquire_record
from mcp_acceptance.drivers.identity_client import IdentityClient, disable_cache_bypass
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model.errors import Untested
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.profile.expressions import is_true
from mcp_acceptance.profile.requirements import RECORD_READERS
from mcp_acceptance.transport.concurrency import cached_method


def run_confirmed_step(
    client: IdentityClient, step: str, record: Record, options: StepOptions = DEFAULT_OPTIONS
) -> StepResponse:
    """Run a write such as `update`, and accept any elicitation that asks to confirm it."""
    return get_elicitation(client.context).run_with_approval(client, record, step, options)


def read_back(record: Record) -> StepResponse:
    """Read as the creator, on a token that has not made this call before."""
    creator, steps = record.creator, record.creator.context.profile.steps
    get_key = creator.context.profile.get_step_key
    if not (step := next((name for name in RECORD_READERS if getattr(steps, name)), None)):
        raise Untested(get_key("get"))
    pages = list(creator.get_cache_bypass_client(f"{step} {record.marker}").iter_pages(step, record))
    response = max(reversed(pages), key=lambda page: (page.shows(record), page.contains(record.marker)))
    return require_usable_read(response, get_key(step))


def require_usable_read(response: StepResponse, step_key: str) -> StepResponse:
    require_conclusive_response(response, f"{step_key}, which was to read the record back,")
    is_usable = response.outcome is not Outcome.SERVER_ERROR and response.exchange.status != 401
    require_control(is_usable, f"{step_key} can read the record back", response)
    return response


def find_record(record: Record) -> tuple[bool, Exchange]:
    """Return whether the record exists, and the exchange that shows it."""
    if not (get_step := record.creator.context.profile.steps.get):
        return (count := count_record(record)).total > 0, count.exchange
    response = read_back(record)
    is_shown = response.outcome is Outcome.SERVED and response.shows(record)
    return is_shown and not (get_step.gone and is_true(response.evaluate(get_step.gone))), response.exchange


def wait_until_found(record: Record) -> None:
    if not record.was_found:
        record.was_found = wait_until(record.creator.context, lambda: find_record(record)[0])
    require_control(record.was_found, f"the {record.creator.name} can find its own record")


@dataclass(frozen=True)
class ConfirmedChange:
    exchange: Exchange
    is_uncached: bool
    """Whether a token that had read the record before the change, and again right after it, was shown the change."""


@cached_method
def get_change_barrier(client: IdentityClient, step: str) -> ConsistencyBarrier:
    """Its control is an `update` or a `delete` of the client's own record."""

    def write_and_confirm() -> Exchange:
        reuses_records = get_first_change(client, step).is_uncached
        return _confirm_change(client, step, partial(acquire_record, client) if reuses_records else None).exchange

    return ConsistencyBarrier(client.context.run, write_and_confirm)


@cached_method
def get_first_change(client: IdentityClient, step: str) -> ConfirmedChange:
    get_step = client.context.profile.steps.get
    return _confirm_change(client, step, tests_cache=bool(get_step and get_step.is_mcp))


def _confirm_change(
    client: IdentityClient, step: str, get_record: Callable[[], Record] | None = None, *, tests_cache: bool = False
) -> ConfirmedChange:
    """Update or delete a record of the client's own, and wait until that shows."""
    context = client.context
    for _ in range(context.policy.backoff.attempts):
        record = (get_record or client.create_record)()
        if step == "delete":
            wait_until_found(record)
        with disable_cache_bypass():
            was_read = tests_cache and find_record(record)[0]
        changed = record.with_new_text() if step == "update" else record
        if (response := run_confirmed_step(client, step, changed)).outcome not in TRANSIENT:
            break
    require_served(response, f"the {client.name} can run {context.profile.get_step_key(step)} on its own record")

    def shows_change() -> bool:
        if step == "update":
            return read_back(changed).contains(changed.text_canary)
        return not find_record(record)[0]

    with disable_cache_bypass():
        is_uncached = was_read and shows_change()
    is_shown = wait_until(context, shows_change)
    if step == "update":
        require_control(is_shown, "an authorized update shows when the record is read back (a cache can hide it)")
    else:
        key = context.profile.get_step_key("get")
        require_control(is_shown, f"a deleted record is seen to be gone (set {key}.gone if it is only archived)")
        context.run.cleanup_registry.remove(record, record.id)
    with disable_cache_bypass():
        return ConfirmedChange(response.exchange, is_uncached or (was_read and shows_change()))
