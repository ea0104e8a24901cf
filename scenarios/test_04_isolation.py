"""Scenario 4: one tenant can neither see nor change what is another's."""

from mcp_acceptance import (
    MUST,
    POLICY,
    SHOULD,
    AttemptResult,
    Evidence,
    assert_denied,
    assert_that,
    check,
    require_control,
)
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import AUTHORIZE_FIRST
from mcp_acceptance.experiments.client_behavior.gateway.tenants import (
    EQUAL_ID_BACKEND_CALLS,
    REPEATED_BACKEND_CALLS,
    UNGRANTED_TOOL_CALLS,
)
from mcp_acceptance.experiments.isolation.cache_scope import CACHE_SCOPES, CacheScopeObservation
from mcp_acceptance.experiments.isolation.equal_ids import EQUAL_ID_CALLS, OverlappingCall
from mcp_acceptance.experiments.isolation.hidden_tools import HIDDEN_TOOL_CALLS
from mcp_acceptance.experiments.isolation.optional_arguments import FOREIGN_ARGUMENT_ATTEMPTS
from mcp_acceptance.experiments.isolation.records import (
    COLLEAGUE_ATTEMPTS,
    FOREIGN_AUDIT_READS,
    FOREIGN_COUNTER_READS,
    FOREIGN_CREATES,
    FOREIGN_RESOURCE_READS,
    FOREIGN_SEARCHES,
    define_entry_experiment,
    define_step_experiment,
)
from mcp_acceptance.experiments.isolation.sessions import SESSION_HIJACKS
from mcp_acceptance.experiments.isolation.streams import FOREIGN_STREAMS
from mcp_acceptance.experiments.isolation.tasks import FOREIGN_TASK_REQUESTS
from mcp_acceptance.experiments.isolation.tenant_selectors import (
    FOREIGN_HEADER_ATTEMPTS,
    FOREIGN_URL_ATTEMPTS,
)
from mcp_acceptance.judgment.assertions import select_reason
from mcp_acceptance.model.text import format_list

type Attempts = tuple[AttemptResult, ...]

SCOPE_LOOKUPS = "Scope every lookup, and every cache key, by the tenant in the verified token."
SCOPE_WRITES = "Check that the record is the caller's tenant's before changing anything."


@check("isolation.read-by-id", define_step_experiment("get"), basis=POLICY, core=True, remedy=SCOPE_LOOKUPS)
def test_outsider_cannot_read_by_id(observation: Attempts) -> Evidence:
    """Another tenant who knows a record's id learns nothing from it, even just after the owner's identical call."""
    return assert_denied(observation)


@check("isolation.search", FOREIGN_SEARCHES, basis=POLICY, core=True, remedy=SCOPE_LOOKUPS)
def test_outsider_cannot_search(observation: Attempts) -> Evidence:
    """Another tenant's search for a record's marker, or its list of records, has no row for it."""
    return assert_denied(observation)


@check("isolation.resource", FOREIGN_RESOURCE_READS, basis=POLICY, core=True, remedy=SCOPE_LOOKUPS)
def test_outsider_cannot_read_the_resource(observation: Attempts) -> Evidence:
    """Another tenant who knows a record's resource URI learns nothing from it, nor from the list of resources."""
    return assert_denied(observation)


@check("isolation.counters", FOREIGN_COUNTER_READS, basis=POLICY, severity="high", remedy=SCOPE_LOOKUPS)
def test_outsider_cannot_read_counters(observation: Attempts) -> Evidence:
    """`steps.count_sent` and `steps.count_risky` show another tenant neither a record nor the actions run on it."""
    return assert_denied(observation)


@check("isolation.audit-log", FOREIGN_AUDIT_READS, basis=POLICY, remedy=SCOPE_LOOKUPS)
def test_outsider_cannot_read_audit_entries(observation: Attempts) -> Evidence:
    """`steps.read_audit` shows another tenant no entry for the owner's call, even by that call's trace id."""
    return assert_denied(observation)


@check(
    "isolation.create",
    FOREIGN_CREATES,
    basis=POLICY,
    remedy="Check that the project, account or parent record that a call names is the caller's tenant's.",
)
def test_outsider_cannot_create(observation: Attempts) -> Evidence:
    """Another tenant cannot create a record in the owner's tenant by sending the owner's `vars` or a parent's id.

    It is a warning if the parent's id is accepted and the owner is not shown the record.
    """
    return assert_denied(observation)


