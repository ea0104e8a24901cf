"""The checks of scenario 11, on observations that need no server."""

from dataclasses import replace

import pytest

from mcp_acceptance import Exchange, Inconclusive, Untested
from mcp_acceptance.experiments.audit.allowed_calls import AllowedCall, AllowedCalls
from mcp_acceptance.model.audit import AuditEntry, LogLeak, LogSearch, Match
from mcp_acceptance.model.errors import CheckFailed
from mcp_acceptance.model.exchange import Request
from mcp_acceptance.scheduling.catalogue import SCENARIOS, load_scenario

scenario = load_scenario(SCENARIOS / "test_11_audit.py")
SERVED = Exchange(Request("POST", "http://127.0.0.1/mcp", "owner"), 0, status=200, message={"result": {"content": []}})
SEARCH = LogSearch(exchanges=(SERVED,), searched_logs=("audit.log",), has_credential=True)
ENTRY = AuditEntry(SERVED, Match.TRACE_ID, frozendict(tenant=("acme",)))
OWNER_CALL = AllowedCall("owner", "steps.create", frozendict(tenant="acme"), ENTRY)


def test_log_that_did_not_grow_is_named_and_not_counted_as_searched():
    search = replace(SEARCH, unchanged_logs=("error.log",))

    assert "Not searched, since it did not grow: error.log" in scenario.test_logs_hold_no_secret(search).summary
    with pytest.raises(Inconclusive, match="No log grew"):
        scenario.test_logs_hold_no_secret(replace(search, searched_logs=()))


def test_search_with_no_secret_is_untested():
    with pytest.raises(Untested, match="no secret to search for"):
        scenario.test_logs_hold_no_secret(replace(SEARCH, has_credential=False))


def test_unreadable_log_is_inconclusive_unless_another_holds_a_secret():
    search = replace(SEARCH, errors=(Inconclusive("The log logs.zip is an archive."),))

    with pytest.raises(Inconclusive, match="archive"):
        scenario.test_logs_hold_no_secret(search)
    with pytest.raises(CheckFailed, match="holds the token"):
        scenario.test_logs_hold_no_secret(replace(search, leaks=(LogLeak("audit.log", "the token", "plain"),)))


def test_call_that_could_not_be_looked_for_never_passes_and_hides_no_failure():
    unverified = replace(
        OWNER_CALL, identity_name="outsider", entry=AuditEntry(SERVED, no_verdict=Inconclusive("It lags."))
    )
    unaudited = replace(OWNER_CALL, profile_key="steps.delete", entry=AuditEntry(SERVED))
    omissions = (Untested("steps.send"),)

    with pytest.raises(Inconclusive, match="lags"):
        scenario.test_allowed_calls_are_audited(AllowedCalls((OWNER_CALL, unverified)))
    with pytest.raises(Untested):
        scenario.test_allowed_calls_are_audited(AllowedCalls((OWNER_CALL,), omissions))
    with pytest.raises(CheckFailed, match=r"no entry for the owner's call of steps\.delete"):
        scenario.test_allowed_calls_are_audited(AllowedCalls((OWNER_CALL, unverified, unaudited), omissions))
