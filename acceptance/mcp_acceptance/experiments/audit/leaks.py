"""Searches the logs and the responses for the run's secrets, after everything else has been sent."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mcp_acceptance.drivers.logs.file_search import search_log_files
from mcp_acceptance.drivers.logs.reader import export_audit_log, is_export_manual
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.experiments.audit.secret_calls import SECRET_CALLS, SecretCalls
from mcp_acceptance.experiments.definition import Experiment, Resource, experiment
from mcp_acceptance.experiments.rate_limit.burst import OPTIONAL_BURST
from mcp_acceptance.judgment.secret_search import MIN_SECRET_LENGTH, SecretSearch
from mcp_acceptance.model.audit import LogLeak, LogSearch
from mcp_acceptance.model.backend import Fault
from mcp_acceptance.model.bursts import BurstObservation
from mcp_acceptance.model.errors import Inconclusive, NotApplicable, NoVerdict, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.profile.requirements import ANY_CALL, ANY_LOG, PROTECTED_CALL
from mcp_acceptance.transport.concurrency import cached_method
from mcp_acceptance.transport.redaction import PLANTED_SECRET

BACKEND_CREDENTIAL = "the backend's credential"
BACKEND_RESULT = "a secret that the backend returned"
_RATE_LIMIT_SCENARIO = 10


@dataclass(frozen=True)
class Echo:
    label: str
    exchange: Exchange
    is_in_log_message: bool = False


@dataclass(frozen=True)
class EchoSearch:
    echoes: tuple[Echo, ...]
    response_count: int
    exchanges: tuple[Exchange, ...]
    """The calls that were sent to cause an echo."""
    errors: tuple[NoVerdict, ...] = ()


@cached_method
def get_result_secrets(run: RunContext) -> dict[Fault, str]:
    """Return the secret that the backend is to return with each fault."""
    return {fault: run.generate_secret() for fault in Fault}


@experiment(
    requires=[ANY_LOG],
    after=[SECRET_CALLS, OPTIONAL_BURST],
    exclusive=[Resource.LOGS],
    scope="run",
    is_repeatable=False,
)
def LOG_SEARCH(context: RevisionContext, calls: SecretCalls, burst: BurstObservation | NoVerdict) -> LogSearch:
    """One pass over what the run added to each log. It needs no request, so a lockout after the burst is harmless."""
    run, profile, errors, warnings = context.run, context.profile, [*calls.send_errors, *calls.log_errors], []
    history = run.http_client.history
    last_sent_at = max((exchange.sent_at for exchange in history), default=0)
    with context.clock.ignore_interrupts():
        context.clock.wait_until(min(last_sent_at, time.monotonic()) + context.policy.settle + calls.log_lag)
    pages = list(calls.export_pages)
    try:
        pages += [page.exchange for page in export_audit_log(context.owner)]
    except NoVerdict as error:
        errors += [error] if is_export_manual(profile) else []
        warnings.append(f"The audit entries of the end of the run were not searched. {error}")
    secrets = run.secrets.watched
    if profile.upstream:
        secrets |= {secret: f"{BACKEND_RESULT} ({fault})" for fault, secret in get_result_secrets(run).items()}
        secrets |= {profile.upstream.secrets[-1]: BACKEND_CREDENTIAL} if profile.upstream.credential else {}
    search = SecretSearch(secrets)
    leaks = [LogLeak("steps.read_audit", *match) for page in pages for match in search.find_in_text(page.full_text)]
    files = search_log_files(run, search)
    return LogSearch(
        exchanges=calls.exchanges or (context.opening.exchange,),
        leaks=tuple(dict.fromkeys([*leaks, *files.leaks])),
        searched_logs=(*(["steps.read_audit"] if pages else []), *files.searched),
        unchanged_logs=files.unchanged,
        has_credential=not context.owner.source.is_anonymous
        and any(len(key) >= MIN_SECRET_LENGTH for key in run.secrets.credentials),
        has_planted_secret=any(label.startswith(PLANTED_SECRET) for label in secrets.values()),
        was_throttled=any(exchange.outcome is Outcome.THROTTLED for exchange in history),
        missing_throttling=_explain_missing_throttling(context, burst),
        errors=(*errors, *files.errors),
        warnings=tuple(warnings),
    )


SECRET_LOG_SEARCH = Experiment[LogSearch](lambda _, search: search, [ANY_CALL], [Resource.LOGS], [LOG_SEARCH])


@experiment(requires=[PROTECTED_CALL], after=[SECRET_CALLS], exclusive=[Resource.LOGS], is_repeatable=False)
def ECHO_SEARCH(context: RevisionContext, calls: SecretCalls) -> EchoSearch:
    if context.owner.source.is_anonymous:
        raise Untested("identities.owner")
    secrets = context.run.secrets
    exchanges = [exchange for exchange in context.run.http_client.history if _is_in_revision(context, exchange)]
    # A record's secret may be shown to its owner, but never in a log message.
    log_messages = {
        exchange: json.dumps(messages)
        for exchange in exchanges
        if (messages := [item for item in exchange.other_messages if item.get("method") == "notifications/message"])
    }
    search = SecretSearch(secrets.watched if log_messages else {})
    echoes = [
        Echo(match.label, exchange, is_in_log_message=True)
        for exchange, text in log_messages.items()
        for match in search.find_in_text(text)
    ]
    echoes += find_echoes(secrets.credentials, exchanges)
    own_calls = tuple(exchange for exchange in calls.exchanges if _is_in_revision(context, exchange))
    return EchoSearch(tuple(echoes), len(exchanges), own_calls or calls.exchanges, calls.send_errors)


def find_echoes(secrets: Mapping[str, str], exchanges: Iterable[Exchange]) -> list[Echo]:
    search = SecretSearch(secrets)
    return [
        Echo(match.label, exchange)
        for exchange in exchanges
        for match in search.find_in_text(f"{list(exchange.headers.values())}\n{exchange.body}")
    ]


def _explain_missing_throttling(context: RevisionContext, burst: BurstObservation | NoVerdict) -> NoVerdict | None:
    """A limiter may log the requests that it rejects, so one must be rejected unless the target has no limiter."""
    message = "No secret is in the logs, but no call was throttled, and a rate limiter may log what it rejects."
    if _RATE_LIMIT_SCENARIO in context.profile.not_offered or isinstance(burst, NotApplicable):
        return None
    if isinstance(burst, Untested):
        return Untested(*burst.needs, reason=f"{message} {burst} If it has no limit, add 10 to not_offered.")
    if isinstance(burst, NoVerdict) or not any(sent.is_rejected or sent.exceeds_every_limiter for sent in burst.bursts):
        return Inconclusive(f"{message} See backoff.enforced.")
    return None


def _is_in_revision(context: RevisionContext, exchange: Exchange) -> bool:
    """`initialize` has no version header."""
    revision = exchange.request.headers.get("MCP-Protocol-Version")
    return revision == context.revision or bool(exchange.request.rpc_id and not revision and not context.is_stateless)
