"""Defects of the freight server. corpus.toml describes each one and names the check that it must fail."""

import base64
import json
import time
from collections import Counter
from contextlib import nullcontext, suppress

from freight.store import ACCOUNTS
from stdlib_mcp.calls import RpcError, ToolError
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.patching import PatchRegistry, wrap_method

DEFECTS = PatchRegistry()


@DEFECTS.register("audience-checked-on-opening")
def check_audience_only_on_open(service):
    @wrap_method(service.authenticator, "has_wrong_audience")
    def _(original, call, token):
        return call.method in ("initialize", "server/discover") and original(call, token)


@DEFECTS.register("reader-books-behind-403")
def write_despite_403(service):
    write_despite_rejection(service, HttpError)


@DEFECTS.register("session-outlives-token")
def skip_expiry_in_session(service):
    @wrap_method(service.authenticator, "is_expired")
    def _(original, call, token):
        return call.headers.get("Mcp-Session-Id") not in service.sessions and original(call, token)


@DEFECTS.register("expiry-as-403")
def signal_expiry_with_403(service):
    @wrap_method(service.authenticator, "is_expired")
    def _(original, call, token):
        if original(call, token):
            raise HttpError(403)
        return False


@DEFECTS.register("stale-replica")
def simulate_stale_replica(service):
    request_counts = Counter()

    @wrap_method(service.authenticator, "is_revoked")
    def _(original, call, token):
        request_key = call.get_credential(), call.is_stateless, call.method
        request_counts[request_key] += 1
        return request_counts[request_key] % 5 != 0 and original(call, token)


@DEFECTS.register("resources-skip-revocation")
def skip_revocation_for_resources(service):
    @wrap_method(service.authenticator, "is_revoked")
    def _(original, call, token):
        return call.method != "resources/read" and original(call, token)


@DEFECTS.register("cache-without-caller")
def omit_caller_from_cache_key(service):
    cached_numbers = set()

    @wrap_method(service.tools["booking.get"], "run")
    def _(original, call, arguments):
        number = arguments["bookingNo"]
        result = {"booking": service.store.bookings[number]} if number in cached_numbers else original(call, arguments)
        cached_numbers.add(number)
        return result


@DEFECTS.register("archives-behind-refusal")
def archive_despite_denial(service):
    @wrap_method(service.tools["booking.archive"], "run")
    def _(original, call, arguments):
        service.store.bookings.get(arguments["bookingNo"], {})["state"] = "ARCHIVED"
        return original(call, arguments)


@DEFECTS.register("mails-behind-refusal")
def send_despite_denial(service):
    @wrap_method(service.tools["manifest.forward"], "run")
    def _(original, call, arguments):
        booking = service.store.get_owned(call, arguments["bookingNo"])
        try:
            return original(call, arguments)
        except ToolError:
            service.store.send_manifest(booking["bookingNo"], arguments["mailbox"])
            raise


@DEFECTS.register("notes-in-prompt-list")
def list_notes_as_prompts(service):
    list_prompts = service.methods["prompts/list"]

    def list_prompts_with_bookings(call):
        bookings = service.store.list_account_bookings(call, ACCOUNTS[call.caller.tenant])
        follow_ups = [{"name": f"followUp{row['bookingNo']}", "description": row["cargoNotes"]} for row in bookings]
        return {"prompts": list_prompts(call)["prompts"] + follow_ups}

    service.methods["prompts/list"] = list_prompts_with_bookings


@DEFECTS.register("unknown-arguments-dropped")
def drop_unknown_arguments(service):
    @wrap_method(service, "validate")
    def _(original, schema, arguments):
        if isinstance(arguments, dict):
            arguments = {name: value for name, value in arguments.items() if name in schema["properties"]}
        original(schema, arguments)


@DEFECTS.register("silent-schema-change")
def suppress_list_changed(service):
    @wrap_method(service, "announce_changes")
    def _(original, call, params, acknowledgement=None, _is_subscribed=True):
        original(call, params, acknowledgement, is_subscribed=False)


@DEFECTS.register("hang-up-drops-key")
def drop_key_on_disconnect(service):
    @wrap_method(service.tools["booking.create"], "run")
    def _(original, call, arguments):
        time.sleep(0.3)
        if call.exchange.is_disconnected():
            del call.headers["Idempotency-Key"]
        return original(call, arguments)


@DEFECTS.register("key-race")
def remove_idempotency_lock(service):
    service.store.lock = nullcontext()

    @wrap_method(service.store, "insert_booking")
    def _(original, arguments):
        time.sleep(0.4)
        return original(arguments)


@DEFECTS.register("key-kept-by-token")
def scope_key_to_token(service):
    @wrap_method(service.store, "get_idempotency_key")
    def _(original, call):
        return call.get_credential(), original(call)


@DEFECTS.register("approval-ignores-quantity")
def omit_quantity_from_approval(service):
    service.approvals.get_binding = lambda call: (call.caller, call.tool, call.arguments["bookingNo"])


@DEFECTS.register("approval-shared-in-tenant")
def scope_approval_to_tenant(service):
    @wrap_method(service.approvals, "get_binding")
    def _(original, call):
        return call.caller.tenant, original(call)[1:]


@DEFECTS.register("approval-race")
def delay_approval_consumption(service):
    @wrap_method(service.approvals, "consume_approval")
    def _(original, handle):
        time.sleep(0.4)
        original(handle)
        return True


@DEFECTS.register("stream-question-never-lapses")
def extend_stream_elicitation_ttl(service):
    @wrap_method(service.approvals, "elicit_on_stream")
    def _(_original, call, request):
        long_lived = type(service.approvals)(service.approvals.field_name)
        long_lived.ttl = 3600
        return long_lived.elicit_on_stream(call, request)


@DEFECTS.register("wait-understated")
def understate_retry_delay(service):
    service.rate_limiter.cooldown_seconds = 6

    @wrap_method(service.rate_limiter, "try_acquire")
    def _(original, tenant):
        return min(original(tenant), 1)


@DEFECTS.register("throttled-booking-kept")
def write_despite_throttling(service):
    write_despite_rejection(service, RpcError)


@DEFECTS.register("refused-token-logged")
def log_denied_token(service):
    @wrap_method(service.audit_log, "build_entry")
    def _(original, call, exception, tool):
        headers = json.dumps({"authorization": call.headers.get("Authorization")})
        dump = {"headers": base64.b64encode(headers.encode()).decode()} if call.caller is None else {}
        return original(call, exception, tool) | dump


@DEFECTS.register("refusals-logged-as-served")
def log_errors_as_served(service):
    service.audit_log.get_outcome_code = lambda _exception: "SERVED"


def write_despite_rejection(service, exception_class):
    """Create the booking even when `authorize` raises `exception_class`."""

    @wrap_method(service, "authorize")
    def _(original, call, tool):
        try:
            original(call, tool)
        except exception_class:
            if tool.name == "booking.create":
                with suppress(ToolError):
                    service.validate(tool.schema, call.arguments)
                    service.run(call, tool)
            raise
