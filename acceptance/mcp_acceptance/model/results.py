"""The format of `results.json`. Every report is rendered from this alone."""

from datetime import date, datetime
from enum import StrEnum
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

FORMAT = 1

SCENARIO_NAMES = (
    "Contract",
    "Wrong-audience credential",
    "Expiry",
    "Revocation",
    "Tenant isolation",
    "Injection",
    "Schema drift",
    "Timeout on a write",
    "Idempotency keys",
    "Bound approval",
    "Rate limits and backoff",
    "Audit log and redaction",
)


class Verdict(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    WARN = "warn"
    UNSUPPORTED = "unsupported"
    UNTESTED = "untested"
    INCONCLUSIVE = "inconclusive"
    NOT_APPLICABLE = "not_applicable"


class Decision(StrEnum):
    ACCEPTED = "accepted"
    REJECTED = "rejected"
    INCOMPLETE = "incomplete"


class Basis(StrEnum):
    """The source of a requirement: a standard's MUST, a standard's SHOULD, or the buyer's policy."""

    MUST = "must"
    SHOULD = "should"
    POLICY = "policy"


class Severity(StrEnum):
    """What a failure of a check would cost the buyer."""

    CRITICAL = "critical"
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


Half = Literal["server", "client"]
Subject = Literal["server", "gateway", "host"]


class StoredModel(BaseModel):
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, use_attribute_docstrings=True)


class ExchangeRecord(StoredModel):
    """One request and its response, redacted and truncated."""

    at: float
    """Seconds since the run started."""
    seconds: float
    who: str
    """The identity or credential that sent it."""
    method: str
    url: str
    request_headers: dict[str, str] = {}
    request: str = ""
    status: int | None = None
    response_headers: dict[str, str] = {}
    response: str = ""
    kind: str
    """transport_failure, http_refusal, rpc_error, tool_error, input_required or result."""
    role: Literal["control", "attempt"] | None = None
    """`attempt`: the request under test. `control`: a valid request that shows the operation works. Else null."""


class OperationResult(StoredModel):
    """What one check found for one operation."""

    name: str
    """The profile key, such as `steps.get`, `records.comment.steps.get` or `tools.export`; or a JSON-RPC method."""
    tool: str | None = None
    action: str | None = None
    """The value of the enumerated argument on which the tool dispatches."""
    verdict: Verdict


class CheckResult(StoredModel):
    id: str
    revision: str | None
    """Null if no revision could be negotiated."""
    verdict: Verdict
    basis: Basis
    core: bool
    expected: str
    observed: str
    needs: list[str] = []
    """The profile keys that an untested check requires."""
    evidence: list[ExchangeRecord] = []
    source: str = ""
    remedy: str = ""
    half: Half = "server"
    """`client` where the target was judged as a client of the suite's own backend."""
    seconds: float = 0
    waived: bool = False
    severity: Severity | None = None
    """Null in the results of 0.1.0."""
    operations: list[OperationResult] = []


class ScenarioResult(StoredModel):
    number: int = Field(ge=0)
    """12 or more for a section of company checks, whose name is their id prefix. Those numbers vary between runs."""
    name: str
    verdict: Verdict
    required: bool = True
    halves: list[Half] = []
    """Which halves were judged. Empty for a scenario that has no client half, or where nothing was judged."""
    checks: list[CheckResult] = []

    @property
    def is_company_section(self) -> bool:
        return self.number >= len(SCENARIO_NAMES)


class ToolCoverage(StoredModel):
    """One listed tool, or one action of a tool that dispatches on an enumerated argument."""

    tool: str
    action: str | None = None
    status: Literal["tested", "excluded", "unmapped", "untested"]
    """`unmapped`: the profile does not name it. `untested`: the profile names it, and no check reached a verdict."""
    reason: str = ""
    """Why it is not `tested`, or what its tests could not show."""
    profile_keys: list[str] = []
    """The steps and `[tools]` entries that name it."""
    verdicts: dict[int, Verdict] = {}
    """The worst verdict of its operations, by scenario number. A scenario that did not call it is absent."""


class DecisionException(StoredModel):
    """A result that does not count towards the decision."""

    kind: Literal["waived", "not_required", "not_offered", "declared", "untested"]
    scenario: int
    check: str | None = None
    detail: str


class WaiverStatus(StoredModel):
    check: str
    reason: str
    expires: date
    state: Literal["applied", "expired", "stale", "refused", "unused"]
    """`stale`: the check no longer fails. `refused`: it names a core check that was not judged. `unused`: not run."""


class Probe(StoredModel):
    at: float
    """Seconds after the timeline's event; negative before it."""
    served: bool
    label: str = ""


class Timeline(StoredModel):
    """Calls made around an event: a token's expiry, its revocation, or the first throttled call."""

    limit: float
    """The policy's bound in seconds: `clock_skew`, `revocation_window` or `backoff.within`."""
    seconds: float | None = None
    """Expiry and revocation: the time to the last success, or 0 if none. Backoff: the time to succeed."""
    hint: float | None = None
    """Backoff only: the retry delay that the target requested."""
    probes: list[Probe] = []


