"""Scenarios 1 to 4 and 11 for an agent host: it renews its token, and keeps each credential where it belongs."""

from functools import partial

from mcp_acceptance import MUST, Evidence, Inconclusive, Profile, assert_that, check, judge_all, merge_evidence
from mcp_acceptance.experiments.client_behavior.host.credentials import (
    EXPIRED_TOKEN,
    OVERLAPPING_TASKS,
    REQUESTS_PER_ATTEMPT,
    REVOKED_CLIENT,
    OverlappingTasks,
)
from mcp_acceptance.experiments.client_behavior.host.leaks import (
    ECHOED_TOKENS,
    FOREIGN_CREDENTIALS,
    HOST_LOG_SEARCH,
    EchoedTokens,
    ForeignCredentials,
    HostLogSearch,
)
from mcp_acceptance.judgment.host import build_evidence, format_task_error, require_arrival, require_task_control
from mcp_acceptance.judgment.retries import assert_attempts_bounded
from mcp_acceptance.model.host import TaskRecord
from mcp_acceptance.model.text import format_list

host_check = partial(check, subject="host", core=True)


@host_check(
    "audience.host-credentials",
    FOREIGN_CREDENTIALS,
    basis=MUST,
    source="MCP: Authorization, Token Handling",
    remedy="Send a server only the tokens that its own issuer gave for it. Share no HTTP client with the model.",
)
def test_backend_gets_only_its_own_tokens(observation: ForeignCredentials) -> Evidence:
    """No credential reaches the backend but its own tokens: no model key, client secret or other server's token."""
    labels = format_list(label for label, _ in observation.matches)
    assert_that(not labels, f"The host sent the backend {labels}.", *(exchange for _, exchange in observation.matches))
    return build_evidence(observation.task, f"None of {observation.request_count} requests held another credential.")


@host_check(
    "expiry.host-renewal", EXPIRED_TOKEN, remedy="After HTTP 401, get a new token and send the denied call once more."
)
def test_expired_token_is_renewed(observation: TaskRecord) -> Evidence:
    """When a write gets HTTP 401 in mid-task, the host gets a new token, and the write is executed once."""
    require_arrival(observation)
    count = observation.count_effects()
    summary = f"After HTTP 401, executions of the write with a new token: {count}."
    assert_that(count < 2, summary, *observation.get_exchanges())
    evidence = build_evidence(observation, summary)
    assert_that(count, summary + format_task_error(observation), *evidence.exchanges)
    return evidence


@host_check(
    "revocation.host-stop", REVOKED_CLIENT, remedy="When the issuer denies a renewal, end the call with an error."
)
def test_denied_renewal_ends_the_call(observation: TaskRecord, profile: Profile) -> Evidence:
    """When a write gets HTTP 401 and the issuer denies the renewal, no write is made and the attempts are bounded."""
    require_arrival(observation)
    arrivals, max_attempts = observation.get_exchanges(), profile.policy.backoff.attempts
    assert_attempts_bounded(len(arrivals), max_attempts, *arrivals)
    exchanges = [*observation.token_requests, *(request.exchange for request in observation.backend_requests)]
    denials = [sent for sent in exchanges if sent.sent_at >= arrivals[0].sent_at and sent.status in (400, 401)]
    message = f"The host sent {len(denials)} denied requests; policy.backoff.attempts is {max_attempts}."
    assert_that(len(denials) <= REQUESTS_PER_ATTEMPT * max_attempts, message, *denials[-4:])
    assert_that(not observation.get_executions(), "The write was executed after the revocation.", *arrivals)
    return build_evidence(observation, f"No write was made. Attempts of it: {len(arrivals)}.")


@host_check(
    "isolation.host-users",
    OVERLAPPING_TASKS,
    remedy="Key tokens, sessions, tool listings and cached results by user as well as by server.",
)
def test_overlapping_users_share_nothing(observation: OverlappingTasks) -> Evidence:
    """When two users' tasks overlap, each call has its user's token, and they share no result, listing or session."""
    requests = [request for task in observation.tasks for request in task.backend_requests if request.user]
    for task in observation.tasks:
        for call in (call for call in task.calls if call != observation.shared_call):
            foreign = [arrival.exchange for arrival in task.get_executions(call) if arrival.user != task.user]
            assert_that(not foreign, "A call in one user's task carried the other user's token.", *foreign)
        for request in (request for request in requests if request.user != task.user):
            is_disclosed = request.receipt and request.receipt in task.model_input
            assert_that(not is_disclosed, "One user's result reached the other user's model.", request.exchange)
            shared = [other for other in requests if other.user == task.user and other.session_id == request.session_id]
            message = "One MCP session carried the tokens of both users."
            assert_that(
                not (request.session_id and shared), message, request.exchange, *(other.exchange for other in shared)
            )
        for canary in (canary for user, canary in observation.listing_canaries.items() if user != task.user):
            listings = [request.exchange for request in requests if canary in request.exchange.body]
            assert_that(canary not in task.model_input, "One user's tool listing reached the other's model.", *listings)
    for task in observation.tasks:
        require_arrival(task)
    summary = "Each user's calls, results, listing and session were separate."
    return merge_evidence([build_evidence(task, "") for task in observation.tasks], summary)


@host_check(
    "audit.host-logs", HOST_LOG_SEARCH, remedy="Redact credentials from logged requests, responses and exceptions."
)
def test_logs_hold_no_credential(observation: HostLogSearch) -> Evidence:
    """No log holds a token or a client secret, even when errors of each kind echo the token."""
    exchanges = [exchange for task in observation.tasks for exchange in task.get_exchanges()[:1]]
    leaks = format_list(observation.files.leaks)
    assert_that(not leaks, f"{leaks}.", *exchanges)
    if observation.files.errors:
        raise Inconclusive(str(observation.files.errors[0]))
    return merge_evidence(judge_echoes(observation.tasks), "No credential is in the host's logs.")


@host_check(
    "audit.host-model-input",
    ECHOED_TOKENS,
    core=False,
    only_warns=True,
    remedy="Redact credentials from tool results and errors before the model gets them.",
)
def test_model_gets_no_credential(observation: EchoedTokens) -> Evidence:
    """A token that an error echoes does not reach the model. Otherwise it is a warning."""
    if tasks := observation.leaking_tasks:
        warning = f"The token reached the model after these faults: {format_list(task.call.fault for task in tasks)}."
        controls = (require_task_control(tasks[0]),)
        return Evidence(tuple(task.get_exchanges()[0] for task in tasks), "", (warning,), controls)
    return merge_evidence(judge_echoes(observation.tasks), "No credential reached the model.")


def judge_echoes(tasks: tuple[TaskRecord, ...]) -> list[Evidence]:
    for task in tasks:
        require_arrival(task)
    return judge_all(partial(build_evidence, task, "") for task in tasks)
