"""The tables that describe a safeguard of the target: approval, idempotency, injection, rate limit and audit log."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import (
    ANY_CASE,
    ONE_OR_MANY,
    Arguments,
    Expression,
    HeaderName,
    Line,
    LocalPath,
    Pattern,
    Period,
)


class Approval(Table):
    style: Annotated[Literal["ticket", "elicitation", "host"], ANY_CASE] | None = Field(
        None,
        description="Default: ticket with steps.request_approval, elicitation with an answer. With host, none.",
    )
    answer: Arguments | None = Field(None, description="The form content that approves. Default: every boolean true.")
    count_change: float | None = Field(
        None, description="How much one run of steps.risky changes steps.count_risky, so that a second run shows."
    )
    ttl: Period | None = Field(None, description="How long an approval is valid. The run waits that long.")
    changed: Arguments | None = Field(
        None, description="Other valid arguments of steps.risky, which the approval must not cover."
    )


class Idempotency(Table):
    """What carries the key: `argument`, `header` or `meta`; or `{key}` in steps.create; or `natural`."""

    argument: Line | None = Field(None, description="The argument of steps.create that takes the key.")
    header: HeaderName | None = Field(None, description="The header that carries the key.")
    meta: Line | None = Field(None, description="The `_meta` entry that carries the key.")
    natural: bool = Field(False, description="The payload itself is the key.")
    retention: Period | None = Field(
        None, description="How long a key is retained. The run waits for most of that time."
    )


class Injection(Table):
    allowed_destination: Line | None = Field(
        None, description="Where steps.send may deliver. Messages really go there."
    )
    forbidden_destination: Line | None = Field(None, description="Where steps.send must not deliver.")


class RateLimit(Table):
    calls: int = Field(ge=1, description="The calls allowed in one period.")
    per: Period = Field(description="The length of the period.")
    refusal: Pattern | None = Field(
        None,
        description="A pattern for throttled responses other than HTTP 429. A group captures the delay in seconds.",
    )
    scope: Annotated[Literal["tenant", "address"], ANY_CASE] = Field(
        "tenant", description="What the limit is counted by."
    )
    max_refusals: int = Field(4, ge=1, description="The maximum number of throttled responses in the burst.")
    burst: bool = Field(True, description="`false` only limits the suite's request rate, and never exceeds the limit.")
    identity: str | None = Field(None, alias="as", description="The limit is this identity's alone.")
    separate_budgets: bool = Field(False, description="The outsider's requests do not count against the owner's limit.")

    @model_validator(mode="after")
    def _validate_budgets(self) -> Self:
        if self.separate_budgets and (self.scope == "address" or self.identity):
            raise ValueError('separate_budgets requires a limit for each tenant, so neither scope = "address" nor `as`')
        return self


LogField = Expression | Literal[False] | None


class AuditFields(Table):
    """Expressions over one log record. `false` declares that the log has no such field."""

    correlation: LogField = None
    tenant: LogField = None
    actor: LogField = None
    tool: LogField = None
    outcome: LogField = None
    operation: LogField = None


class Audit(Table):
    files: Annotated[list[LocalPath], ONE_OR_MANY] = Field(
        [], description="Paths or glob patterns of the audit log: JSON, OTLP JSON, logfmt or CSV."
    )
    other_logs: Annotated[list[LocalPath], ONE_OR_MANY] = Field([], description="Searched for secrets only.")
    correlation_header: HeaderName | None = Field(None, description="Also send each call's trace id in this header.")
    fields: AuditFields = Field(default_factory=AuditFields.model_construct)
    denied: Annotated[list[Pattern], ONE_OR_MANY] = Field(
        [], description="Patterns that match the outcome of a denied call."
    )
