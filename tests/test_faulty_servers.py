"""A faulty target gets a clear finding, with no false pass, under a cap on memory and time."""

import gzip
import itertools
import json
import time
from functools import cache, partial

import pytest

from mcp_acceptance.cli import commands
from mcp_acceptance.model import limits, store
from processes import run_acceptance
from stub_server import TOOL, RawResponse, build_default_response, reserve_closed_port, serve_stub

EVENTS = {"Content-Type": "text/event-stream"}
TOKEN = 'identities.owner.token = "a-token-for-this-origin-only"\n'
READ = 'steps.read.tool = "look"\n'
SHORT_TIMEOUT = 'policy.request_timeout = "2s"\n'
TOO_MANY_MIB = limits.RESPONSE_BYTES // limits.MIB + 1


@pytest.fixture
def run_suite(tmp_path, capfd):
    """In this process, which saves a second of imports a test."""

    def run_in_process(url, profile=""):
        (tmp_path / "p.toml").write_text(f'url = "{url}"\npolicy.settle = 0\n{profile}')
        with pytest.raises(SystemExit) as exit_info:
            commands(["run", str(tmp_path / "p.toml"), f"--report-dir={tmp_path}"], standalone_mode=False)
        output = "".join(capfd.readouterr())
        assert exit_info.value.code in (1, 10) and "Traceback" not in output, output
        return store.load_results(tmp_path)

    return run_in_process


def get_passed_scenarios(results):
    return [scenario.number for scenario in results.scenarios if scenario.verdict == "pass"]


def get_check(results, check_id):
    return next(result for result in results.checks if result.id == check_id and result.revision != "2026-07-28")


def send_slowly(chunk):
    for _ in range(1000):
        yield chunk
        time.sleep(0.05)


@cache
def build_compression_bomb():
    return gzip.compress(bytes(TOO_MANY_MIB * limits.MIB))


