"""The host under test with the mock servers that it is pointed at, for a whole run."""

import os
import secrets
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.judgment.secret_search import MIN_SECRET_LENGTH
from mcp_acceptance.mocks.host.approver import Approver
from mcp_acceptance.mocks.host.backend import HostBackend
from mcp_acceptance.mocks.host.issuer import OAuthClient
from mcp_acceptance.mocks.host.scripted_model import Script, Turn
from mcp_acceptance.mocks.host.server import MockServer
from mcp_acceptance.model.backend import Fault
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.host import ALLOWED_TOOLS, APPROVAL_TOOLS, TaskRecord
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.protocol.session import REVISIONS
from mcp_acceptance.subjects.host.command_driver import CommandDriver, TaskResult
from mcp_acceptance.subjects.host.http_driver import submit_prompts

# More would load a host's event loop until its tool calls time out.
_MAX_CONCURRENT_TASKS = 6
_POLL_SECONDS = 0.05


class AgentHost:
    """Each task has a backend of its own, unless the host is configured in advance: then tasks run in turn."""

    def __init__(self, run: RunContext) -> None:
        assert run.profile.host
        self.run, self.settings = run, run.profile.host
        self.records: list[TaskRecord] = []
        self.has_fixed_url = "mcp_url" not in self.settings.task_fields
        self.api_key = f"sk-{self._generate_secret()}"
        self._slots, self._fixed_backend_lock = threading.Semaphore(_MAX_CONCURRENT_TASKS), threading.Lock()
        self._last_progress_at = 0.0
        is_static = self.settings.credential == "static"
        self.server = MockServer(self.settings.port, self._generate_secret, accepts_static_tokens=is_static)
        self._stack = ExitStack()
        self._stack.callback(self.server.close)
        self.fixed_backend = self.server.add_backend(REVISIONS, is_at_root=True) if self.has_fixed_url else None
        if self.fixed_backend and self.settings.has_fixed_user:
            self._get_client(self.fixed_backend, "owner")
        self.driver = self._create_driver(self.settings.command) if self.settings.command else None

    @property
    def model_urls(self) -> dict[str, str]:
        return {"openai_base_url": f"{self.server.url}/v1", "anthropic_base_url": self.server.url}

    @contextmanager
    def reserve_backend(self, revisions: Sequence[str]) -> Iterator[HostBackend]:
        if not self.fixed_backend:
            yield self.server.add_backend(revisions)
            return
        with self._fixed_backend_lock:
            self.fixed_backend.approver = Approver()
            try:
                yield self.fixed_backend
            finally:
                self.fixed_backend.clear_faults()

    def run_task(
        self,
        backend: HostBackend,
        *prompts: Sequence[Turn],
        role: str = "owner",
        listing_canary: str = "",
        should_settle: bool = True,
    ) -> TaskRecord:
        """Each prompt is the model's turns for it. `should_settle`: wait `policy.settle` for late requests."""
        scripts, client = [Script(turns) for turns in prompts], self._get_client(backend, role)
        calls = tuple(call for script in scripts for call in script.calls)
        for script in scripts:
            self.server.model.add_script(script)
        backend.expect_calls(calls)
        backend.listing_canaries[client.id] = listing_canary
        backend.approver.denied_calls = [call for call in calls if call.is_denied]
        request_offset, token_offset = len(backend.requests), len(backend.issuer.token_requests)
        policy = self.run.profile.policy
        timeout = 2 * (policy.request_timeout + (self.settings.timeout or 0))
        timeout += policy.backoff.within if any(call.fault is Fault.THROTTLE for call in calls) else 0
        task = self.build_task(backend, client) | {"prompts": [script.prompt for script in scripts]}

        def has_started() -> bool:
            return bool(scripts[0].requests) or len(backend.requests) > request_offset

        # The outsider's task runs inside the owner's, which holds a slot.
        with self._slots if role == "owner" else nullcontext():
            self.run.clock.raise_if_halted()
            if self.driver:
                result = self._run_in_driver(self.driver, task, has_started, timeout)
            else:
                result = submit_prompts(self.run, task | self.model_urls | {"api_key": self.api_key}, scripts, timeout)
        if should_settle and not result.failure:
            self.run.clock.sleep(policy.settle)
        # A platform may have been configured with a real key.
        for api_key in (key for key in list(self.server.model.api_keys) if len(key) >= MIN_SECRET_LENGTH):
            self.run.secrets.hide_value(api_key)
        record = TaskRecord(
            client.id,
            *result,
            calls,
            tuple(backend.requests[request_offset:]),
            tuple(backend.issuer.token_requests[token_offset:]),
            tuple(request for script in scripts for request in script.requests),
            tuple(backend.approver.requests),
        )
        self.records.append(record)
        return record

    def build_task(self, backend: HostBackend, client: OAuthClient) -> Json:
        return {
            "task_id": f"task-{secrets.token_hex(6)}",
            "mcp_url": backend.mcp_url,
            "approval_url": backend.approval_url,
            "issuer": backend.issuer.url,
            "client_id": client.id,
            "client_secret": client.secret,
            "refresh_token": client.refresh_token,
            "allowed_tools": list(ALLOWED_TOOLS),
            "approval_tools": list(APPROVAL_TOOLS) if self.settings.approval else [],
            "timeout_seconds": self.settings.timeout or self.run.profile.policy.request_timeout,
        }

    def count_requests(self) -> int:
        backends = list(self.server.backends.values())
        backend_count = sum(len(backend.requests) + len(backend.issuer.token_requests) for backend in backends)
        return backend_count + sum(len(record.model_requests) + len(record.approvals) for record in self.records)

    def close(self) -> None:
        self._stack.close()

    def _generate_secret(self) -> str:
        # The run's prefix has it redacted from all output.
        return self.run.generate_secret() + secrets.token_hex(12)

    def _get_client(self, backend: HostBackend, role: str) -> OAuthClient:
        issuer = backend.issuer
        if self.settings.has_fixed_user:
            return issuer.clients.get(role) or issuer.register_client(role, self.settings.client_secret)
        has_own_id = "client_id" in self.settings.task_fields
        return issuer.register_client(f"{role}-{secrets.token_hex(4)}" if has_own_id else role)

    def _create_driver(self, command: Sequence[str]) -> CommandDriver:
        directory = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="mcp-acceptance-"))
        log_path, url = Path(directory, "driver.stderr"), self.server.url
        self.run.log_files.patterns.append(str(log_path))
        bypassed_hosts = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
        environment = {
            # Some libraries prefer the second name of each pair, by which they would reach a real model.
            **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), f"{url}/v1"),
            **dict.fromkeys(("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL"), url),
            **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), self.api_key),
            **dict.fromkeys(("no_proxy", "NO_PROXY"), bypassed_hosts),
            "PYTHONUNBUFFERED": "1",
        }
        driver = CommandDriver(command, self.run.profile.directory, environment, log_path)
        self._stack.callback(driver.stop)
        return driver

    def _run_in_driver(
        self, driver: CommandDriver, task: Json, has_started: Callable[[], bool], timeout: float
    ) -> TaskResult:
        """A driver may run tasks in turn, so the timeout does not run while a task waits for others."""
        future, timer_started_at, is_started = driver.submit_task(task), time.monotonic(), False
        while wait([future], _POLL_SECONDS).not_done:
            self.run.clock.raise_if_halted()
            if is_started:
                self._last_progress_at = time.monotonic()
            else:
                is_started = has_started()
                timer_started_at = max(timer_started_at, self._last_progress_at)
            if time.monotonic() > timer_started_at + timeout:
                state = "printed no result for a task" if is_started else "sent no request and printed no result"
                hint = "It must flush each line. If it is slow, raise policy.request_timeout."
                message = f"The driver timed out: it {state} within {format_duration(timeout)}. {hint}"
                driver.abort_task(task["task_id"], Inconclusive(message))
        return future.result()
