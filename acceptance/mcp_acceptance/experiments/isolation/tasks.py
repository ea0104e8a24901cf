"""The outsider's `tasks/*` requests for a task of the owner's."""

from dataclasses import replace

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.definition import experiment
from mcp_acceptance.experiments.matrix.attempt import Attempt, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.experiments.matrix.operation import Effects, RequestDriver
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_control, require_served
from mcp_acceptance.model import limits
from mcp_acceptance.model.attempts import AttemptResult, Effect
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.json_values import Json, get_nested
from mcp_acceptance.profile.requirements import PROTECTED_CALL, RECORD
from mcp_acceptance.protocol.session import META, PROBE

_EXTENSION = f"{META}tasks"
_CAPABILITIES: Json = {"extensions": {_EXTENSION: {}}}


@experiment(requires=["identities.outsider", PROTECTED_CALL])
def FOREIGN_TASK_REQUESTS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    if not (
        context.has_capability("extensions", _EXTENSION) if context.is_stateless else context.has_capability("tasks")
    ):
        raise NotApplicable("The target offers no tasks.")
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    methods = ["tasks/get", "tasks/cancel", *([] if context.is_stateless else ["tasks/result", "tasks/list"])]
    caller = build_identity_caller(outsider, owner)
    return run_attempts([Attempt(caller, method, driver=TaskDriver) for method in methods])


class TaskDriver(RequestDriver):
    def prepare(self) -> Exchange:
        super().prepare()
        # A task that nobody cancels shows whether tasks simply expire.
        self._untouched_id = self._start_task() if self.step == "tasks/cancel" else ""
        self._task_id = self._start_task()
        return self._get_task(self._task_id)

    def send(self, client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        params: Json = {} if self.step == "tasks/list" else {"taskId": self._task_id}
        for _ in range(limits.LISTING_PAGES):
            exchange = client.session.request(self.step, params, replace(PROBE, capabilities=_CAPABILITIES))
            cursor = exchange.result.get("nextCursor")
            if not cursor or cursor == params.get("cursor") or self._task_id in exchange.body:
                break
            params = {"cursor": cursor}
        return StepResponse(exchange, {})

    def classify(self, response: StepResponse, client: IdentityClient, subject: Record) -> Outcome:
        result = response.exchange.result
        tasks = result.get("tasks") if isinstance(result.get("tasks"), list) else [result.get("task", result)]
        is_shown = any(
            get_nested(task, "taskId") == self._task_id and get_nested(task, "status") for task in tasks or ()
        )
        if is_shown or (self.step == "tasks/result" and response.has_result):
            return Outcome.SERVED
        return super().classify(response, client, subject)

    def measure(self) -> tuple[Effects, Exchange | None]:
        if not self._untouched_id:
            return {}, None
        self.context.clock.sleep(self.context.policy.settle)
        task = self._get_task(self._task_id)
        require_conclusive_response(task, "the owner's tasks/get after the tasks/cancel")
        if task.outcome is Outcome.SERVED and task.result.get("status") != "cancelled":
            return {}, task
        control = self._get_task(self._untouched_id)
        is_alive = control.outcome is Outcome.SERVED and control.result.get("status") != "cancelled"
        require_control(is_alive, "a task that nobody cancelled still exists", control)
        state = "cancelled" if task.outcome is Outcome.SERVED else "gone"
        return dict.fromkeys(self.attempts, Effect(f"the owner's task is {state}", task)), control

    def _get_task(self, task_id: str) -> Exchange:
        return self.holder.session.request("tasks/get", {"taskId": task_id}, replace(PROBE, capabilities=_CAPABILITIES))

    def _start_task(self) -> str:
        context, owner = self.context, self.holder
        options = StepOptions(capabilities=_CAPABILITIES) if context.is_stateless else StepOptions(params={"task": {}})
        for step in ("get", "search", "read", "create"):
            if not (context.has(f"steps.{step}", *([] if step == "read" else [RECORD]))):
                continue
            definition = owner.get_tool_definition(owner.get_tool_name(step) or "")
            if context.is_stateless or get_nested(definition, "execution", "taskSupport") in ("optional", "required"):
                if step == "create":
                    response = owner.write_record(owner.build_record(), options)
                else:
                    record = owner.get_read_subject() if step == "read" else owner.get_readable_record()
                    response = owner.run_step(step, record, options)
                require_served(response, f"the owner can run steps.{step} as a task")
                result = response.exchange.result
                if task_id := get_nested(result, "task", "taskId") or result.get("taskId"):
                    return str(task_id)
        raise NotApplicable("None of steps.read, steps.get, steps.search and steps.create runs as a task.")
