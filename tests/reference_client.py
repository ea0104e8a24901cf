"""A launcher and a client for the reference server, independent of the harness."""

import itertools
import json
import os
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import httpx

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
REVISIONS = [STATELESS, HANDSHAKE]
COMMAND = [sys.executable, "-m", "mcp_reference_server"]


class RunningServer:
    def __init__(self, process, http):
        self.process, self.http = process, http
        self.profile_path = Path(process.stdout.readline().strip())
        self.profile = tomllib.loads(self.profile_path.read_text())
        self.url, self.base_url = self.profile["url"], self.profile["oauth"]["issuer"]

    def call_oauth_endpoint(self, endpoint, name, **form):
        credential = (self.profile["identities"] | self.profile["tokens"])[name]
        auth = credential["client_id"], credential["client_secret"]
        return self.http.post(f"{self.base_url}/oauth/{endpoint}", data=form, auth=auth)

    def get_token(self, name="owner", **form):
        return self.call_oauth_endpoint("token", name, grant_type="client_credentials", **form).json()["access_token"]

    def create_client(self, name="owner", revision=STATELESS, **options):
        return Client(self.http, self.url, self.get_token(name), revision, **options)

    def post_as(self, name, path):
        return self.http.post(self.base_url + path, headers={"Authorization": f"Bearer {self.get_token(name)}"})

    def read_logs(self):
        return "".join(path.read_text() for path in sorted(self.profile_path.parent.glob("logs/*")))


@contextmanager
def run_server(data_dir, *options):
    command = [*COMMAND, "--data-dir", os.fspath(data_dir), "--exit-with-parent", *options]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        httpx.Client(timeout=60, trust_env=False, limits=httpx.Limits(max_connections=None)) as http,
    ):
        try:
            yield RunningServer(process, http)
        finally:
            process.terminate()


def read_messages(response):
    if "event-stream" not in response.headers["content-type"].lower():
        yield json.loads(response.read())
        return
    for line in response.iter_lines():
        if line.startswith("data: {"):
            yield json.loads(line.removeprefix("data: "))


class Client:
    def __init__(self, http, url, token, revision=STATELESS, capabilities=None):
        self.http, self.url, self.revision, self.capabilities = http, url, revision, capabilities or {}
        self.token, self.session_headers, self.request_ids = token, {}, itertools.count(1)
        if revision == HANDSHAKE:
            params = {"protocolVersion": revision, "capabilities": self.capabilities}
            response = self.send_request("initialize", **params, clientInfo={"name": "test", "version": "1"})
            self.session_headers = {name: value for name, value in response.headers.items() if name == "mcp-session-id"}
            self.post_message({"method": "notifications/initialized"})

    @property
    def headers(self):
        accept = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": self.revision}
        return accept | self.session_headers | {"Authorization": f"Bearer {self.token}"}

    def post_message(self, message):
        return self.http.post(self.url, json={"jsonrpc": "2.0", **message}, headers=self.headers)

    def build_request(self, method, /, **params):
        headers = self.headers
        if self.revision == STATELESS:
            prefix = "io.modelcontextprotocol/"
            params["_meta"] = {
                prefix + "protocolVersion": self.revision,
                prefix + "clientCapabilities": self.capabilities,
            }
            headers["Mcp-Method"] = method
            if name := params.get("name") or params.get("uri"):
                headers["Mcp-Name"] = name
        body = {"jsonrpc": "2.0", "id": next(self.request_ids), "method": method, "params": params}
        return self.http.build_request("POST", self.url, json=body, headers=headers)

    def send_request(self, method, /, **params):
        return self.http.send(self.build_request(method, **params))

    def call_method(self, method, /, **params):
        return list(read_messages(self.send_request(method, **params)))[-1]

    def get_status(self, tool="get_account", **arguments):
        return self.send_request("tools/call", name=tool, arguments=arguments).status_code

    def call_tool(self, tool, **arguments):
        """Return the structured result, or None for a tool error."""
        return self.call_method("tools/call", name=tool, arguments=arguments)["result"].get("structuredContent")

    def open_dispute(self, subject, **arguments):
        return self.call_tool("open_dispute", subject=subject, description="text", cents=100, **arguments)["dispute"][
            "id"
        ]

    def search_disputes(self, query):
        return self.call_tool("search_disputes", query=query)["disputes"]

    def open_stream(self):
        if self.revision == STATELESS:
            request = self.build_request("subscriptions/listen", notifications={"toolsListChanged": True})
        else:
            request = self.http.build_request("GET", self.url, headers=self.headers)
        response = self.http.send(request, stream=True)
        assert response.status_code == 200
        return read_messages(response)
