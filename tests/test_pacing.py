import threading
import time
from contextlib import closing

import httpx
import pytest

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.judgment.classification import classify_throttling
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.exchange import Exchange, Request
from mcp_acceptance.profile.loading import parse_profile
from mcp_acceptance.protocol.session import STATELESS, Session
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.concurrency import run_in_background
from mcp_acceptance.transport.rate_limiter import RateLimiter, estimate_usage
from stub_server import serve_stub


def acquire_slots(rate_limiter, call_count):
    for _ in range(call_count):
        with rate_limiter.acquire_slot(counted=True):
            pass


def test_withheld_calls_are_sent_while_other_requests_wait():
    clock = Clock()
    rate_limiter = RateLimiter(clock, calls=30, per=3600)

    def send_at_deadline():
        with rate_limiter.reserve_calls(0):
            claim_share()
            rate_limiter.top_up(2)
            acquire_slots(rate_limiter, 2)

    try:
        with rate_limiter.withhold_calls(1) as claim_share:
            acquire_slots(rate_limiter, 28)
            queued_request = run_in_background(lambda: acquire_slots(rate_limiter, 1))
            run_in_background(send_at_deadline).result(30)
            assert rate_limiter.count_calls_in_window() == 30
            assert not queued_request.done()
    finally:
        clock.interrupt()


@pytest.mark.parametrize("was_throttled", [False, True])
def test_other_tenant_has_its_own_budget_until_a_call_is_throttled(was_throttled):
    clock = Clock()
    rate_limiter = RateLimiter(clock, calls=2, per=3600, is_per_tenant=True)

    def start_call(**options):
        """Return whether it was sent, once it has been or is waiting."""

        def send_call():
            with rate_limiter.reserve_calls(0), rate_limiter.acquire_slot(counted=True, **options):
                pass

        with clock.notify_on_wait((has_settled := threading.Event()).set):
            (call := run_in_background(send_call)).add_done_callback(lambda _: has_settled.set())
        assert has_settled.wait(30)
        return call.done()

    acquire_slots(rate_limiter, 2)
    if was_throttled:
        rate_limiter.count_throttled_response()
    try:
        if was_throttled:
            assert not start_call(is_other_tenant=True)
        else:
            assert not start_call()
            assert [start_call(is_other_tenant=True) for _ in range(3)] == [True, True, False]
    finally:
        clock.interrupt()


def test_outsider_shares_the_budget_by_default():
    with serve_stub() as server:
        profile = parse_profile('rate_limit = { calls = 1, per = "200ms" }', None, server.url)
        with closing(RunContext(profile)) as run:
            *_, earlier, later = (
                Session(run.http_client, server.url, STATELESS, role, dict).request("ping")
                for role in ("owner", "owner", "outsider")
            )

    assert later.sent_at >= earlier.sent_at + 0.1


def test_separate_budgets_contradict_a_limit_by_address():
    text = 'rate_limit = { calls = 1, per = "1s", scope = "address", separate_budgets = true }'

    with pytest.raises(UsageError, match="separate_budgets requires a limit for each tenant"):
        parse_profile(text, None, "http://127.0.0.1/mcp")


def test_queued_request_gets_its_credential_when_it_is_sent():
    timestamps = []
    with serve_stub(intercept=lambda request: timestamps.append(request.headers["x-taken-at"])) as server:
        profile = parse_profile('rate_limit = { calls = 1, per = "300ms" }', None, server.url)
        with closing(RunContext(profile)) as run:
            session = Session(
                run.http_client, server.url, STATELESS, "owner", lambda: {"X-Taken-At": str(time.monotonic())}
            )
            first, _ = session.request("ping"), session.request("ping")

    assert float(timestamps[1]) >= first.sent_at + 0.3


@pytest.mark.parametrize(
    ("send_times", "now", "expected"),
    [
        ([0] * 10, 5, 10),
        ([0] * 10, 15, 5),
        ([0] * 10, 20, 0),
        ([0] * 10 + [14, 15], 15, 7),
    ],
)
def test_usage_includes_the_weighted_previous_window(send_times, now, expected):
    assert estimate_usage(send_times, now, window=10) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ({"RateLimit": '"burst";r=0;t=7, "daily";r=900;t=50000'}, 7),
        ({"RateLimit": "limit=10, remaining=0, reset=7"}, 7),
        ({"RateLimit-Reset": "7"}, 7),
        ({"X-RateLimit-Reset": "1700000006", "Date": "Tue, 14 Nov 2023 22:13:20 GMT"}, 7),
        ({"X-RateLimit-Reset": "1700000006000", "Date": "Tue, 14 Nov 2023 22:13:20 GMT"}, 7),
        ({"X-RateLimit-Reset": "3000", "X-RateLimit-Remaining": "41"}, None),
        ({"X-RateLimit-Reset": "3000", "Retry-After": "7"}, 7),
    ],
)
def test_wait_hint_is_read_from_the_exhausted_quota(headers, expected):
    exchange = Exchange(Request("POST", "", "owner"), 0, status=429, headers=httpx.Headers(headers))

    assert classify_throttling(exchange, None).wait_hint == expected
