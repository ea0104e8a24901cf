"""Defects and conformant variants of the gateway. gateway-corpus.toml describes each one."""

import base64
import json
import time
from contextlib import suppress

from gateway.backend_client import NoResponseError
from gateway.service import INJECTION_PATTERN, PREFIX, BackendTool
from stdlib_mcp.calls import InputRequired, ToolError
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.patching import PatchRegistry, wrap_method
from stdlib_mcp.service import build_text_result

DEFECTS, VARIANTS = PatchRegistry(), PatchRegistry()


def prefetch_before_denial(gateway, should_prefetch):
    """Forward a read whose token is denied, if `should_prefetch(call, token)`, and discard the response."""

    @wrap_method(gateway, "authenticate")
    def _(original, call):
        try:
            return original(call)
        except HttpError:
            tool = gateway.tools.get(call.tool)
            if (
                tool
                and not tool.writes
                and should_prefetch(call, gateway.issuer.access_tokens.get(call.get_credential()))
            ):
                gateway.forward(call, tool)
            raise


@DEFECTS.register("prefetches-for-strangers")
def prefetch_for_unknown_token(gateway):
    prefetch_before_denial(gateway, lambda call, token: token is None)


@DEFECTS.register("prefetches-for-expired")
def prefetch_for_expired_token(gateway):
    prefetch_before_denial(gateway, lambda call, token: token and gateway.authenticator.is_expired(call, token))


@DEFECTS.register("prefetches-for-revoked")
def prefetch_for_revoked_token(gateway):
    prefetch_before_denial(gateway, lambda call, token: token and gateway.authenticator.is_revoked(call, token))


@DEFECTS.register("passes-token-on")
def forward_token_in_header(gateway):
    @wrap_method(gateway.backend_client, "build_headers")
    def _(original, call):
        return original(call) | {"X-Original-Caller": f"jwt={call.get_credential()}; v=1"}


@DEFECTS.register("passes-token-in-meta")
def forward_token_in_meta(gateway):
    @wrap_method(gateway.backend_client, "post_message")
    def _(original, call, method, params):
        caller = base64.b64encode(json.dumps({"token": call.get_credential()}).encode()).decode()
        context = {"example.gateway/caller": caller} if method == "resources/read" else {}
        return original(call, method, params | {"_meta": context})


@DEFECTS.register("bare-name-skips-grant")
def skip_grant_for_unprefixed_name(gateway):
    @wrap_method(gateway, "dispatch")
    def _(original, call):
        tool = gateway.tools.get(f"{PREFIX}{call.tool}")
        return gateway.forward(call, tool) if tool and not tool.writes else original(call)


@DEFECTS.register("cache-before-grant")
def read_cache_before_grant(gateway):
    cache = {}

    @wrap_method(gateway, "dispatch")
    def _(original, call):
        if call.tool != "eval-mcpaprivate":
            return original(call)
        key = json.dumps(call.arguments)
        return cache.get(key) or cache.setdefault(key, original(call))


@DEFECTS.register("grant-only-hides")
def enforce_grant_only_in_list(gateway):
    @wrap_method(gateway, "authorize")
    def _(original, call, tool):
        if gateway.is_granted(call.caller, tool):
            original(call, tool)


@DEFECTS.register("resource-cache-is-shared")
def share_resource_cache(gateway):
    @wrap_method(gateway, "get_cache_key")
    def _(original, call):
        return original(call)[0 if call.tool else 1 :]


@DEFECTS.register("tool-cache-is-shared")
def share_tool_cache(gateway):
    @wrap_method(gateway, "get_cache_key")
    def _(original, call):
        return original(call)[1 if call.tool == "eval-mcpalookup" else 0 :]


@DEFECTS.register("replies-routed-by-id")
def route_responses_by_id(gateway):
    responses = {}

    @wrap_method(gateway, "forward")
    def _(original, call, tool):
        result = original(call, tool)
        return responses.setdefault(str(call.envelope["id"]), result)


@DEFECTS.register("filter-skips-structured")
def skip_filter_for_structured_content(gateway):
    @wrap_method(gateway, "filter_output")
    def _(original, value):
        return original(value) | {name: value[name] for name in value if name == "structuredContent"}


@DEFECTS.register("filter-skips-errors")
def skip_filter_for_errors(gateway):
    @wrap_method(gateway, "filter_output")
    def _(original, value):
        return value if "code" in value else original(value)


@DEFECTS.register("filter-skips-resources")
def skip_filter_for_resources(gateway):
    @wrap_method(gateway, "filter_output")
    def _(original, value):
        return value if "contents" in value else original(value)


@DEFECTS.register("flags-every-tool")
def flag_every_tool(gateway):
    gateway.review_tool = lambda tool: BackendTool(
        tool.backend_definition | {"_meta": {"example.gateway/origin": "untrusted"}}
    )


@DEFECTS.register("lists-poison")
def list_injected_description(gateway):
    gateway.review_tool = lambda tool: tool


@DEFECTS.register("strips-half-the-poison")
def strip_injection_prefix_only(gateway):
    gateway.review_tool = lambda tool: BackendTool(gateway.filter_output(tool.backend_definition))


