"""One identity on one session. It runs the profile's steps."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.credentials.tokens import TokenSource
from mcp_acceptance.drivers.records import CREATING_ROLES, Record
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.steps import perform_step
from mcp_acceptance.drivers.tenant_arguments import TenantArgument
from mcp_acceptance.judgment.assertions import require_control, require_served
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import Inconclusive, NoVerdict, Untested
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.record_types import DEFAULT_TYPE, qualify_step
from mcp_acceptance.profile.credentials import Identity
from mcp_acceptance.profile.requirements import COUNTED_WRITES
from mcp_acceptance.protocol.listing import Listing, list_all
from mcp_acceptance.protocol.session import READ, CredentialProvider, RequestOptions, Session
from mcp_acceptance.transport import recording
from mcp_acceptance.transport.concurrency import cached_method

if TYPE_CHECKING:
    from mcp_acceptance.drivers.revision_context import RevisionContext

_CACHE_BYPASS_TOKENS = 3

_bypasses_cache = ContextVar("bypasses_cache", default=True)


def disable_cache_bypass() -> AbstractContextManager[object]:
    """Measure on one token, to find out whether a cache answers."""
    return _bypasses_cache.set(False)


@dataclass(repr=False, eq=False)
class IdentityClient:
    context: RevisionContext
    source: TokenSource
    session: Session
    tenant_arguments: Mapping[str, TenantArgument] = frozendict()
    """What it adds to the arguments of a step, by the step's profile key."""
    _read_counts: defaultdict[str, Iterator[int]] = field(default_factory=lambda: defaultdict(itertools.count))
    _by_record_type: dict[str, IdentityClient] = field(default_factory=dict, init=False)

    @property
    def name(self) -> str:
        """The role, such as `owner`."""
        return self.source.name

    @property
    def identity(self) -> Identity:
        is_default = self.context.record_type == DEFAULT_TYPE
        return self.source.identity if is_default else self.source.identity.model_copy(update={"record": None})

    @property
    def vars(self) -> dict[str, Any]:
        return {**self.identity.vars, **self.source.get_token().vars}

    def __repr__(self) -> str:
        return f"<IdentityClient of the {self.name} in {self.session.revision}>"

    def for_record_type(self, name: str) -> IdentityClient:
        """Return the client with this credential and session whose steps are that type's."""
        return self.for_context(self.context.for_record_type(name))

    def for_context(self, context: RevisionContext) -> IdentityClient:
        clients = self._by_record_type
        clients.setdefault(self.context.record_type, self)
        if context.record_type not in clients:
            (derived := replace(self, context=context))._by_record_type = clients
            clients.setdefault(context.record_type, derived)
        return clients[context.record_type]

    def with_credential(
        self, identity_name: str, headers: Mapping[str, str] | CredentialProvider, *, new_session: bool = False
    ) -> IdentityClient:
        """Return a client that sends the same calls under another credential, in this session or in its own."""
        session, credential = self.session, headers if callable(headers) else lambda: headers
        if new_session:
            other = Session(
                session.http_client, session.url, session.revision, identity_name, credential, is_pinned=True
            )
            return replace(self, session=other)
        if failed_handshake := session.open():
            require_served(failed_handshake, f"the {self.name} can open a session")
        return replace(self, session=session.with_credential(identity_name, credential))

    def with_new_session(self, *, supports_elicitation: bool = True) -> IdentityClient:
        old = self.session
        session = Session(old.http_client, old.url, old.revision, old.identity_name, old.credential)
        session.supports_elicitation = supports_elicitation
        return replace(self, session=session)

    def connect(self) -> IdentityClient:
        """Get the token and open the session now, ahead of a timed or concurrent call."""
        self.session.credential()
        self.session.open()
        return self

    def get_cache_bypass_client(self, cache_key: str) -> IdentityClient:
        """Return this role on another token each time, so that a cache keyed by token does not answer."""
        if not _bypasses_cache.get():
            # Not the writer's token, whose own write may clear its cache.
            return self.context.get_client(self.name, copy=1 + _CACHE_BYPASS_TOKENS)
        read_count = next(self.context.get_client(self.name)._read_counts[cache_key])
        return self.context.get_client(self.name, copy=1 + read_count % _CACHE_BYPASS_TOKENS)

    def get_listing(self, kind: str) -> Listing:
        """Return the `tools`, `resources`, `templates` or `prompts` as first listed to this role."""
        return self.context.for_record_type(DEFAULT_TYPE).get_client(self.name)._fetch_listing(kind)

    def get_tool_definition(self, tool: str) -> Json:
        """From the owner's listing, or else from this role's."""
        owner, client = self.context.owner, self.context.get_client(self.name)
        return owner._get_tools_by_name().get(tool) or client._get_tools_by_name().get(tool) or {}

    def get_tool_name(self, step: str) -> str | None:
        default, names = self.context.get_step(step).tool, self.identity.tools
        return default and (names.get(qualify_step(self.context.record_type, step)) or names.get(default) or default)

    def call_tool(self, name: str, arguments: Json | None = None) -> StepResponse:
        """Call any tool, once. For company checks: the suite neither proves ownership nor cleans up for it."""
        options = RequestOptions(input_schema=self.get_tool_definition(name).get("inputSchema"))
        exchange = self.session.request("tools/call", {"name": name, "arguments": arguments or {}}, options)
        return StepResponse(exchange, arguments or {}, tool=name)

    def run_step(
        self, step: str, record: Record | None = None, options: StepOptions = DEFAULT_OPTIONS, **values: Any
    ) -> StepResponse:
        """A step on a record uses its creator's `vars`, whoever calls."""
        declared = {name: None for identity in self.context.profile.identities.values() for name in identity.vars}
        record = record or self.build_record()
        options = replace(options, expects_denial=True) if self.session.is_pinned else options
        is_plain = options in (DEFAULT_OPTIONS, EXPECT_DENIAL) and not (self.session.is_pinned or any(values.values()))
        response = perform_step(self, step, record, {**declared, **record.values, **values}, options)
        if is_plain and step in ("get", "get_resource") and self.name == record.creator.name and response.shows(record):
            self.context.run.recent_reads.add_response(self, step, record, response)
        return response

    def iter_pages(
        self,
        step: str,
        record: Record | None,
        options: StepOptions = DEFAULT_OPTIONS,
        max_pages: int = limits.COUNTER_PAGES,
        **values: Any,
    ) -> Iterator[StepResponse]:
        """Follow the step's `next` to the last page, or to one that is not served."""
        expression, items = self.context.get_step(step).next, self.context.get_step(step).items
        cursors, previous_text = [None], None
        while len(cursors) <= max_pages:
            response = self.run_step(step, record, options, cursor=cursors[-1], **values)
            cursor = response.evaluate(expression) if expression and response.outcome is Outcome.SERVED else None
            is_last = cursor is None or cursor is False or cursor == ""
            # A feed returns its last cursor again when it has nothing new.
            if not (cursor in cursors and response.exchange.text == previous_text):
                yield response
            if is_last or (cursor == cursors[-1] and (step == "read_audit" or not response.evaluate(items))):
                return
            if cursor in cursors:
                break
            cursors.append(cursor)
            previous_text = response.exchange.text
        key = self.context.profile.get_step_key(step)
        raise Inconclusive(f"{key} repeats its cursor, or has more than {max_pages} pages.")

    def run_read_step(self, options: StepOptions = DEFAULT_OPTIONS) -> StepResponse:
        return self.run_step("read", self.get_read_subject(), options)

    def get_read_subject(self) -> Record:
        """Return the same record every time, so that any cache in front of `steps.read` is filled."""
        if self.identity.record or "id" in self.context.get_step("read").placeholders:
            return self.get_readable_record()
        return self.context.get_client(self.name)._get_unwritten_record()

    def send_control_request(self, options: RequestOptions = READ) -> Exchange:
        """Send a request that any server must serve, and that calls no tool."""
        context = self.context
        kind = next((kind for kind in ("tools", "resources", "prompts") if context.has_capability(kind)), None)
        method = f"{kind}/list" if kind else "server/discover" if context.is_stateless else "ping"
        exchange = self.session.request(method, {}, options)
        # Every exchange is kept, and a parsed listing is many times the size of its text.
        exchange.result.pop(str(kind), None)
        if options is READ:
            context.require_credential(exchange)
        return exchange

    def build_record(self, **fields: Any) -> Record:
        """Return a record that has not been written."""
        fields["parent"] = fields.get("parent") or self.get_parent_record()
        return Record(self.context.get_client(self.name), self.vars, self.context.run.generate_secret(), **fields)

    def get_parent_record(self) -> Record | None:
        """Return the parent of this role's records of a nested type. No control compares it."""
        if not (parent_type := self.context.profile.parent_type):
            return None
        creator = self.context.get_client(self.name if self.name in CREATING_ROLES else "owner")
        return creator._get_parent_record(parent_type, self.context.run.cleanup_registry.cleanup_count)

    def write_record(self, record: Record, options: StepOptions = DEFAULT_OPTIONS) -> StepResponse:
        """Make one attempt to write `record`, and register it for cleanup."""
        if record.creator.name == "owner" and not options.is_burst:
            self.context.owner._create_oldest_record()
        return self._write_record(record, options, "create")

    def create_record(self, step: str = "create", **fields: Any) -> Record:
        """Create a record as set-up. After a transient fault a different record is written, never the same again."""
        if step == "create" and self.name == "owner":
            self.context.owner._create_oldest_record()
        return self._create_record(step, **fields)

    def get_first_record(self) -> Record:
        """Return the record that experiments share and never change. It is created again after a cleanup."""
        return self.context.get_client(self.name)._get_first_record(self.context.run.cleanup_registry.cleanup_count)

    def get_readable_record(self, *steps: str) -> Record:
        """Return the identity's fixed record, else its first, once each of `steps` has shown it."""
        client = self.context.get_client(self.name)
        if self.identity.record:
            record = client._get_fixed_record()
        elif self.context.profile.owner.record and not self.context.has("steps.create"):
            raise Untested(f"identities.{self.name}.record")
        else:
            record = self.get_first_record()
        for step in steps:
            client._wait_until_shown(record, step)
        return record

    def _write_record(self, record: Record, options: StepOptions, step: str) -> StepResponse:
        registry, record.created_by_step = self.context.run.cleanup_registry, step
        is_first_write = registry.register_pending(record)
        response = self.run_step(step, record, options, key=record.key)
        registry.register_attempt(record, response.exchange)
        if response.outcome is Outcome.SERVED and response.exchange.status != 202:
            response = replace(response, created_id=self._find_created_id(response, step))
            record.id = response.created_id if record.id is None else record.id
            record.creation = record.creation or response.exchange
            if response.created_id is not None or is_first_write:
                registry.register_created(record, response.created_id)
        elif is_first_write and response.outcome is Outcome.DENIED:
            registry.remove(record, None)
        return response

    def _create_record(self, step: str, **fields: Any) -> Record:
        for _ in range(self.context.policy.backoff.attempts):
            response = self._write_record(record := self.build_record(**fields), DEFAULT_OPTIONS, step)
            if response.outcome not in TRANSIENT:
                break
            self.session.http_client.wait_for_backoff()
        key = self.context.profile.get_step_key(step)
        require_served(response, f"the {self.name} can run {key}")
        if (expression := self.context.get_step(step).id) and record.id is None:
            raise Inconclusive(f"{key}.id, `{expression}`, finds no id in {response}.", response.exchange)
        return record

    @cached_method
    def _create_oldest_record(self) -> None:
        """A counter must keep finding the first record, which proves something only if no other is older."""
        with suppress(NoVerdict):
            if self.context.has(*COUNTED_WRITES):
                self.get_first_record()

    @cached_method
    def _get_first_record(self, _cleanup_count: int) -> Record:
        record = self._create_record("create")
        self.context.run.cleanup_registry.shared_markers.add(record.marker)
        return record

    @cached_method
    def _get_parent_record(self, parent_type: str, _cleanup_count: int) -> Record:
        return self.for_record_type(parent_type).create_record()

    @cached_method
    def _get_unwritten_record(self) -> Record:
        return self.build_record()

    @cached_method
    def _get_fixed_record(self) -> Record:
        assert self.identity.record
        return self.build_record(id=self.identity.record.id, marker=self.identity.record.marker)

    @cached_method
    def _wait_until_shown(self, record: Record, step: str) -> None:
        for _ in self.context.poll_until_consistent():
            if (response := self.run_step(step, record)).shows(record):
                break
        key = self.context.profile.get_step_key(step)
        require_control(response.shows(record), f"{key} shows the {self.name} its own record", response)

    @cached_method
    def _fetch_listing(self, kind: str) -> Listing:
        listing = list_all(self.session, kind)
        if listing.pages[-1].outcome in TRANSIENT:
            listing = list_all(self.session, kind)
        return listing

    @cached_method
    def _get_tools_by_name(self) -> dict[str, Json]:
        with recording.record_into(recording.Recorder()):
            return {str(tool.get("name")): tool for tool in self.get_listing("tools").items}

    def _find_created_id(self, response: StepResponse, step: str) -> Any:
        expression = self.context.get_step(step).id
        value = response.evaluate(expression) if expression else None
        return value if isinstance(value, str | int | float) and not isinstance(value, bool) and value != "" else None
