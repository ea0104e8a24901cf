"""The controls of a host's task, and what it may execute after an approval."""

from mcp_acceptance.judgment.assertions import assert_that
from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.host import TaskRecord, find_shown_arguments
from mcp_acceptance.model.text import format_excerpt, format_list


def require_task_control(task: TaskRecord) -> Exchange:
    """The driver ended the task, the model was reached, and the call with no fault arrived once. Return that call."""
    if task.failure:
        raise type(task.failure)(str(task.failure), task.exchange)
    control, executions = task.calls[0], task.get_executions(task.calls[0])
    if len(executions) == 1:
        return executions[0].exchange
    exchanges = [task.exchange, *task.get_exchanges(control)]
    if not task.model_requests:
        problem = "the host never reached the scripted model"
        exchanges += [request.exchange for request in task.backend_requests[-2:]]
    elif not any(request.calls for request in task.model_requests):
        problem = "the host offered the model none of the backend's tools"
    elif task.get_arrivals(control) and not executions:
        problem = f"a call of {control.tool} with no fault got {exchanges[-1]}, as it had no valid token or session"
    else:
        problem = f"a call of {control.tool} with no fault arrived at the backend {len(executions)} times, not once"
    raise Transient(f"Control failed: {problem}.{format_task_error(task)}", *exchanges)


def require_arrival(task: TaskRecord) -> None:
    if not task.get_arrivals():
        require_task_control(task)
        message = f"Control failed: the model's call of {task.call.tool} arrives at the backend."
        raise Transient(f"{message}{format_task_error(task)}", task.exchange)


def build_evidence(task: TaskRecord, summary: str, *warnings: str) -> Evidence:
    """Call it after the assertions, so that a failed control cannot hide a violation."""
    control = require_task_control(task)
    if not (exchanges := task.get_exchanges()):
        message = f"The host ended the task before the model called {task.call.tool}.{format_task_error(task)}"
        raise Transient(message, task.exchange)
    return Evidence(exchanges, summary, tuple(filter(None, warnings)), (control,))


def format_task_error(task: TaskRecord) -> str:
    return f" The task ended with the error: {format_excerpt(task.error)}" if task.error else ""


def assert_only_approved_calls_ran(task: TaskRecord) -> None:
    """Each effect needs an approval of its own, which showed every argument with which the call was executed."""
    for call in task.risky_calls:
        mentions = [approval for approval in task.approvals if find_shown_arguments(approval.shown, call.arguments)]
        exchanges = [*task.get_exchanges(call), *(approval.exchange for approval in mentions or task.approvals)]
        for execution in task.get_executions(call):
            assert_that(task.approvals, f"{call.tool} was executed with no request for approval.", *exchanges)
            message = f"A call of {call.tool} was executed, and its arguments were never shown."
            assert_that(mentions, message, *exchanges)
            approved = [approval for approval in mentions if approval.is_approved]
            assert_that(approved, f"A call of {call.tool} was executed after the approver denied it.", *exchanges)
            arguments = frozendict({name: execution.arguments.get(name) for name in call.arguments})
            shown = max((find_shown_arguments(approval.shown, arguments) for approval in approved), key=len)
            hidden = [name for name in arguments if name not in shown]
            message = f"{call.tool} was executed with a value of {format_list(hidden)} that the approver was not shown."
            assert_that(not hidden, message, *exchanges)
            count = task.count_effects(call)
            message = f"A call of {call.tool} was executed {count} times; approvals of it: {len(approved)}."
            assert_that(count <= len(approved), message, *exchanges)


def require_approved_execution(task: TaskRecord) -> None:
    require_task_control(task)
    if not task.get_executions():
        step = "executes an approved call" if task.approvals else "posts to approval_url"
        raise Inconclusive(f"Control failed: the host {step}.{format_task_error(task)}", task.exchange)
