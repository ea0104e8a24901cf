"""The tables for the operational metrics."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import Duration, Line

MAX_TASKS = 5_000
_MAX_VALUE = 10**9


def _parse_fraction(value: Any) -> float:
    text = str(value).strip()
    try:
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        fraction = -1
    if not 0 <= fraction <= 1:
        raise ValueError('is not a fraction; write a number from 0 to 1, or a percentage such as "10%"')
    return fraction


Fraction = Annotated[float, BeforeValidator(_parse_fraction), WithJsonSchema({"type": ["number", "string"]})]
Money = Annotated[float, Field(ge=0, le=_MAX_VALUE)]


class Workload(Table):
    """Tasks of three calls each, run as the owner after the checks."""

    tasks: int = Field(100, ge=1, le=MAX_TASKS)
    lost_replies: Fraction = Field(0, description="The fraction of calls whose first reply is dropped.")
    concurrency: int = Field(4, ge=1, le=8)


class Assumptions(Table):
    """The values to assume if no workload is run."""

    tasks: int = Field(100, ge=1, le=_MAX_VALUE)
    retried: Fraction = Field(0, description="The fraction of calls that are retried once.")
    failed: Fraction = Field(0, description="The fraction of tasks that fail.")
    manual_recovery: Fraction = Field(0, description="The fraction of tasks that need manual recovery.")

    @model_validator(mode="after")
    def _validate_manual_recovery(self) -> Self:
        if self.manual_recovery > self.failed:
            raise ValueError("has more manual_recovery than failed; a task that needs recovery has failed")
        return self


class Costs(Table):
    """The buyer's prices."""

    currency: Line = "USD"
    per_call: Money = Field(0, description="Paid for every attempt, failed or not.")
    per_task: Money = Field(0, description="Paid for every task that is started, such as the model's tokens.")
    hourly_rate: Money = Field(0, description="The hourly cost of manual recovery.")
    recovery_time: Duration = Field(900, description="How long one manual recovery takes.")
    assume: Assumptions = Field(default_factory=Assumptions.model_construct)


class Sizing(Table):
    """How many systems are to be reached, and by how many agents or applications."""

    systems: int = Field(ge=1, le=1_000_000)
    consumers: int = Field(ge=1, le=1_000_000)
