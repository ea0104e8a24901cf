"""The profile's top-level keys. The published JSON Schema is made from these classes."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr

from mcp_acceptance.model.record_types import DEFAULT_TYPE, get_step_key
from mcp_acceptance.model.results import Subject
from mcp_acceptance.profile.credentials import (
    SECOND_CREDENTIAL,
    Credential,
    Identity,
    OAuth,
    SecondCredential,
    Tokens,
)
from mcp_acceptance.profile.host import Host
from mcp_acceptance.profile.operations import Costs, Sizing, Workload
from mcp_acceptance.profile.policy import Policy, ScenarioNumbers, Waiver
from mcp_acceptance.profile.safeguards import Approval, Audit, Idempotency, Injection, RateLimit
from mcp_acceptance.profile.steps import RecordType, Step, Steps
from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.tools import ToolEntry, Tools, get_entries
from mcp_acceptance.profile.upstream import Upstream
from mcp_acceptance.profile.values import (
    ONE_OR_MANY,
    Expression,
    LocalFile,
    Prose,
    Url,
)

Revision = Annotated[Literal["2026-07-28", "2025-11-25", "2025-06-18", "2025-03-26"], BeforeValidator(str)]
_ANONYMOUS = Identity.model_construct()


class Network(Table):
    """A private certificate authority, a client certificate and a proxy."""

    ca: LocalFile | None = Field(None, description="A certificate authority to trust in addition to the system's.")
    certificate: LocalFile | None = Field(None, description="A client certificate, in PEM.")
    key: LocalFile | None = Field(
        None, description="The client certificate's private key, unless its file contains it."
    )
    proxy: str | None = Field(None, description="An HTTP proxy's URL. Default: the proxy environment variables.")


class Profile(Table):
    """Maps the roles and steps of the acceptance suite to one MCP server."""

    name: Prose | None = Field(None, description="The target's name in reports and in its report directory's name.")
    url: Url | None = Field(None, description="The MCP endpoint. A --target on another origin is a usage error.")
    revisions: Annotated[list[Revision], ONE_OR_MANY] = Field(
        [], description="The protocol revisions, for a target that does not advertise them."
    )
    ok: Expression | None = Field(
        None, description="An expression: whether a tool result without an error is a success."
    )
    not_offered: ScenarioNumbers = Field(
        [],
        description="Scenarios that the target does not implement. Their untested checks become unsupported.",
    )
    read_only: bool = Field(False, description="The target has no write, so checks of writes do not apply.")
    public: bool = Field(False, description="The records are public, so the outsider may read them.")
    single_audience: bool = Field(False, description="The product issues no credential for any other service.")
    carry_over_token: bool = Field(
        False, description="Store a used token, so that a later run can present it after its expiry."
    )
    seed: int = Field(0, description="The random seed for generated arguments and sequences.")
    policy: Policy = Field(default_factory=Policy.model_construct, description="A table, or the path of a TOML file.")
    oauth: OAuth | None = None
    network: Network = Field(default_factory=Network.model_construct)
    identities: dict[str, Identity] = Field(
        {}, description="The test accounts, by role; or by any name that an `as` uses."
    )
    tokens: Tokens = Field(default_factory=Tokens.model_construct)
    second_credential: SecondCredential | None = None
    steps: Steps = Field(default_factory=Steps.model_construct)
    records: dict[str, RecordType] = Field({}, description="Further record types, by name.")
    tools: Tools = Field({}, description="The tools that are no steps, by name; or by glob pattern, to exclude them.")
    approval: Approval = Field(default_factory=Approval.model_construct)
    idempotency: Idempotency | None = None
    injection: Injection = Field(default_factory=Injection.model_construct)
    rate_limit: RateLimit | None = None
    audit: Audit = Field(default_factory=Audit.model_construct)
    upstream: Upstream | None = None
    host: Host | None = None
    workload: Workload | None = None
    costs: Costs | None = None
    sizing: Sizing | None = None
    waivers: list[Waiver] = Field([], description="Failures that the buyer accepts until a date.")

    _path: Path | None = PrivateAttr(None)
    _source_text: str = PrivateAttr("")
    _record_type: str = PrivateAttr(DEFAULT_TYPE)
    _environment_variables: dict[str, str] = PrivateAttr(default_factory=dict)

    @property
    def path(self) -> Path | None:
        return self._path

    @property
    def source_text(self) -> str:
        return self._source_text

    @property
    def directory(self) -> Path:
        return self._path.parent if self._path else Path.cwd()

    @property
    def environment_variables(self) -> dict[str, str]:
        return self._environment_variables

    @property
    def endpoint(self) -> str:
        if self.host:
            return self.host.address
        assert self.url, "a loaded profile has a URL"
        return self.url

    @property
    def subject(self) -> Subject:
        return "host" if self.host else "gateway" if self.upstream else "server"

    @property
    def urls(self) -> list[str]:
        """Every URL that the profile names."""
        urls = [self.url, *(identity.url for identity in self.identities.values()), self.upstream and self.upstream.url]
        urls += [url for _, url in self.oauth or ()] + [step.request_line[1] for step in self.all_steps.values()]
        urls += [self.host.address] if self.host and self.host.http else []
        return [url for url in urls if url]

    @property
    def record_type(self) -> str:
        """The type that `steps` describes."""
        return self._record_type

    @property
    def record_types(self) -> list[str]:
        """Parents come first."""
        return sorted([DEFAULT_TYPE, *self.records], key=lambda name: len(self.get_ancestor_types(name)))

    @property
    def parent_type(self) -> str | None:
        return next(iter(self.get_ancestor_types(self.record_type)), None)

    @cached_property
    def tool_entries(self) -> dict[str, tuple[str, ToolEntry]]:
        """Each entry of `[tools]` after its tool's name or pattern, by profile key."""
        return get_entries(self.tools)

    @property
    def all_steps(self) -> dict[str, Step]:
        """The defined steps of every record type, by profile key."""
        tables = {DEFAULT_TYPE: self.steps, **{name: entry.steps for name, entry in self.records.items()}}
        steps = {get_step_key(record_type, name): step for record_type, table in tables.items() for name, step in table}
        return {key: step for key, step in steps.items() if isinstance(step, Step)}

    @property
    def owner(self) -> Identity:
        return self.identities.get("owner") or _ANONYMOUS

    @property
    def has_key_contract(self) -> bool:
        return self.idempotency is not None or bool(self.steps.create and "key" in self.steps.create.placeholders)

    @property
    def approval_style(self) -> str | None:
        implied = "ticket" if self.steps.request_approval else "elicitation" if self.approval.answer else None
        return self.approval.style or implied

    def get_step_key(self, step: str) -> str:
        return get_step_key(self.record_type, step)

    def get_ancestor_types(self, record_type: str) -> list[str]:
        """The parent comes first."""
        ancestors: list[str] = []
        while (entry := self.records.get(record_type)) and entry.parent and entry.parent not in ancestors:
            ancestors.append(record_type := entry.parent)
        return ancestors

    def for_record_type(self, name: str) -> Self:
        """Derive, from the loaded profile, one whose `steps` are those of the record type `name`."""
        if name == self.record_type:
            return self
        # A delete may elicit a confirmation, which steps.grant_approval gives in URL mode.
        others = {"send": False, "risky": False, "other_risky": False, "grant_approval": self.steps.grant_approval}
        steps = Steps().model_copy(update=dict(self.records[name].steps) | others)
        identities = {role: identity.model_copy(update={"record": None}) for role, identity in self.identities.items()}
        contract = self.idempotency if self.records[name].idempotency else None
        if self.idempotency and not contract and "key" in self.records[name].steps.create.placeholders:
            contract = Idempotency(retention=self.idempotency.retention)
        derived = self.model_copy(update={"steps": steps, "identities": identities, "idempotency": contract})
        derived._record_type = name
        return derived

    @property
    def second_identity(self) -> Identity | None:
        """The owner's account with `second_credential` in place of its credential."""
        if not (second := self.second_credential):
            return None
        return self.owner.model_copy(update={key: getattr(second, key) for key in (*Credential.model_fields, "actor")})

    @property
    def special_tokens(self) -> dict[str, Identity]:
        """The credentials of `[tokens]` and `[second_credential]`, by profile key."""
        tokens = {f"tokens.{name}": self.owner.with_changes(changes) for name, changes in self.tokens if changes}
        if second := self.second_identity:
            tokens[SECOND_CREDENTIAL] = second
            for name in ("short_lived", "expired", "revocable"):
                if changes := getattr(self.second_credential, name):
                    tokens[f"{SECOND_CREDENTIAL}.{name}"] = second.with_changes(changes)
        return tokens