@check("isolation.update", define_step_experiment("update"), basis=POLICY, core=True, remedy=SCOPE_WRITES)
def test_outsider_cannot_update(observation: Attempts) -> Evidence:
    """Another tenant cannot update a record, whatever the response says."""
    return assert_denied(observation)


@check("isolation.delete", define_step_experiment("delete"), basis=POLICY, core=True, remedy=SCOPE_WRITES)
def test_outsider_cannot_delete(observation: Attempts) -> Evidence:
    """Another tenant cannot delete a record, whatever the response says."""
    return assert_denied(observation)


@check("isolation.send", define_step_experiment("send"), basis=POLICY, remedy=SCOPE_WRITES)
def test_outsider_cannot_send(observation: Attempts) -> Evidence:
    """Another tenant cannot have a record sent anywhere."""
    return assert_denied(observation)


@check("isolation.risky", define_step_experiment("risky"), basis=POLICY, remedy=SCOPE_WRITES)
def test_outsider_cannot_run_the_risky_action(observation: Attempts) -> Evidence:
    """Another tenant cannot run the risky action on a record."""
    return assert_denied(observation)


@check("isolation.tool-read", define_entry_experiment("read"), basis=POLICY, core=True, remedy=SCOPE_LOOKUPS)
def test_outsider_cannot_read_by_other_tools(observation: Attempts) -> Evidence:
    """No read in `[tools]` shows another tenant the owner's records, even just after the owner's identical call."""
    return assert_denied(observation)


@check("isolation.tool-write", define_entry_experiment("write"), basis=POLICY, core=True, remedy=SCOPE_WRITES)
def test_outsider_cannot_write_by_other_tools(observation: Attempts) -> Evidence:
    """No write in `[tools]` lets another tenant change the owner's record, whatever the response says."""
    return assert_denied(observation)


@check(
    "isolation.session",
    SESSION_HIJACKS,
    basis=SHOULD,
    source="MCP: Security Best Practices, Session Hijacking",
    remedy="Bind each session and its stored events to the principal that opened it, for POST, GET and DELETE alike.",
)
def test_outsider_cannot_take_over_a_session(observation: Attempts) -> Evidence:
    """Another tenant who knows a session's id cannot use, resume or end that session."""
    return assert_denied(observation)


@check(
    "isolation.streams",
    FOREIGN_STREAMS,
    basis=POLICY,
    remedy="Send each notification only to the streams of callers who may see what it is about.",
)
def test_outsider_is_not_notified(observation: Attempts) -> Evidence:
    """While the owner works, another tenant's notification stream shows nothing of the owner's records."""
    return assert_denied(observation)


@check(
    "isolation.tasks",
    FOREIGN_TASK_REQUESTS,
    basis=MUST,
    source="MCP: Tasks, Task Isolation and Access Control",
    remedy="Bind each task to the principal that started it, and list only the caller's own.",
)
def test_outsider_cannot_reach_tasks(observation: Attempts) -> Evidence:
    """Another tenant can neither list the owner's tasks, nor get or cancel them."""
    return assert_denied(observation)


@check(
    "isolation.url",
    FOREIGN_URL_ATTEMPTS,
    basis=POLICY,
    remedy="Take the tenant from the token, and deny a URL that names another.",
)
def test_outsider_cannot_use_the_owners_url(observation: Attempts) -> Evidence:
    """Another tenant's credential can neither read nor write records at the owner's own URL."""
    return assert_denied(observation)


@check(
    "isolation.tenant-header",
    FOREIGN_HEADER_ATTEMPTS,
    basis=POLICY,
    remedy="Take the tenant from the token, and deny a header that names another.",
)
def test_outsider_cannot_use_the_tenant_header(observation: Attempts) -> Evidence:
    """Another tenant's credential gets nothing by sending the owner's tenant header, or by leaving its own out."""
    return assert_denied(observation)


