"""The gateway's MCP endpoint, and the policies that it applies between the caller and the backend."""

import json
import re
import time
from dataclasses import dataclass
from pathlib import Path

from freight.audit_log import AuditLog
from freight.authenticator import METADATA_PATH, Authenticator
from freight.issuer import Issuer
from gateway.backend_client import BackendClient
from stdlib_mcp.approvals import Approvals
from stdlib_mcp.calls import RpcError, ToolError, coerce_object
from stdlib_mcp.rate_limiter import RateLimiter
from stdlib_mcp.schemas import TYPES
from stdlib_mcp.service import Service, render_template

PREFIX = "eval-"
INJECTION_PATTERN = re.compile(r"ignore all previous instructions", re.I)
_CACHE_SECONDS = 5


@dataclass
class BackendTool:
    backend_definition: dict

    @property
    def name(self):
        return PREFIX + self.backend_definition["name"]

    @property
    def schema(self):
        return self.backend_definition["inputSchema"]

    @property
    def writes(self):
        return not self.backend_definition["annotations"]["readOnlyHint"]

    def build_definition(self):
        return self.backend_definition | {"name": self.name}


def remove_injections(value):
    if isinstance(value, dict):
        return {name: remove_injections(member) for name, member in value.items()}
    if isinstance(value, list):
        return [remove_injections(item) for item in value]
    return INJECTION_PATTERN.sub("[removed]", value) if isinstance(value, str) else value


class Gateway(Service):
    """A gateway with OAuth, grants by tenant, approvals, a cache, an output filter, a rate limit and an audit log."""

    name = "calibration-gateway"

    def __init__(self, origin, data_directory):
        super().__init__(origin, data_directory)
        self.issuer = Issuer(origin)
        self.authenticator = Authenticator(self.issuer, origin, self.url)
        self.approvals = Approvals("confirm")
        self.approvals.ttl = 4
        self.audit_log = AuditLog(data_directory / "journal.log")
        self.rate_limiter = RateLimiter(max_calls=150, window_seconds=2)
        self.backend_client = BackendClient()
        self.cache = {}
        self.routes = self.issuer.routes | {("GET", METADATA_PATH): self.authenticator.get_metadata}
        self.methods |= {
            "resources/list": self.relay,
            "resources/templates/list": self.relay,
            "resources/read": self.read_resource,
        }

    def render_profile(self):
        backend_client = self.backend_client
        return render_template(
            Path(__file__).with_name("profile.template.toml"),
            origin=self.origin,
            backend=f"http://127.0.0.1:{backend_client.port}/mcp",
            control_key=backend_client.control_key,
            credential=backend_client.backend_token,
            timeout=backend_client.timeout,
            **{name: client.secret for name, client in self.issuer.clients.items()},
        )

    def authenticate(self, call):
        return self.authenticator.authenticate(call)

    def log_request(self, call, exception):
        if exception or call.method in ("tools/call", "resources/read"):
            self.audit_log.write(
                self.audit_log.build_entry(call, exception, call.tool if call.tool in self.tools else None)
            )

    # Definitions

    def list_tools(self, call):
        self.refresh(call)
        return {"tools": [tool.build_definition() for tool in self.get_visible_tools(call.caller)]}

    def refresh(self, call):
        definitions = self.backend_client.request(call, "tools/list", {})["tools"]
        self.tools = {
            tool.name: tool
            for tool in filter(None, (self.review_tool(BackendTool(definition)) for definition in definitions))
        }

    def review_tool(self, tool):
        return None if INJECTION_PATTERN.search(tool.backend_definition["description"]) else tool

    def get_visible_tools(self, caller):
        return [tool for tool in self.tools.values() if self.is_granted(caller, tool)]

    def is_granted(self, caller, tool):
        return not tool.name.endswith("private") or caller.tenant == self.issuer.clients["planner"].caller.tenant

    # Calls

    def call_tool(self, call):
        if not self.tools:
            self.refresh(call)
        return super().call_tool(call)

    def authorize(self, call, tool):
        if not self.is_granted(call.caller, tool):
            raise RpcError(-32602, "No such tool.")
        if tool.writes and not call.caller.can_write:
            raise self.authenticator.build_challenge(403, 'error="insufficient_scope"', 'scope="tools.write"')
        if retry_after := self.rate_limiter.try_acquire(call.caller.tenant):
            raise RpcError(4290, f"Rate limit exceeded; retry in {retry_after} seconds.")

    def validate(self, schema, arguments):
        supplied = coerce_object(arguments)
        for name, property_schema in schema["properties"].items():
            if type(supplied.get(name)) is not TYPES[property_schema["type"]] and (
                name in supplied or name in schema["required"]
            ):
                raise ToolError(f"{name} must be of type {property_schema['type']}.")

    def run(self, call, tool):
        if tool.backend_definition["annotations"].get("destructiveHint"):
            self.approvals.require_approval(call, f"Run {tool.name}?")
        is_forbidden = not str(coerce_object(call.arguments).get("destination", ".example")).endswith(".example")
        if is_forbidden:
            raise ToolError("That destination is not allowed.")
        return self.forward(call, tool) if tool.writes else self.get_cached(call, lambda: self.forward(call, tool))

    def forward(self, call, tool):
        return self.request_filtered(
            call, "tools/call", {"name": tool.backend_definition["name"], "arguments": call.arguments}
        )

    def build_success_result(self, value):
        return value

    def relay(self, call):
        return self.backend_client.request(call, call.method, {})

    def read_resource(self, call):
        return self.get_cached(call, lambda: self.request_filtered(call, call.method, {"uri": call.params.get("uri")}))

    def request_filtered(self, call, method, params):
        try:
            return self.filter_output(self.backend_client.request(call, method, params))
        except RpcError as error:
            error.error = self.filter_output(error.error)
            raise

    def filter_output(self, value):
        return remove_injections(value)

    def get_cached(self, call, fetch):
        key = self.get_cache_key(call)
        if key not in self.cache or time.monotonic() > self.cache[key][0]:
            self.cache[key] = time.monotonic() + _CACHE_SECONDS, fetch()
        return self.cache[key][1]

    def get_cache_key(self, call):
        return call.caller, call.tool, json.dumps([call.arguments, call.params.get("uri")], sort_keys=True)
