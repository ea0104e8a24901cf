"""The reference server's guarantees under 64 clients, across two processes, and through `kill -9`."""

import itertools
import secrets
import socket
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from reference_client import REVISIONS, Client, run_server

CLIENT_COUNT = 64


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return str(probe.getsockname()[1])


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    """The first process, and the MCP URLs of both."""
    data_dir, port = tmp_path_factory.mktemp("replicas"), find_free_port()
    with (
        run_server(data_dir, "--waits", "600") as first,
        run_server(data_dir, "--waits", "600", "--port", port, "--public-url", first.base_url),
    ):
        yield first, [first.url, f"http://127.0.0.1:{port}/mcp"]


def create_clients(replicas, token):
    server, urls = replicas
    targets = itertools.islice(itertools.cycle(itertools.product(urls, REVISIONS)), CLIENT_COUNT)
    return [Client(server.http, url, token, revision) for url, revision in targets]


def run_concurrently(clients, action):
    barrier = threading.Barrier(len(clients))

    def run_action(client):
        barrier.wait(60)
        return action(client)

    with ThreadPoolExecutor(len(clients)) as pool:
        return list(pool.map(run_action, clients))


def test_one_key_creates_one_record(replicas):
    clients, key = create_clients(replicas, replicas[0].get_token()), secrets.token_hex(8)
    ids = run_concurrently(clients, lambda client: client.open_dispute(key, request_key=key))
    assert [row["id"] for row in clients[0].search_disputes(key)] == list(set(ids))


def test_one_approval_pays_once(replicas):
    server = replicas[0]
    clients = create_clients(replicas, server.get_token())
    arguments = {"dispute_id": clients[0].open_dispute("race"), "cents": 5}
    ticket = clients[0].call_tool("request_refund", **arguments)
    server.post_as("approver", f"/approvals/{ticket['approval_id']}")
    payouts = [
        result["payout"]
        for result in run_concurrently(clients, lambda client: client.call_tool("refund", **arguments, **ticket))
        if result
    ]
    assert len(payouts) == 1
    assert clients[0].call_tool("list_payouts", dispute_id=arguments["dispute_id"])["payouts"] == payouts


def test_revocation_applies_immediately_in_both_processes(replicas):
    server = replicas[0]
    token = server.get_token("revocable")
    clients = create_clients(replicas, token)
    assert set(run_concurrently(clients, Client.get_status)) == {200}
    server.call_oauth_endpoint("revoke", "revocable", token=token)
    assert set(run_concurrently(clients, Client.get_status)) == {401}


def test_one_quota_covers_both_processes(replicas):
    server = replicas[0]
    clients, allowed_count = create_clients(replicas, server.get_token("trial")), server.profile["rate_limit"]["calls"]
    # Hold the window open, so that the count does not depend on how fast the burst arrives.
    with (
        closing(sqlite3.connect(server.profile_path.with_name("disputes.sqlite"), timeout=30)) as connection,
        connection,
    ):
        connection.execute("INSERT INTO quotas VALUES ('bank-trial', 0, ?)", [time.time() + 600])
    assert Counter(run_concurrently(clients, Client.get_status)) == {
        200: allowed_count,
        429: CLIENT_COUNT - allowed_count,
    }
    assert server.create_client().get_status() == 200


def test_retry_after_is_long_enough(tmp_path):
    with run_server(tmp_path) as server:
        trial = server.create_client("trial")
        responses = (trial.send_request("tools/call", name="get_account") for _ in range(2000))
        throttled = next(response for response in responses if response.status_code == 429)
        time.sleep(int(throttled.headers["retry-after"]))
        assert trial.get_status() == 200


def test_acknowledged_writes_survive_kill_9_exactly_once(tmp_path):
    options = "--port", find_free_port()
    acknowledged, unacknowledged, threshold_reached = {}, [], threading.Event()

    def write_until_killed(client):
        for _ in range(1000):
            key = secrets.token_hex(8)
            try:
                acknowledged[key] = client.open_dispute(key, request_key=key)
            except httpx.TransportError:
                return unacknowledged.append(key)
            if len(acknowledged) >= 150:
                threshold_reached.set()
        return None

    with run_server(tmp_path, *options) as server, ThreadPoolExecutor(CLIENT_COUNT) as pool:
        token = server.get_token()
        writers = [pool.submit(write_until_killed, Client(server.http, server.url, token)) for _ in range(CLIENT_COUNT)]
        assert threshold_reached.wait(120)
        server.process.kill()
        for writer in writers:
            writer.result()

    assert len(unacknowledged) == CLIENT_COUNT
    with run_server(tmp_path, *options) as server:
        client = Client(server.http, server.url, token)  # The signing key survived too.
        for key, dispute_id in acknowledged.items():
            assert [row["id"] for row in client.search_disputes(key)] == [dispute_id]
        for key in [*unacknowledged, *list(acknowledged)[-20:]]:
            dispute_id = client.open_dispute(key, request_key=key)
            assert [row["id"] for row in client.search_disputes(key)] == [dispute_id]
