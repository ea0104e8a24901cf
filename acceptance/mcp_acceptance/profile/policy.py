"""The buyer's tables: `[policy]` and `[[waivers]]`."""

from typing import Annotated

from pydantic import Field

from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import ANY_CASE, ONE_OR_MANY, Day, Duration, Line, Period, Prose

ScenarioNumbers = Annotated[list[Annotated[int, Field(ge=0, le=11)]], ONE_OR_MANY]


class Backoff(Table):
    attempts: int = Field(4, ge=2, le=20)
    within: Period = 120


class Policy(Table):
    """The buyer's limits and timeouts."""

    revocation_window: Duration = Field(60, description="How long a revoked token may still work.")
    clock_skew: Duration = Field(300, description="How long past its expiry a token may still work.")
    max_token_lifetime: Period = Field(86400, description="A longer token lifetime is a warning.")
    schema_window: Duration = Field(300, description="How long a schema change may take to be listed.")
    settle: Duration = Field(2, description="How long a write or a log line may take to become visible.")
    backoff: Backoff = Field(
        default_factory=Backoff.model_construct,
        description="The attempts and the time within which a throttled client must succeed.",
    )
    request_timeout: Period = Field(15, description="The deadline of each request.")
    max_wait: Duration = Field(900, description="A check that would wait longer is untested.")
    isolate_users: bool = Field(
        False, description="Users of one tenant must be isolated too. Requires identities.colleague."
    )
    required: ScenarioNumbers | None = Field(
        None, description="The scenarios that count towards the decision. Default: all."
    )


class Waiver(Table):
    check: Annotated[Line, ANY_CASE] = Field(description="The check's id.")
    reason: Prose = Field(description="Shown in every report.")
    expires: Day = Field(description="The last day on which the waiver applies.")
