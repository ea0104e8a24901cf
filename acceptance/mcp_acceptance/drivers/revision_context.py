"""The target in one protocol revision: what an experiment is given."""

import copy
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import build_inconclusive
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import ExclusiveAccessRequired, NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.exchange import TRANSIENT, Exchange
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.profile.loading import TOKEN_VARIABLE
from mcp_acceptance.profile.requirements import is_satisfied, require_keys
from mcp_acceptance.profile.steps import REQUEST_STEPS, Step
from mcp_acceptance.protocol.get_stream_listener import GetStreamListener
from mcp_acceptance.protocol.negotiation import Opening, Support
from mcp_acceptance.protocol.session import Session
from mcp_acceptance.transport.concurrency import cached_method, clear_cached_calls, run_in_pool

_MIN_LAG_SECONDS = 5
_MAX_RACE_WIDTH = 6


class RevisionContext:
    def __init__(self, run: RunContext, opening: Opening) -> None:
        self.run = run
        self.opening = opening
        self.revision = opening.revision
        self.profile = run.profile
        self.record_type = run.profile.record_type
        """The type that `profile.steps` describes."""
        self.policy = run.profile.policy
        self.clock = run.clock
        self.first_responses: dict[str, StepResponse] = {}
        """Each step's first response that was served."""
        self.entry_steps: dict[str, Step] = {}
        """How the entries of `[tools]` are called on this record type, once they have been planned."""
        self.elicits_on_response_stream = False
        """As opposed to the session's GET stream."""
        self.owner = IdentityClient(self, run.get_token_source("owner"), opening.session)
        self._clients = {("owner", 0): self.owner}
        self._default = self

    @property
    def record_types(self) -> list[str]:
        """Parents come first."""
        return self.profile.record_types

    def for_record_type(self, name: str) -> RevisionContext:
        """Return a context whose `profile.steps` are that type's. It shares the sessions, tokens and listings."""
        return self._default if name == DEFAULT_TYPE else self._default._derive_context(name)

    @property
    def is_stateless(self) -> bool:
        return self.owner.session.is_stateless

    @property
    def is_open(self) -> bool:
        return self.opening.support is Support.YES

    @property
    def description(self) -> Json:
        """The result of `initialize` or `server/discover`."""
        return self.opening.exchange.result

    @property
    def read_by_id_step(self) -> str | None:
        return next((name for name in ("get", "get_resource") if self.has(f"steps.{name}")), None)

    @property
    def race_width(self) -> int:
        """How many calls a test for a race sends at once."""
        limit = self.profile.rate_limit
        return max(2, min(_MAX_RACE_WIDTH, limit.calls // 2)) if limit else limits.REQUESTS_IN_FLIGHT_UNDECLARED

    def explain_not_open(self) -> NoVerdict:
        exchange = self.opening.exchange
        not_open = build_inconclusive(f"The target did not open in {self.revision}: {exchange}.", exchange)
        return self._find_missing_credential(exchange) or not_open

    def require_credential(self, exchange: Exchange) -> None:
        """Raise `Untested` if `exchange` was denied because the profile gives the owner no credential."""
        if reason := self._find_missing_credential(exchange):
            raise reason

    def has_oauth_metadata(self) -> bool:
        """Whether the target says that it follows MCP's OAuth profile, whatever credential the profile holds."""
        return "resource_metadata" in self.run.get_challenge() or self.run.get_resource_metadata().document is not None

    def get_client(self, role: str, copy: int = 0) -> IdentityClient:
        """Each `copy` of a role has a session of its own, and a token of its own if the credential can issue one."""
        if self.record_type != DEFAULT_TYPE:
            return self._default.get_client(role, copy).for_context(self)
        if (role, copy) not in self._clients:
            source = self.run.get_token_source(role, copy)
            url = source.identity.url or self.profile.endpoint
            url = self.owner.session.url if url == (self.owner.identity.url or self.profile.endpoint) else url
            session = Session(self.run.http_client, url, self.revision, role, source.get_headers)
            self._clients.setdefault((role, copy), IdentityClient(self, source, session))
        return self._clients[role, copy]

    def get_stream_listener(self, session: Session) -> GetStreamListener:
        return self._default._get_stream_listener(session)

    def get_step(self, name: str) -> Step:
        step: Step | bool | None = self.entry_steps.get(name) or getattr(self.profile.steps, name)
        if step is False:
            raise NotApplicable(f"The profile has {self.profile.get_step_key(name)} = false.")
        if not isinstance(step, Step):
            raise Untested(self.profile.get_step_key(name))
        return step

    def get_placeholders(self, step: str) -> set[str]:
        """With approval by ticket, it may be the request for the ticket that names the risky action's object."""
        request = getattr(self.profile.steps, REQUEST_STEPS[step]) if step in REQUEST_STEPS else None
        return {*self.get_step(step).placeholders, *(request.placeholders if request else ())}

    def has(self, *keys: str) -> bool:
        return is_satisfied(self.profile, *keys)

    def require(self, *keys: str) -> None:
        require_keys(self.profile, keys)

    def require_wait_allowed(self, seconds: float, description: str) -> None:
        if seconds > self.policy.max_wait:
            reason = f"{description} would take {format_duration(seconds)}, longer than policy.max_wait."
            raise Untested("policy.max_wait", reason=reason)

    def require_exclusive_access(self, reason: str) -> None:
        """Have the scheduler start this experiment again with the target to itself, unless it has that already."""
        if not self.run.has_exclusive_access:
            raise ExclusiveAccessRequired(reason)

    def has_capability(self, *capability: str) -> bool:
        declared = get_nested(self.description, "capabilities", *capability)
        return declared is not None and declared is not False

    def reserve_calls(self, call_count: int) -> AbstractContextManager[None]:
        """Wait for this many calls of the rate limit first, so that they can then be sent with no delay."""
        return self.run.http_client.rate_limiter.reserve_calls(self.count_limited_calls(call_count))

    def count_limited_calls(self, call_count: int) -> int:
        """Return 0 where the declared limit is another identity's."""
        return call_count if self.run.http_client.settings.limited_identity in (None, "owner") else 0

    def wait_with_reserved_call(self, deadline: float, reason: str) -> None:
        """Wait inside `reserve_calls`, so that the rate limit does not delay the next call."""
        self.run.http_client.rate_limiter.wait_with_reserved_call(deadline, reason)

    def send_until_conclusive(self, send: Callable[[], StepResponse]) -> StepResponse:
        """Call `send` again after throttling or an unavailable host, up to `policy.backoff.attempts` times in all."""
        for _ in range(self.policy.backoff.attempts):
            if (response := send()).outcome not in TRANSIENT:
                break
            self.run.http_client.wait_for_backoff()
        return response

    def poll_until_consistent(self) -> Iterator[None]:
        """Give a lagging view several times `policy.settle`. The third poll is at `policy.settle`."""
        settle = self.policy.settle
        timeout = settle + min(self.policy.request_timeout, max(4 * settle, _MIN_LAG_SECONDS))
        return self.clock.poll_until(time.monotonic() + timeout, max(settle / 3, 0.1))

    def run_concurrently[T](self, functions: Iterable[Callable[[], T]]) -> list[T]:
        """Run them in turn instead if the experiment has exclusive access, and so must be the only writer."""
        return [function() for function in functions] if self.run.has_exclusive_access else run_in_pool(functions)

    @cached_method
    def _derive_context(self, record_type: str) -> RevisionContext:
        clear_cached_calls(derived := copy.copy(self))
        derived.profile, derived.first_responses = self.profile.for_record_type(record_type), {}
        derived.record_type, derived.entry_steps = record_type, {}
        derived.owner = self.owner.for_context(derived)
        return derived

    @cached_method
    def _get_stream_listener(self, session: Session) -> GetStreamListener:
        return GetStreamListener(session)

    def _find_missing_credential(self, exchange: Exchange) -> Untested | None:
        if exchange.status not in (401, 403) or not self.owner.source.is_anonymous:
            return None
        reason = f"A request with no token got {exchange}. Set {TOKEN_VARIABLE}, or identities.owner in the profile."
        return Untested("identities.owner", reason=reason)