PROGRESS = b'data: {"jsonrpc": "2.0", "method": "notifications/progress", "params": {}}\n\n'
UNUSABLE = {
    "empty object": (lambda: RawResponse(b"{}"), "", "not a JSON-RPC response"),
    "not JSON": (lambda: RawResponse(b"\xff<html>"), "", "not usable JSON"),
    "huge": (
        lambda: RawResponse(itertools.repeat(b" " * limits.MIB, TOO_MANY_MIB)),
        "",
        "larger than the limit of 16 MiB",
    ),
    "dense": (lambda: RawResponse(b"[" + b"{}," * 600_000 + b"{}]"), "", "limit of 16 MiB"),
    "one endless line": (
        lambda: RawResponse(itertools.repeat(b"d" * limits.MIB, TOO_MANY_MIB), headers=EVENTS),
        "",
        "limit of 16 MiB",
    ),
    "endless events": (
        lambda: RawResponse(itertools.repeat(PROGRESS * 100, limits.RESPONSE_EVENTS // 100 + 1), headers=EVENTS),
        "",
        "limit of 10000 events",
    ),
    "endless comments": (
        lambda: RawResponse(send_slowly(b": alive\n\n"), headers=EVENTS),
        SHORT_TIMEOUT,
        "within 2 s",
    ),
    "slow": (lambda: RawResponse(send_slowly(b" ")), SHORT_TIMEOUT, "within 2 s"),
    "deeply nested": (lambda: RawResponse(b"[" * 100_000 + b"]" * 100_000), "", "nested deeper than the limit"),
    "compression bomb": (
        lambda: RawResponse(build_compression_bomb(), headers={"Content-Encoding": "gzip"}),
        "",
        "limit of 16 MiB",
    ),
}


def test_a_closed_port_is_an_outage(run_suite):
    with reserve_closed_port() as url:
        results = run_suite(url, TOKEN + READ)

    assert (get_passed_scenarios(results), results.decision) == ([], "incomplete")
    assert "refused" in results.target.outage


@pytest.mark.parametrize("profile", ["", TOKEN + READ], ids=["with no token", "with a token"])
def test_401_to_every_request_is_no_proof_of_any_safeguard(run_suite, profile):
    with serve_stub(intercept=lambda _: RawResponse(status=401, headers={"WWW-Authenticate": "Bearer"})) as server:
        results = run_suite(server.url, profile)

    assert (get_passed_scenarios(results), results.decision) == ([], "incomplete")
    assert "HTTP 401" in get_check(results, "contract.opens").observed
    assert len(server.requests) < 10


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_response_to_every_request(run_suite, name):
    respond, profile, finding = UNUSABLE[name]
    with serve_stub(intercept=lambda _: respond()) as server:
        results = run_suite(server.url, profile + TOKEN + READ)

    assert get_passed_scenarios(results) == []
    assert finding in get_check(results, "contract.opens").observed


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_listing_from_a_target_that_opened(run_suite, name):
    respond, profile, finding = UNUSABLE[name]
    with serve_stub(
        lambda message: respond() if message["method"] == "tools/list" else build_default_response(message)
    ) as server:
        results = run_suite(server.url, profile + TOKEN + READ)

    assert get_passed_scenarios(results) == []
    assert finding in get_check(results, "contract.listings").observed


@pytest.mark.parametrize("name", ["huge", "compression bomb"])
def test_the_official_client_is_under_the_same_limits(run_suite, name):
    def respond(message):
        is_official_client = message["method"] == "tools/call" and "traceparent" not in message["params"].get(
            "_meta", {}
        )
        return (
            UNUSABLE[name][0]()
            if is_official_client and message["params"]["name"] == "look"
            else build_default_response(message)
        )

    with serve_stub(respond) as server:
        result = get_check(run_suite(server.url, READ), "contract.official-client")

    assert result.verdict == "inconclusive"
    assert "limit of 16 MiB" in result.observed


@pytest.mark.parametrize(
    ("cursors", "finding"),
    [(itertools.cycle("ab"), "it has no last page"), (map(str, itertools.count()), "limit of 1000 pages")],
    ids=["looping", "endless"],
)
def test_a_cursor_that_never_ends(run_suite, cursors, finding):
    def respond(message):
        if message["method"] != "tools/list":
            return build_default_response(message)
        return {"tools": [TOOL | {"name": f"after_{message['params'].get('cursor')}"}], "nextCursor": next(cursors)}

    with serve_stub(respond) as server:
        listings = get_check(run_suite(server.url), "contract.listings")

    assert listings.verdict in ("fail", "warn")
    assert finding in listings.observed


def test_a_listing_of_slow_pages_times_out(run_suite, monkeypatch):
    monkeypatch.setattr(limits, "LISTING_TIMEOUTS", 0.02)
    pages = map(str, itertools.count())

    def respond(message):
        if message["method"] != "tools/list":
            return build_default_response(message)
        time.sleep(0.1)
        return {"tools": [], "nextCursor": next(pages)}

    with serve_stub(respond) as server:
        listings = get_check(run_suite(server.url), "contract.listings")

    assert listings.verdict == "inconclusive"
    assert "within the limit of 0.3 s" in listings.observed


def test_responses_over_the_total_size_limit_end_the_run(run_suite, monkeypatch):
    monkeypatch.setattr(limits, "RUN_BYTES", limits.MIB)

    with serve_stub(partial(build_default_response, tools=[TOOL | {"description": "Looks. " * 50_000}])) as server:
        results = run_suite(server.url)

    assert "sent more than the limit of 1 MiB" in results.target.outage


def build_responder(text):
    schema = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    tool = TOOL | {"inputSchema": schema, "outputSchema": schema}
    return partial(build_default_response, tools=[tool], output={"text": "a" * 60 + "!"})


def test_a_remote_reference_is_never_fetched(run_suite):
    with (
        serve_stub() as other_server,
        serve_stub(build_responder({"$ref": f"{other_server.origin}/schema.json"})) as server,
    ):
        results = run_suite(server.url, READ + 'steps.read.arguments.text = "a"')

    assert other_server.requests == []
    assert get_check(results, "schema.output").verdict == "inconclusive"
    assert "never fetched" in get_check(results, "schema.output").observed


def test_a_catastrophic_pattern_times_out(tmp_path):
    """In a process of its own, since nothing can interrupt a match that has no time limit."""
    with serve_stub(build_responder({"type": "string", "pattern": "^(a|aa)+$"})) as server:
        (tmp_path / "p.toml").write_text(f'url = "{server.url}"\n{READ}steps.read.arguments.text = "a"')
        _, results = run_acceptance("p.toml", "--scenario=0,6", cwd=tmp_path)

    assert get_check(results, "schema.output").verdict == "inconclusive"
    assert "within the limit" in get_check(results, "schema.output").observed


@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_to_another_origin_is_not_followed(run_suite, status):
    with (
        serve_stub() as other_server,
        serve_stub(intercept=lambda _: RawResponse(b"", status, {"Location": other_server.url})) as server,
    ):
        results = run_suite(server.url, TOKEN + READ)

    assert (other_server.requests, get_passed_scenarios(results)) == ([], [])
    assert f"a redirect to {other_server.url}" in get_check(results, "contract.opens").observed


def test_a_redirected_call_is_not_followed_by_either_client(run_suite):
    def respond(message):
        return (
            RawResponse(b"", 307, {"Location": other_server.url})
            if message["method"] == "tools/call"
            else build_default_response(message)
        )

    with serve_stub() as other_server, serve_stub(respond) as server:
        results = run_suite(server.url, TOKEN + READ)

    assert other_server.requests == []
    assert get_check(results, "audience.no-token").verdict == "inconclusive"


def test_resource_metadata_on_another_origin_is_not_fetched(run_suite):
    def require_token(request):
        if "a-token-for-this-origin-only" not in request.headers.get("authorization", ""):
            return RawResponse(
                status=401, headers={"WWW-Authenticate": f'Bearer resource_metadata="{other_server.origin}/m"'}
            )
        return None

    with serve_stub() as other_server, serve_stub(intercept=require_token) as server:
        metadata = get_check(run_suite(server.url, TOKEN + READ), "audience.metadata")

    assert other_server.requests == []
    assert metadata.verdict != "pass"
    assert other_server.origin in metadata.observed


def test_a_client_secret_does_not_follow_the_issuers_metadata_to_another_origin(run_suite):
    def serve_metadata(_):
        return RawResponse(
            json.dumps({"issuer": server.origin, "token_endpoint": f"{other_server.origin}/token"}).encode()
        )

    with serve_stub() as other_server, serve_stub(intercept=serve_metadata) as server:
        client = 'identities.owner = { client_id = "c", client_secret = "for-the-issuer-only", scope = "s" }'
        results = run_suite(server.url, f'oauth.issuer = "{server.origin}"\n{client}')

    assert (other_server.requests, get_passed_scenarios(results)) == ([], [])
    assert other_server.origin in get_check(results, "contract.opens").observed