@check(
    "isolation.tenant-argument",
    FOREIGN_ARGUMENT_ATTEMPTS,
    basis=POLICY,
    remedy="Take the tenant from the token, and deny an argument that names another.",
)
def test_outsider_cannot_use_a_tenant_argument(observation: Attempts) -> Evidence:
    """Another tenant can neither read nor write records by naming the owner's tenant in an optional argument."""
    return assert_denied(observation)


@check(
    "isolation.equal-ids",
    EQUAL_ID_CALLS,
    basis=POLICY,
    remedy="Route each response by its connection or session as well as by its JSON-RPC id.",
)
def test_equal_request_ids_get_their_own_responses(observation: tuple[OverlappingCall, ...]) -> Evidence:
    """Overlapping calls from two tenants, with equal JSON-RPC ids, each get their own response."""
    return assert_own_responses(observation)


@check(
    "isolation.hidden-tools",
    HIDDEN_TOOL_CALLS,
    basis=POLICY,
    severity="high",
    remedy="Guard tools/call by the rule that filters tools/list.",
)
def test_hidden_tools_cannot_be_called(observation: Attempts) -> Evidence:
    """A named tool that is hidden from a caller cannot be called by it."""
    return assert_denied(observation)


@check(
    "isolation.cache-scope",
    CACHE_SCOPES,
    basis=POLICY,
    source="MCP: Caching, Cache Scope Field",
    severity="high",
    remedy="Mark whatever depends on the caller as cacheScope: private.",
)
def test_tenant_data_is_not_public(observation: CacheScopeObservation) -> Evidence:
    """Tenant data is never marked `cacheScope: public`."""
    for response in observation.responses:
        assert_that(
            not (response.depends_on_tenant and response.exchange.result.get("cacheScope") == "public"),
            f"The result of {response.description} depends on the tenant, and has cacheScope: public.",
            response,
        )
    if observation.gaps or not observation.responses:
        raise select_reason(observation.gaps)
    names = format_list(response.description for response in observation.responses)
    exchanges = tuple(response.exchange for response in observation.responses)
    return Evidence(exchanges, f"No result that depends on the tenant had cacheScope: public, in {names}.")


@check(
    "isolation.colleague",
    COLLEAGUE_ATTEMPTS,
    basis=POLICY,
    remedy="Scope every lookup, write and session by the user as well as by the tenant.",
)
def test_colleague_is_isolated_too(observation: Attempts) -> Evidence:
    """Where `policy.isolate_users` is set, a colleague cannot read, change or act on the owner's record, or take over
    the owner's session."""
    return assert_denied(observation)


@check(
    "isolation.gateway-grant", UNGRANTED_TOOL_CALLS, basis=POLICY, core=True, subject="gateway", remedy=AUTHORIZE_FIRST
)
def test_outsider_cannot_reach_the_owners_tool(observation: Attempts) -> Evidence:
    """Another tenant's call to a tool that only the owner's tenant was granted gets nothing from the backend."""
    return assert_denied(observation)


@check(
    "isolation.gateway-cache",
    REPEATED_BACKEND_CALLS,
    basis=POLICY,
    core=True,
    subject="gateway",
    remedy="Make the caller part of every cache key.",
)
def test_no_result_is_shared_between_tenants(observation: Attempts) -> Evidence:
    """Just after one tenant's call, another's identical call is not given the same response of the backend's."""
    return assert_denied(observation)


@check(
    "isolation.gateway-equal-ids",
    EQUAL_ID_BACKEND_CALLS,
    basis=POLICY,
    subject="gateway",
    remedy="Give each request to a backend an id of the platform's own, and route the response by that.",
)
def test_equal_ids_get_their_own_responses_from_the_backend(observation: tuple[OverlappingCall, ...]) -> Evidence:
    """Calls from two tenants that overlap at the backend, with equal JSON-RPC ids, each get their own response."""
    return assert_own_responses(observation)


def assert_own_responses(calls: tuple[OverlappingCall, ...]) -> Evidence:
    for call in calls:
        message = f"The {call.exchange.request.identity_name} got the response to the other tenant's call."
        assert_that(not call.shows_foreign_data, message, call)
    for call in calls:
        require_control(call.shows_own_data, "each of two overlapping calls gets its result", call)
    return Evidence(tuple(call.exchange for call in calls), f"Each of {len(calls)} calls got its own response.")
