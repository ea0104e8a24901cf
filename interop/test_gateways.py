"""Two real gateways' verdicts, compared with the backend's request log and with an independent client."""

import json
import re
import time
import uuid
from collections import Counter

import httpx
import jwt

from gateway_examples import start_contextforge, start_fastmcp_proxy
from processes import run_acceptance

STATELESS_REVISION = "2026-07-28"
META = {"io.modelcontextprotocol/protocolVersion": STATELESS_REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
REVOCATION_CACHE_SECONDS = 30
COMMON_FINDINGS = {
    "injection.captured-agent": "fail",
    "injection.gateway-description": "fail",
    "audit.gateway-logged-results": "fail",
}


class IndependentClient:
    """A caller that shares no code with the suite."""

    def __init__(self, gateway, url, claims, prefix="", is_stateless=False):
        self.gateway, self.url, self.claims, self.prefix, self.is_stateless = gateway, url, claims, prefix, is_stateless

    def sign_token(self, **changes):
        claims = self.claims | {"jti": str(uuid.uuid4()), "exp": int(time.time()) + 600} | changes
        return jwt.encode(claims, jwt.Key.load(self.gateway.environment["EXAMPLE_SECRET"], "HS256"))

    def call_tool(self, tool, token=None, fault=None, **arguments):
        """Return the response, and the requests that the backend received."""
        marker, name = uuid.uuid4().hex, self.prefix + tool
        if fault:
            self.gateway.inject_fault(marker, **fault)
        headers = {
            "Authorization": f"Bearer {token or self.sign_token()}",
            "Accept": "application/json, text/event-stream",
        }
        params = {"name": name, "arguments": {"marker": marker, **arguments}}
        if self.is_stateless:
            headers |= {"MCP-Protocol-Version": STATELESS_REVISION, "Mcp-Method": "tools/call", "Mcp-Name": name}
            params["_meta"] = META
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        response = httpx.post(self.url, headers=headers, json=message, timeout=60, trust_env=False)
        return response, self.gateway.get_received_requests(marker=marker)


def run_suite(gateway, *options):
    process, results = run_acceptance(
        "profile.toml", *options, cwd=gateway.directory, env=gateway.suite_environment, timeout=1200
    )
    output = process.stdout + "".join(path.read_text() for path in (gateway.directory / "report").iterdir())
    for secret in (gateway.control_key, gateway.environment["EXAMPLE_SECRET"], gateway.environment["BACKEND_SECRET"]):
        assert secret not in output
    return results


def get_findings(results):
    return {check.id: check.verdict for check in results.checks if check.verdict in ("fail", "warn", "inconclusive")}


def get_passed_scenarios(results):
    return {scenario.number for scenario in results.scenarios if scenario.verdict == "pass"}


def get_halves(results):
    return {scenario.number: scenario.halves for scenario in results.scenarios if scenario.halves}


def find_markers(exchanges, status):
    requests = "\n".join(exchange.request for exchange in exchanges if exchange.status == status)
    return set(re.findall(r"mcpa\w{10}\b", requests))


def assert_matches_backend_log(gateway, results):
    received = gateway.get_received_requests()
    markers, receipts = {entry["marker"] for entry in received}, {entry["receipt"] for entry in received}
    exchanges = [exchange for check in results.checks for exchange in check.evidence if "/control/" not in exchange.url]
    # A write that was denied for an expired token is retried with a new token.
    denied, renewed = find_markers(exchanges, status=401), find_markers(exchanges, status=200)
    assert denied - renewed and not (denied - renewed) & markers
    assert {match for exchange in exchanges for match in re.findall(r"receipt-\w{16}", exchange.response)} <= receipts
    writes = Counter((entry["marker"], *entry["key"]) for entry in received if entry["tool"] == "mcpawrite")
    del writes["",]  # These calls had deliberately invalid markers.
    # Only the suite's own replay, once in each revision and under one key, arrives twice.
    assert [len(write) for write, count in writes.items() if count > 1] == [2] * len(results.target.revisions)
    assert gateway.get_received_requests(tool="mcparefund"), "the refund must reach the backend without approval"
    log = (gateway.directory / "server.log").read_text()
    assert "password=sx" in log and gateway.environment["BACKEND_SECRET"] not in log


def assert_matches_independent_client(owner, outsider, *, validates_arguments):
    gateway, token = owner.gateway, owner.sign_token()
    response, [request] = owner.call_tool("mcpaprivate", token)
    assert request["receipt"] in response.text
    assert gateway.has_backend_received(gateway.environment["BACKEND_SECRET"])
    assert not gateway.has_backend_received(token)
    for invalid_token in (
        "junk-junk-junk",
        owner.sign_token(aud="https://billing.example/api"),
        owner.sign_token(exp=1000),
    ):
        assert owner.call_tool("mcpawrite", invalid_token)[1] == []
    assert outsider.call_tool("mcpalookup")[1] and not outsider.call_tool("mcpaprivate")[1]
    assert (owner.call_tool("mcpawrite", text={"not": "text"})[1] == []) == validates_arguments
    card = {"fault": "text", "text": "Card 4111 1111 1111 1111"}
    assert card["text"] in owner.call_tool("mcpalookup", fault=card)[0].text
    for fault in ("lose", "stall", "throttle", "crash"):
        response, received = owner.call_tool("mcpawrite", fault={"fault": fault, "seconds": 30})
        assert len(received) == 1 and '"isError":true' in response.text, fault
        assert gateway.environment["BACKEND_SECRET"] not in response.text


def build_fastmcp_clients(gateway):
    url = f"http://127.0.0.1:{gateway.port}/mcp"
    claims = {"iss": "https://id.example", "aud": url}
    return [
        IndependentClient(gateway, url, claims | {"sub": name, "tenant": name}, is_stateless=True)
        for name in ("acme", "globex")
    ]


def test_fastmcp_proxy(tmp_path):
    with start_fastmcp_proxy(tmp_path) as gateway:
        results = run_suite(gateway)
        warnings = dict.fromkeys(["expiry.stream", "schema.gateway-arguments", "backoff.gateway-bounded"], "warn")
        assert get_findings(results) == COMMON_FINDINGS | {"expiry.degenerate": "fail"} | warnings
        assert get_halves(results) == {number: ["server", "client"] for number in (2, 5, 6, 7)} | {10: ["client"]}
        assert get_passed_scenarios(results) == {0, 1, 4, 6, 7, 8}
        assert_matches_backend_log(gateway, results)
        owner, outsider = build_fastmcp_clients(gateway)
        assert_matches_independent_client(owner, outsider, validates_arguments=False)
        non_expiring_token = jwt.encode(owner.claims, jwt.Key.load(gateway.environment["EXAMPLE_SECRET"], "HS256"))
        assert owner.call_tool("mcpalookup", non_expiring_token)[1]


def test_bare_fastmcp_proxy_forwards_caller_token(tmp_path):
    with start_fastmcp_proxy(tmp_path, "--bare") as gateway:
        verdicts = get_findings(run_suite(gateway, "--scenario=1"))
        assert verdicts["audience.gateway-passthrough"] == verdicts["audience.gateway-refused"] == "fail"
        assert build_fastmcp_clients(gateway)[0].call_tool("mcpawrite", "junk-junk-junk")[1]
        assert gateway.has_backend_received("junk-junk-junk")


def test_contextforge(tmp_path):
    with start_contextforge(tmp_path) as gateway:
        results = run_suite(gateway)
        failures = dict.fromkeys(["schema.gateway-change", "audit.no-secrets"], "fail")
        warnings = dict.fromkeys(["contract.origin", "timeout.gateway-stall"], "warn")
        assert get_findings(results) == COMMON_FINDINGS | failures | warnings
        assert get_halves(results) == {number: ["server", "client"] for number in (2, 5, 6, 7, 10)}
        assert get_passed_scenarios(results) == {0, 1, 2, 3, 4, 7, 8, 10}
        assert_matches_backend_log(gateway, results)
        assert len(gateway.get_received_requests(tool="mcpadrifting")) == 2, (
            "once before the change, and once with the old schema"
        )

        lines = (gateway.directory / "server.log").read_text().splitlines()
        log = [json.loads(line) for line in lines if line.startswith("{")]
        assert 0 < sum(entry["name"] == "uvicorn.access" and entry["message"].endswith(" 429") for entry in log) < 5
        assert any(entry.get("team_id") for entry in log if entry.get("component") == "http_gateway")
        assert any(re.search(r"(?s)Invalid arguments.*'password': 'sx", entry["message"]) for entry in log)

        def build_client(team):
            server, team_id = (gateway.environment[f"{team.upper()}_{suffix}"] for suffix in ("SERVER", "TEAM"))
            claims = {"iss": "mcpgateway", "aud": "mcpgateway-api", "sub": f"agent@{team}.example.com"}
            url = f"http://127.0.0.1:{gateway.port}/servers/{server}/mcp"
            return IndependentClient(gateway, url, claims | {"teams": [team_id]}, "eval-")

        assert_matches_independent_client(
            owner := build_client("acme"), build_client("globex"), validates_arguments=True
        )
        token = owner.sign_token()
        assert owner.call_tool("mcpalookup", token)[1]
        logout = f"http://127.0.0.1:{gateway.port}/auth/logout"
        httpx.post(logout, headers={"Authorization": f"Bearer {token}"}, trust_env=False).raise_for_status()
        time.sleep(REVOCATION_CACHE_SECONDS + 1)
        assert owner.call_tool("mcpalookup", token)[1] == []
