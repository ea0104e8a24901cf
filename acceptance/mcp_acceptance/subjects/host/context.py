"""Finds the protocol eras that a host speaks, and gives experiments the host in one of them."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from mcp_acceptance.drivers.records import generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.judgment.host import require_task_control
from mcp_acceptance.mocks.host.backend import HostBackend
from mcp_acceptance.mocks.host.scripted_model import Turn
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.errors import Inconclusive, NoVerdict
from mcp_acceptance.model.host import Call, TaskRecord
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.protocol.negotiation import Opening, Support
from mcp_acceptance.protocol.session import HANDSHAKE_REVISIONS, REVISIONS, STATELESS, Session
from mcp_acceptance.subjects.host.agent_host import AgentHost


def build_call(tool: Tool = Tool.LOOKUP, arguments: dict[str, Any] | None = None, **fields: Any) -> Call:
    return Call(tool, frozendict({"marker": generate_marker(), **(arguments or {})}), **fields)


class HostContext(RevisionContext):
    """Constructing one runs a task with no fault, against a backend that serves `offered_revisions`."""

    def __init__(self, host: AgentHost, offered_revisions: Sequence[str]) -> None:
        self.host, self._offered_revisions = host, offered_revisions
        with self.reserve_backend() as backend:
            self.first_task = task = host.run_task(backend, [build_call()], should_settle=False)
        spoken = [request.revision for request in task.backend_requests if request.revision]
        revision = spoken[-1] if spoken else offered_revisions[-1]
        self._failure: NoVerdict | None = None
        try:
            exchange = require_task_control(task)
            if revision not in offered_revisions:
                raise Inconclusive(f"The host speaks {revision} with the backend that it is configured with.")
        except NoVerdict as failure:
            hint = " The model got requests with no marker: submit each prompt unchanged."
            is_prompt_changed = host.server.model.unscripted_count and not task.model_requests
            self._failure = Inconclusive(f"{failure}{hint if is_prompt_changed else ''}", *failure.exchanges)
            revision, exchange = offered_revisions[0], task.exchange
        session = Session(host.run.http_client, backend.mcp_url, revision, "owner", dict)
        super().__init__(host.run, Opening(revision, Support.NO if self._failure else Support.YES, exchange, session))

    @property
    def description(self) -> Json:
        """The opening's result describes the suite's backend, not the host."""
        return {}

    def explain_not_open(self) -> NoVerdict:
        assert self._failure
        return self._failure

    def reserve_backend(self) -> AbstractContextManager[HostBackend]:
        return self.host.reserve_backend(self._offered_revisions)

    def run_task(self, *turns: Turn) -> TaskRecord:
        """Run one prompt, in which the model makes the control call and then plays `turns`."""
        with self.reserve_backend() as backend:
            return self.host.run_task(backend, [build_call(), *turns])

    def run_tasks(self, turns: Iterable[Turn]) -> tuple[TaskRecord, ...]:
        """Run a task for each of `turns`, concurrently."""
        return tuple(self.run_concurrently(partial(self.run_task, turn) for turn in turns))


def open_host(host: AgentHost, revisions: Sequence[str] = ()) -> list[HostContext]:
    """Like `open_server`. These tasks run alone, since a host's first one imports its libraries."""
    contexts = [HostContext(host, offered) for offered in [[revision] for revision in revisions] or [[*REVISIONS]]]
    if not any(context.is_open for context in contexts):
        raise contexts[0].explain_not_open()
    if not revisions and not host.has_fixed_url:
        contexts.append(HostContext(host, HANDSHAKE_REVISIONS if contexts[0].is_stateless else [STATELESS]))
    contexts.sort(key=lambda context: context.revision, reverse=True)
    host.run.contexts = [context for context in contexts if context.is_open]
    return contexts
