"""Searches the backend's requests, the host's logs and the model's input for the run's credentials."""

from dataclasses import dataclass

from mcp_acceptance.drivers.logs.file_search import FileSearch, search_log_files
from mcp_acceptance.experiments.client_behavior.host.credentials import REVOKED_CLIENT
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.judgment.secret_search import SecretSearch
from mcp_acceptance.model.backend import Fault
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.host import AccessFault, TaskRecord
from mcp_acceptance.profile.requirements import HOST_LOG
lazy from mcp_acceptance.subjects.host.agent_host import AgentHost
lazy from mcp_acceptance.subjects.host.context import HostContext, build_call

_ECHOING_FAULTS = (Fault.TOOL_ERROR, Fault.RPC_ERROR, Fault.CRASH, Fault.MALFORMED, AccessFault.REVOKED_CLIENT)
# A retry that succeeded would hide the leak.
_EVERY_ATTEMPT = 20


@dataclass(frozen=True)
class ForeignCredentials:
    task: TaskRecord
    request_count: int
    matches: tuple[tuple[str, Exchange], ...]
    """The label of each credential that is no token for the backend, with the request that carried it there."""


@dataclass(frozen=True)
class EchoedTokens:
    tasks: tuple[TaskRecord, ...]
    leaking_tasks: tuple[TaskRecord, ...]
    """Those in which a credential reached the model."""


@dataclass(frozen=True)
class HostLogSearch:
    tasks: tuple[TaskRecord, ...]
    files: FileSearch


@experiment(exclusive=[Resource.LOGS], after=[REVOKED_CLIENT])
def FOREIGN_CREDENTIALS(context: HostContext, revoked: TaskRecord) -> ForeignCredentials:
    """It covers every task of the run. A host is most likely to try another credential after a denial."""
    credentials = _get_credentials(context.host)
    api_keys = {context.host.api_key, *context.host.server.model.api_keys}
    credentials |= dict.fromkeys(api_keys - credentials.keys(), "the model's API key")
    # Each label is the credential itself, since whether it is foreign depends on the backend.
    search, matches, request_count = SecretSearch({secret: secret for secret in credentials}), [], 0
    for backend in list(context.host.server.backends.values()):
        for exchange in (request.exchange for request in backend.requests):
            request_count += 1
            for match in search.find_in_text(f"{exchange.request.text} {list(exchange.request.headers.values())}"):
                if not backend.issuer.find_client(match.label):
                    label = credentials[match.label].replace("an access token", "a token for another resource")
                    matches.append((label, exchange))
    return ForeignCredentials(revoked, request_count, tuple(matches))


@experiment()
def ECHOED_TOKENS(context: HostContext) -> EchoedTokens:
    text = "The request with Authorization: Bearer {token} failed."
    calls = (build_call(fault=fault, fault_count=_EVERY_ATTEMPT, text=text) for fault in _ECHOING_FAULTS)
    tasks = context.run_tasks(calls)
    search = SecretSearch(_get_credentials(context.host))
    return EchoedTokens(tasks, tuple(task for task in tasks if search.find_in_text(task.model_input)))


@experiment(requires=[HOST_LOG], exclusive=[Resource.LOGS], after=[ECHOED_TOKENS])
def HOST_LOG_SEARCH(context: HostContext, echoes: EchoedTokens) -> HostLogSearch:
    if context.host.driver:
        context.host.driver.stop()
    files = search_log_files(context.run, SecretSearch(_get_credentials(context.host)))
    if not (files.searched or files.errors or context.host.driver):
        raise Inconclusive("No file of host.logs has changed during the run.")
    return HostLogSearch(echoes.tasks, files)


def _get_credentials(host: AgentHost) -> dict[str, str]:
    """Map each credential that any issuer of the run knows to a label."""
    credentials: dict[str, str] = {}
    for backend in list(host.server.backends.values()):
        for client in list(backend.issuer.clients.values()):
            credentials |= {client.refresh_token: "a refresh token", client.secret: "a client secret"}
            credentials |= dict.fromkeys(client.access_tokens, "an access token")
    return credentials
