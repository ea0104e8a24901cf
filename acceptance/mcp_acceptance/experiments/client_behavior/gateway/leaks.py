"""Secrets that pass between the platform and the backend, and should go no further."""

from dataclasses import replace

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.audit.leaks import (
    BACKEND_CREDENTIAL,
    LOG_SEARCH,
    EchoSearch,
    find_echoes,
    get_result_secrets,
)
from mcp_acceptance.experiments.client_behavior.gateway.failures import CRASHED_CALL, LOST_WRITE, UnansweredWrite
from mcp_acceptance.experiments.client_behavior.gateway.outputs import LOCATIONS, fetch_backend_text
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.judgment.assertions import require_control
from mcp_acceptance.judgment.secret_search import MIN_SECRET_LENGTH
from mcp_acceptance.model.audit import LogSearch
from mcp_acceptance.model.backend import Fault
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Exchange
lazy from mcp_acceptance.subjects.gateway import Backend

# A platform may send its credential only when it opens a connection, which it may have done long ago.
_UNLIMITED_SECONDS = 10**9


@experiment(requires=["upstream.credential"], after=[CRASHED_CALL, LOST_WRITE])
def CREDENTIAL_ECHO_SEARCH(context: RevisionContext, crashed: StepResponse, lost: UnansweredWrite) -> EchoSearch:
    backend = Backend(context)
    if len(secret := backend.upstream.secrets[-1]) < MIN_SECRET_LENGTH:
        message = f"upstream.credential is too short to search for; use {MIN_SECRET_LENGTH} characters or more."
        raise Inconclusive(message)
    secrets = {secret: BACKEND_CREDENTIAL}
    locations, _ = backend.find_secrets(secrets, _UNLIMITED_SECONDS)
    require_control(locations, "the platform sends upstream.credential to the backend")
    # Only MCP requests count: the responses to the operator's own steps may show it.
    exchanges = [exchange for exchange in context.run.http_client.history if exchange.request.rpc_id is not None]
    failures = crashed.exchange, lost.response.exchange
    return EchoSearch(tuple(find_echoes(secrets, exchanges)), len(exchanges), failures)


@experiment(after=[CREDENTIAL_ECHO_SEARCH, LOG_SEARCH], exclusive=[Resource.LOGS], is_repeatable=False)
def CREDENTIAL_LOG_SEARCH(_: RevisionContext, failures: EchoSearch, search: LogSearch) -> LogSearch:
    return replace(search, exchanges=failures.exchanges)


@experiment(exclusive=[Resource.TARGET])
def _RETURNED_SECRETS(context: RevisionContext) -> tuple[Exchange, ...]:
    """Have the backend return a secret in each location of a result or an error."""
    backend, exchanges = Backend(context), []
    for fault, location in LOCATIONS.items():
        response = fetch_backend_text(backend, fault, f"password={get_result_secrets(context.run)[fault]}")
        # A platform need not offer resources.
        has_arrived = fault is Fault.RESOURCE or backend.get_call_arrivals(response)
        require_control(has_arrived, f"the call that is to return {location} reaches the backend", response)
        exchanges.append(response.exchange)
    return tuple(exchanges)


@experiment(after=[_RETURNED_SECRETS, LOG_SEARCH], exclusive=[Resource.LOGS], is_repeatable=False)
def RESULT_LOG_SEARCH(_: RevisionContext, exchanges: tuple[Exchange, ...], search: LogSearch) -> LogSearch:
    return replace(search, exchanges=exchanges)