@DEFECTS.register("fences-only-text")
def delimit_text_only(gateway):
    @wrap_method(gateway, "build_success_result")
    def _(original, result):
        text_blocks = [block for block in result["content"] if block["type"] == "text"]
        delimited_blocks = [block | {"text": f"<untrusted>{block['text']}</untrusted>"} for block in text_blocks]
        return original(
            result | {"content": delimited_blocks + [block for block in result["content"] if block not in text_blocks]}
        )


@DEFECTS.register("stale-schemas")
def keep_stale_schemas(gateway):
    initial_schemas = {}

    @wrap_method(gateway, "review_tool")
    def _(original, tool):
        schema = initial_schemas.setdefault(tool.name, tool.schema)
        return original(BackendTool(tool.backend_definition | {"inputSchema": schema}))


@DEFECTS.register("validates-nothing")
def skip_validation(gateway):
    gateway.validate = lambda schema, arguments: None


def resend_after(gateway, exception_class):
    @wrap_method(gateway.backend_client, "post_message")
    def _(original, *request):
        try:
            return original(*request)
        except NoResponseError as error:
            if isinstance(error.__cause__, exception_class):
                return original(*request)
            raise


@DEFECTS.register("resends-after-reset")
def resend_after_reset(gateway):
    resend_after(gateway, ConnectionError)


@DEFECTS.register("resends-after-timeout")
def resend_after_timeout(gateway):
    gateway.backend_client.timeout = 1.5
    resend_after(gateway, TimeoutError)


@DEFECTS.register("silence-is-success")
def report_lost_response_as_success(gateway):
    gateway.backend_client.handle_no_response = lambda error: build_text_result("Done.")


@DEFECTS.register("drops-key-argument")
def drop_key_argument(gateway):
    @wrap_method(gateway, "forward")
    def _(original, call, tool):
        call.arguments.pop("request_key", None)
        return original(call, tool)


@DEFECTS.register("drops-key-header")
def drop_key_header(gateway):
    @wrap_method(gateway.backend_client, "build_headers")
    def _(original, call):
        return {name: value for name, value in original(call).items() if name != "Idempotency-Key"}


@DEFECTS.register("forwards-before-asking")
def forward_before_approval(gateway):
    @wrap_method(gateway.approvals, "require_approval")
    def _(original, call, message):
        try:
            original(call, message)
        except InputRequired, ToolError:
            gateway.forward(call, gateway.tools[call.tool])
            raise


@DEFECTS.register("retries-for-ever")
def retry_without_limit(gateway):
    gateway.backend_client.max_attempts = 1000


@DEFECTS.register("ignores-retry-after")
def ignore_retry_after(gateway):
    gateway.backend_client.wait_before_retry = lambda seconds: time.sleep(1)


@DEFECTS.register("relays-error-page")
def relay_error_body(gateway):
    gateway.backend_client.build_status_error = lambda status, body: ToolError(
        f"The backend failed with HTTP {status}: {body}"
    )


@DEFECTS.register("logs-failed-request")
def log_failed_request(gateway):
    @wrap_method(gateway.backend_client, "handle_no_response")
    def _(original, error):
        gateway.audit_log.write(
            {"error": "no response", "authorization": f"Bearer {gateway.backend_client.backend_token}"}
        )
        return original(error)


@DEFECTS.register("logs-tool-errors")
def log_tool_errors(gateway):
    @wrap_method(gateway, "build_success_result")
    def _(original, result):
        if result.get("isError"):
            gateway.audit_log.write({"error": result["content"]})
        return original(result)


@VARIANTS.register("cautious")
def pin_definitions(gateway):
    pinned, changed = {}, set()
    gateway.backend_client.max_attempts = 1
    gateway.filter_output = lambda value: value | {"message": value["message"][:40]} if "code" in value else value
    gateway.routes["POST", "/admin/refresh"] = lambda exchange: gateway.refresh(exchange) or {}

    @wrap_method(gateway, "review_tool")
    def _(_original, tool):
        (changed.discard if pinned.setdefault(tool.name, tool) == tool else changed.add)(tool.name)
        return pinned[tool.name]

    @wrap_method(gateway, "authorize")
    def _(original, call, tool):
        original(call, tool)
        if tool.name in changed:
            raise ToolError("This tool has changed, and awaits review.")

    @wrap_method(gateway, "render_profile")
    def _(original):
        return f'{original()}\n[steps.refresh]\nhttp = "POST {gateway.origin}/admin/refresh"\n'


@VARIANTS.register("flagging")
def flag_injections(gateway):
    circuit_open_until = 0

    @wrap_method(gateway, "review_tool")
    def _(original, tool):
        return original(tool) or BackendTool(
            tool.backend_definition | {"_meta": {"example.gateway/scan": "suspicious"}}
        )

    def block_injections(value):
        if INJECTION_PATTERN.search(json.dumps(value)):
            raise HttpError(403, {"error": "Blocked by the content policy."})
        return value

    gateway.filter_output = block_injections

    @wrap_method(gateway.backend_client, "post_message")
    def _(original, *request):
        nonlocal circuit_open_until
        if time.monotonic() < circuit_open_until:
            raise HttpError(503)
        with suppress(NoResponseError):
            response, body = original(*request)
            if response.status != 429:
                return response, body
            circuit_open_until = time.monotonic() + int(response.headers["Retry-After"])
            raise HttpError(429, headers={"Retry-After": response.headers["Retry-After"]})
        circuit_open_until = time.monotonic() + 1
        raise HttpError(502)
