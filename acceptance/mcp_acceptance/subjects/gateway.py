"""Calls the mock backend through the gateway, and queries the backend's control API for what arrived."""

import json
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

from mcp_acceptance.drivers.effects.counting import get_final_count
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.judgment.assertions import require_control, require_served
from mcp_acceptance.mocks.fingerprints import compute_fingerprints
from mcp_acceptance.mocks.request_log import ReceivedRequest
from mcp_acceptance.model.backend import PAGE_TEMPLATE, Fault, Tool
from mcp_acceptance.model.errors import Inconclusive, NoVerdict
from mcp_acceptance.model.exchange import Exchange, Outcome, Request
from mcp_acceptance.model.json_values import Json, get_nested, get_objects
from mcp_acceptance.protocol.session import PROBE, READ, RequestOptions
from mcp_acceptance.transport.client import SendOptions
from mcp_acceptance.transport.concurrency import cached_method

MAY_FAIL = RequestOptions(expects_denial=True)


class ControlClient:
    """The backend's control API, which is not behind the gateway."""

    def __init__(self, run: RunContext) -> None:
        assert run.profile.upstream
        self.run, self.upstream = run, run.profile.upstream

    def query_arrivals(self, **filters: str) -> tuple[list[ReceivedRequest], Exchange]:
        """Return the requests that the backend received, and the exchange that lists them."""
        exchange = self._send_request(f"arrivals?{urlencode(filters)}")
        arrivals = get_nested(StepResponse(exchange, {}).data, "arrivals")
        require_control(isinstance(arrivals, list), "upstream.url is that of `mcp-acceptance upstream`", exchange)
        return [ReceivedRequest(**arrival) for arrival in get_objects(arrivals)], exchange

    def get_arrivals(self, **filters: str) -> list[ReceivedRequest]:
        return self.query_arrivals(**filters)[0]

    def find_secrets(self, secrets: Mapping[str, str], seconds: float | None = None) -> tuple[dict[str, str], Exchange]:
        """Map the label of each secret that the backend saw to its location; by default, since the run began."""
        fingerprints = {secret: compute_fingerprints(self.upstream.control_key, secret) for secret in secrets}
        query = {
            "fingerprints": [fingerprint for parts in fingerprints.values() for fingerprint in parts],
            "seconds": seconds or time.monotonic() - self.run.clock.started_at,
        }
        exchange = self._send_request("sightings", query)
        locations = json.loads(exchange.body)["places"]
        seen = {secret: parts for secret, parts in fingerprints.items() if parts and set(parts) <= locations.keys()}
        return {secrets[secret]: locations[parts[-1]] for secret, parts in seen.items()}, exchange

    def set_fault(self, marker: str, fault: Fault, **details: Any) -> None:
        self._send_request("faults", {"marker": marker, "fault": fault, **details})

    def override_definitions(self, seconds: float, **overrides: str) -> None:
        self._send_request("edition", {"seconds": seconds, **overrides})

    def _send_request(self, path: str, payload: Json | None = None) -> Exchange:
        method, body = ("GET", b"") if payload is None else ("POST", json.dumps(payload).encode())
        url, headers = self.upstream.get_control_url(path), self.upstream.control_headers
        request = Request(method, url, "the evaluator", headers, body, has_credential=True)
        with self.run.http_client.rate_limiter.reserve_calls(0):
            exchange = self.run.http_client.send(request, SendOptions(is_repeatable=True, expects_denial=True))
        require_served(exchange, "the backend at upstream.url accepts upstream.control_key")
        return exchange


class Backend(ControlClient):
    """Constructing one runs the first control: a call of the owner's passes the gateway and arrives."""

    def __init__(self, context: RevisionContext) -> None:
        super().__init__(context.run)
        self.context, self.owner = context, context.owner
        self._is_down, is_reached = _get_flag(self.run, "down"), _get_flag(self.run, "reached")
        if not is_reached.is_set():
            self.require_arrival()
            is_reached.set()

    def get_tool_name(self, tool: Tool, client: IdentityClient) -> str:
        default = self.upstream.get_tool_name(tool)
        return client.identity.tools.get(default, default)

    def call_tool(
        self, client: IdentityClient, tool: Tool, marker: str, options: RequestOptions = READ, **arguments: Any
    ) -> StepResponse:
        return self.call_by_name(client, self.get_tool_name(tool, client), options, marker=marker, **arguments)

    def call_by_name(
        self, client: IdentityClient, name: str, options: RequestOptions, **arguments: Any
    ) -> StepResponse:
        exchange = client.session.request("tools/call", {"name": name, "arguments": arguments}, options)
        return StepResponse(exchange, arguments, self.context.profile.ok, tool=name)

    def read_page(self, client: IdentityClient, marker: str) -> StepResponse:
        """Read the backend's one resource, by the URI that the gateway gives it."""
        templates = client.get_listing("templates").items if self.context.has_capability("resources") else []
        uris, suffix = (str(template.get("uriTemplate")) for template in templates), PAGE_TEMPLATE.partition("://")[2]
        uri = next((uri for uri in uris if uri.endswith(suffix)), PAGE_TEMPLATE).replace("{marker}", marker)
        return StepResponse(client.session.request("resources/read", {"uri": uri}, PROBE), {"marker": marker})

    def get_call_arrivals(self, response: StepResponse) -> list[ReceivedRequest]:
        return self.get_arrivals(marker=response.values["marker"])

    def require_arrival(self, tool: Tool = Tool.LOOKUP, **arguments: Any) -> Exchange:
        """Send a control: the owner's call of `tool` is served and arrives."""
        response = self.context.send_until_conclusive(
            lambda: self.call_tool(self.owner, tool, generate_marker(), RequestOptions(), **arguments)
        )
        self.context.require_credential(response.exchange)
        hint = "is it granted, and is upstream.tool_prefix right?"
        require_served(response, f"the owner can call {response.tool} ({hint})")
        expectation = f"a call of {response.tool} arrives at the backend at upstream.url"
        require_control(self.get_call_arrivals(response), expectation, response)
        return response.exchange

    def wait_until_settled(self) -> Exchange:
        """Call it after the last attempt; the arrivals are then final. Return the later write that shows so."""
        count = get_final_count(self.owner.build_record())
        return count.control or count.exchange

    @contextmanager
    def inject_fault(self, marker: str, fault: Fault, **details: Any) -> Iterator[None]:
        """It needs `Resource.TARGET`: a gateway may cut a failing backend off for every caller."""
        self.wait_for_recovery()
        self.set_fault(marker, fault, **details)
        try:
            yield
        finally:
            with suppress(NoVerdict):
                self.set_fault(marker, Fault.NONE)
                self.wait_for_recovery()

    def wait_for_recovery(self) -> None:
        """Give a circuit breaker `policy.backoff.within` to close, unless that has already timed out once."""
        timeout = 0 if self._is_down.is_set() else self.context.policy.backoff.within
        for _ in self.context.clock.poll_until(time.monotonic() + timeout, reason="the gateway to use the backend"):
            response = self.call_tool(self.owner, Tool.LOOKUP, generate_marker(), MAY_FAIL)
            if response.outcome is Outcome.SERVED:
                return
        self._is_down.set()
        message = f"Control failed: the gateway serves the backend again after a fault. The response was {response}."
        raise Inconclusive(message, response.exchange)


@cached_method
def _get_flag(_run: RunContext, _name: str) -> threading.Event:
    """Return a flag that every `Backend` of the run shares."""
    return threading.Event()
