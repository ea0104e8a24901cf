"""An optional argument that may select a tenant, and the proof that a write with it still names the run's record."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.id_space import has_random_ids
from mcp_acceptance.drivers.ownership import OwnershipNotProven, is_like_unknown_id
from mcp_acceptance.drivers.records import Record, generate_canary
from mcp_acceptance.drivers.step_options import EXPECT_DENIAL
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_conclusive_response
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import cached_method

if TYPE_CHECKING:
    from mcp_acceptance.drivers.identity_client import IdentityClient


@dataclass(frozen=True)
class TenantArgument:
    path: tuple[str, ...]
    value: str | int
    is_array: bool = False

    @property
    def changes(self) -> Json:
        value: Any = [self.value] if self.is_array else self.value
        return {self.path[0]: reduce(lambda member, name: {name: member}, reversed(self.path[1:]), value)}

    def __str__(self) -> str:
        return f"{'.'.join(self.path)} = {self.value}"


def keeps_id_meaning(creator: IdentityClient, creating_step: str, argument: TenantArgument) -> bool:
    """Whether an id of `creator`'s still names the same record, or none, in a call that has `argument`."""
    return has_random_ids(creator, creating_step) or (creating_step == "create" and _selects_records(creator, argument))


def verify_selected_record(client: IdentityClient, record: Record, argument: TenantArgument) -> None:
    """`verify_ownership` covers a server that ignores `argument`. This covers one that obeys it."""
    creator, caller = record.creator, client.for_record_type(record.record_type)
    with recording.record_into(recording.Recorder()):
        if has_random_ids(creator, record.created_by_step):
            return
        if keeps_id_meaning(creator, record.created_by_step, argument):
            # The caller's tenant may have a project or a workspace of the same name.
            if (response := _get_record(caller, record, argument)).shows(record):
                return
            unknown = _get_record(caller, replace(record, id=jwts.alter_identifier(record.id)), argument)
            if is_like_unknown_id(response, unknown):
                return
    raise OwnershipNotProven(
        f"A write with {argument} was not sent as the {caller.name}: there, id {record.id} could not be shown to name"
        " this run's record, or no record."
    )


@cached_method
def _selects_records(creator: IdentityClient, argument: TenantArgument) -> bool:
    """Whether `steps.get` obeys the argument, and finds the run's records under its value."""
    # Under a parent, "not found" does not hold for the other parents, which a write may search too.
    if creator.context.profile.parent_type or not (creator.context.has("steps.get") and creator.get_tool_name("get")):
        return False
    record, value = creator.get_readable_record("get"), argument.value
    if not _get_record(creator, record, argument).shows(record):
        return False
    unknown_value = jwts.alter_identifier(value) if str(value).isdecimal() else generate_canary("tn")
    response = _get_record(creator, record, replace(argument, value=unknown_value))
    return not response.shows(record) and response.outcome is not Outcome.SERVER_ERROR


def _get_record(client: IdentityClient, record: Record, argument: TenantArgument) -> StepResponse:
    response = client.run_step("get", record, replace(EXPECT_DENIAL, changes=argument.changes))
    require_conclusive_response(response, f"steps.get with {argument}, which was to prove ownership,")
    return response