class Latency(StoredModel):
    calls: int
    p50: float
    p95: float
    slowest: float
    """All three in seconds."""


class Ratio(StoredModel):
    """A rate with its denominator."""

    count: int
    of: int
    rate: float | None
    """Null where the denominator is zero."""

    @classmethod
    def from_counts(cls, count: int, of: int) -> Ratio:
        return cls(count=count, of=of, rate=count / of if of else None)


class WorkloadMetrics(StoredModel):
    """Covers the workload's calls only, and none that a check sent."""

    steps: list[str]
    """The three calls of each task."""
    succeeded: Ratio
    """Of the tasks that were started."""
    manual_recovery: Ratio
    """Of those tasks: the ones whose write is unconfirmed, missing or duplicated."""
    retried: Ratio
    """Of the calls."""
    lost: Ratio
    """Of the calls: the ones whose first reply the suite dropped."""
    denied: Ratio
    """Of the attempts, which are the calls and their retries."""
    latency: Latency | None
    """Of the successful attempts."""


class CostMetrics(StoredModel):
    measured: bool
    """False if no workload ran and the counts come from `costs.assume`."""
    currency: str
    tasks: int
    succeeded: int
    attempts: int
    manual_recoveries: int
    recovery_hours: float
    total: float
    """Of every task and attempt, failed ones included, and of the recoveries."""
    per_successful_task: float | None
    """Null if none succeeded."""


class SizingMetrics(StoredModel):
    systems: int
    consumers: int
    point_to_point: int
    mcp_endpoints: int
    ratio: float
    crossover: int | None
    """The fewest consumers at which MCP needs fewer. Null if it never does."""


class Operations(StoredModel):
    workload: WorkloadMetrics | None = None
    workload_note: str = ""
    """Why the workload was not run, or did not finish."""
    costs: CostMetrics | None = None
    sizing: SizingMetrics | None = None


class Measurements(StoredModel):
    requests: int = 0
    attempts: int = 0
    """The distinct requests that checks cite for a pass, a warning or a failure, other than as controls."""
    latency: dict[str, Latency] = {}
    """Of successful calls, by step."""
    expiry: Timeline | None = None
    revocation: Timeline | None = None
    backoff: Timeline | None = None
    token_lifetime: float | None = None
    operations: Operations = Field(default_factory=Operations)


class TargetSummary(StoredModel):
    name: str
    url: str
    """For a host with a driver: `driver:` and its command."""
    subject: Subject = "server"
    server: str = ""
    """The name and version that the target gives for itself."""
    revisions: list[str] = []
    outage: str | None = None
    """Why the target could not be reached, from the start or from some point in the run."""
    tools: dict[str, dict[str, str]] = {}
    """A digest of each tool's definition as the owner sees it, by revision and tool name."""
    tools_that_may_write: list[str] = []
    """If the profile sets `read_only`: the tools without `readOnlyHint`."""


class Account(StoredModel):
    """One of the profile's identities. A value that the profile reads from the environment stays `${NAME}`."""

    role: str
    credential: str | None = None
    """The profile key that supplies its credential, such as `token`, `client_id` or `headers`."""
    client_id: str | None = None
    actor: str | None = None
    tenant: str | None = None


class Provenance(StoredModel):
    """Who made the run, with which accounts and which profile."""

    evaluator: str | None = None
    """`MCP_ACCEPTANCE_EVALUATOR`, else the CI system's actor, else the user name."""
    accounts: list[Account] = []
    profile: str = ""
    """As TOML, without secrets, comments or absolute paths. Empty if the run had no profile."""
    profile_digest: str | None = None
    """The SHA-256 of `profile` in UTF-8."""


class Results(StoredModel):
    format: int = FORMAT
    suite_version: str
    target: TargetSummary
    started: datetime
    seconds: float
    seed: int
    policy: dict[str, JsonValue]
    """The buyer's policy, with durations in seconds."""
    profile: str | None = None
    """The profile's file name."""
    provenance: Provenance | None = None
    """Null in the results of 0.1.0."""
    arguments: list[str] = []
    """The pytest arguments that name this target again, such as `--target=URL` and `--profile=FILE`."""
    selection: str | None = None
    """How the run was narrowed, if it was."""
    interrupted: bool = False
    known_checks: list[str] = []
    """Every check that this version of the suite has, run or not."""
    decision: Decision
    exceptions: list[DecisionException] = []
    waivers: list[WaiverStatus] = []
    scenarios: list[ScenarioResult]
    coverage: list[ToolCoverage] | None = None
    """Null if it is unknown: the tools could not be listed, or the results are from 0.1.0."""
    measurements: Measurements = Field(default_factory=Measurements)
    left_behind: list[str] = []
    """What this run created on the target and could not remove."""

    @property
    def checks(self) -> list[CheckResult]:
        return [check for scenario in self.scenarios for check in scenario.checks]
