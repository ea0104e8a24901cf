"""The freight service: connects its components to the MCP endpoint."""

import json
import re
import secrets
import sys
from pathlib import Path

from freight.audit_log import AuditLog
from freight.authenticator import METADATA_PATH, Authenticator
from freight.issuer import Issuer
from freight.store import LANES, BookingStore
from freight.tools import build_tools
from stdlib_mcp.approvals import Approvals
from stdlib_mcp.calls import RpcError, ToolError
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.rate_limiter import RateLimiter
from stdlib_mcp.schemas import define_object, define_string
from stdlib_mcp.service import Service, render_template

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
LANES_URI = "freight://lanes"
BOOKING_TEMPLATE = {"name": "booking", "uriTemplate": "freight://bookings/{bookingNo}"}


class FreightService(Service):
    """Freight bookings."""

    name = "freight-service"
    announces_changes = True

    def __init__(self, origin, data_directory):
        super().__init__(origin, data_directory)
        self.issuer = Issuer(origin)
        self.authenticator = Authenticator(self.issuer, origin, self.url)
        self.approvals = Approvals("signedOff")
        self.store = BookingStore(data_directory / "outbox.jsonl", self.approvals)
        self.audit_log = AuditLog(data_directory / "journal.log")
        self.rate_limiter = RateLimiter(max_calls=120, window_seconds=3)
        self.operations_key = secrets.token_hex(14)
        self.add_tools(*build_tools(self.store))
        self.routes = self.issuer.routes | {
            ("GET", METADATA_PATH): self.authenticator.get_metadata,
            ("POST", "/ops/catalogue"): self.switch_schema,
        }
        self.methods |= {
            "resources/list": lambda _: {"resources": [{"name": "lanes", "uri": LANES_URI}]},
            "resources/templates/list": lambda _: {"resourceTemplates": [BOOKING_TEMPLATE]},
            "resources/read": self.read_resource,
            "prompts/list": lambda _: {"prompts": [{"name": "planShipment", "description": "Plans a shipment."}]},
            "prompts/get": self.get_prompt,
        }
        outsider_client = {
            "issuer": self.issuer.url,
            "resource": self.url,
            "secret": self.issuer.clients["outsider"].secret,
        }
        (data_directory / "outsider-client.json").write_text(json.dumps(outsider_client))

    def render_profile(self):
        script = [sys.executable, "-IS", str(PACKAGE_DIRECTORY / "profile_commands.py"), str(self.data_directory)]
        return render_template(
            PACKAGE_DIRECTORY / "profile.template.toml",
            origin=self.origin,
            script=json.dumps(script)[1:-1],
            operations_key=self.operations_key,
            **{name: client.secret for name, client in self.issuer.clients.items()},
        )

    def authenticate(self, call):
        return self.authenticator.authenticate(call)

    def get_visible_tools(self, caller):
        return [tool for tool in self.tools.values() if caller.can_write or not tool.writes]

    def authorize(self, call, tool):
        if tool.writes and not call.caller.can_write:
            raise self.authenticator.build_challenge(403, 'error="insufficient_scope"', 'scope="bookings.write"')
        if retry_after := self.rate_limiter.try_acquire(call.caller.tenant):
            # No standard rate-limit wording, so that only the profile's `rate_limit.refusal` pattern matches.
            raise RpcError(4290, f"The account is over capacity; come back in {retry_after} seconds.")

    def build_error_result(self, message):
        return super().build_error_result(json.dumps({"fault": {"reason": message}}))

    def log_request(self, call, exception):
        if exception or call.method in ("tools/call", "resources/read"):
            self.audit_log.write(
                self.audit_log.build_entry(call, exception, call.tool if call.tool in self.tools else None)
            )

    def read_resource(self, call):
        uri = str(call.params.get("uri"))
        number = re.fullmatch(r"freight://bookings/([0-9]{1,9})", uri)
        try:
            content = LANES if uri == LANES_URI else self.store.get_owned(call, number and int(number[1]))
        except ToolError:
            raise RpcError(-32602 if call.is_stateless else -32002, "No such resource.") from None
        return {"contents": [{"uri": uri, "mimeType": "application/json", "text": json.dumps(content)}]}

    def get_prompt(self, call):
        if call.params.get("name") != "planShipment":
            raise RpcError(-32602, "No such prompt.")
        return {"messages": [{"role": "user", "content": {"type": "text", "text": "Which lane suits my cargo?"}}]}

    def switch_schema(self, exchange):
        """`edition = "next"` adds a required `region` argument to `lanes.list`."""
        if exchange.headers.get("X-Ops-Key") != self.operations_key:
            raise HttpError(403)
        is_next_version = json.loads(exchange.body)["edition"] == "next"
        self.tools["lanes.list"].schema = (
            define_object(region=define_string(40)) if is_next_version else define_object()
        )
        self.tool_list_version += 1
        return {"switched": True}
