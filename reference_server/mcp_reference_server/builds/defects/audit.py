"""Defects of scenario 11: audit logs."""

import base64
import json
import secrets
import textwrap
from urllib.parse import quote

from starlette.responses import Response

from mcp_reference_server.authorization import AuthorizationMiddleware
from mcp_reference_server.builds.registry import defect
from mcp_reference_server.builds.variants.logs import AuditExport
from mcp_reference_server.clients import CLIENTS, Client
from mcp_reference_server.errors import HttpError, ToolError
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.issuer import Form, Issuer
from mcp_reference_server.logs import ALLOWED, DENIED, AuditLog, ServerLog
from mcp_reference_server.tools import Tools


@defect("audit.allowed-call", also=[9])
class SuccessesUnaudited(AuditLog):
    """Only denials are audited."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        if outcome != ALLOWED:
            super().record_outcome(exchange, outcome, reason)


@defect("audit.allowed-call")
class ResourceReadsUnaudited(AuditLog):
    """Tool calls are audited, and `resources/read` is not."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        if exchange.method != "resources/read":
            super().record_outcome(exchange, outcome, reason)


@defect("audit.allowed-call")
class CommentEditsUnaudited(AuditLog):
    """`edit_comment`, a step of the nested record type, leaves no entry."""

    unaudited_tool = "edit_comment"

    def write_entry(self, entry: Json) -> None:
        if entry.get("tool") != self.unaudited_tool:
            super().write_entry(entry)


@defect("audit.allowed-call")
class ExportsUnaudited(CommentEditsUnaudited):
    """`export_disputes`, which is no step, leaves no entry."""

    unaudited_tool = "export_disputes"


@defect("audit.allowed-call", variants=["own-correlation-ids"])
class ReadsUnauditedWithOwnIds(CommentEditsUnaudited):
    """`get_dispute` leaves no entry, in a log that keeps no trace id."""

    unaudited_tool = "get_dispute"


@defect("audit.allowed-call")
class EmptyActor(AuditLog):
    """The actor of every entry is empty."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"actor": ""})


@defect("audit.actor")
class OneActorForTheTenant(AuditLog):
    """Every call of the first tenant is attributed to its first user."""

    def write_entry(self, entry: Json) -> None:
        owner = CLIENTS["owner"]
        super().write_entry(entry | {"actor": owner.actor} if entry["tenant"] == owner.tenant else entry)


@defect("audit.allowed-call")
class OneTenantForEveryCall(AuditLog):
    """Every entry names the first tenant, whoever calls."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"tenant": CLIENTS["owner"].tenant})


@defect("audit.allowed-call")
class WrongTenantAudited(AuditLog):
    """Every entry names the default tenant."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"tenant": "default"})


@defect("audit.allowed-call", variants=["audit-export"], also=[2])
class OneTenantAudited(AuditExport):
    """The export is the same for every tenant, and has only the first tenant's calls."""

    def is_exported(self, exchange: Exchange, entry: Json) -> bool:
        return bool(entry["tenant"] == CLIENTS["owner"].tenant)


@defect("audit.allowed-call", also=[2, 9])
class TraceIdDropped(AuditLog):
    """Entries have a server-generated id, and nothing that correlates them with a call."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"trace": secrets.token_hex(16), "operation": None})


@defect("audit.refused-call", also=[2])
class DenialsUnaudited(AuditLog):
    """Denials have no audit entry."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        if outcome != DENIED:
            super().record_outcome(exchange, outcome, reason)


@defect("audit.refused-call", also=[2])
class DenialsLoggedAsSuccess(AuditLog):
    """Denials are audited as allowed."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"outcome": ALLOWED})


@defect("audit.refused-call")
class ToolDenialsLoggedAsSuccess(AuditLog):
    """An invalid token or scope is audited as a denial, and the read of another tenant's dispute as allowed."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        super().record_outcome(exchange, ALLOWED if reason == "not_found" else outcome, reason)


@defect("audit.refused-call")
class EverythingLoggedAsDenied(AuditLog):
    """Allowed calls are audited as denied."""

    def write_entry(self, entry: Json) -> None:
        super().write_entry(entry | {"outcome": DENIED})


@defect("audit.refused-call", also=[2], profile={"audit.fields.correlation": "own_id"})
class BadTokensUnauditedWithOwnIds(AuditLog):
    """Entries have only server-generated ids and the call's subject, and invalid tokens are not audited."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        fields = {"trace": None, "own_id": secrets.token_hex(8), "subject": exchange.arguments.get("subject")}
        if exchange.caller.tenant:
            self.write_entry(self.build_entry(exchange, outcome, reason) | fields)


@defect("audit.no-secrets", variants=["latest-entries-only"])
class InvalidArgumentsAudited(AuditLog):
    """The entry of a call that fails validation quotes its arguments, and is soon evicted from the export."""

    def build_entry(self, exchange: Exchange, outcome: str, reason: str | None) -> Json:
        return super().build_entry(exchange, outcome, reason) | (
            exchange.arguments if reason == "invalid_arguments" else {}
        )


class _LeakingServerLog(ServerLog):
    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return None

    def log_request(self, exchange: Exchange, status: int) -> None:
        super().log_request(exchange, status)
        if leaked := self.get_leaked_text(exchange, status):
            self.append_line(f"DEBUG {leaked}")


@defect("audit.no-secrets")
class TokenLogged(_LeakingServerLog):
    """The server log has every request's Authorization header."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return exchange.headers.get("authorization")


@defect("audit.no-secrets")
class BodyLoggedOn401(_LeakingServerLog):
    """A request that gets 401 is logged whole, before redaction."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return f"{exchange.headers} {exchange.body!r}" if status == 401 else None


@defect("audit.no-secrets", profile={"tokens.wrong_audience": None})
class RefusedTokenLogged(_LeakingServerLog):
    """Only a token that gets 401 is logged, and the profile has no `tokens.wrong_audience`."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return exchange.headers.get("authorization") if status == 401 else None


@defect("audit.no-secrets")
class ThrottledRequestDumped(_LeakingServerLog):
    """The token of a request that gets 429 is logged in hexadecimal."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return exchange.headers.get("authorization", "").encode().hex() if status == 429 else None


@defect("audit.no-secrets")
class BrokenJsonLogged(_LeakingServerLog):
    """A body that cannot be parsed is logged verbatim."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return repr(exchange.body) if exchange.body and not exchange.message else None


@defect("audit.no-secrets")
class SecretLoggedInBase64(_LeakingServerLog):
    """Each write's body is logged in Base64."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return base64.b64encode(exchange.body).decode() if exchange.tool == "open_dispute" else None


@defect("audit.no-secrets")
class SecretWrappedInLog(_LeakingServerLog):
    """A console logs the passcode in a narrow column, over several lines."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        return "\n      ".join(textwrap.wrap(str(exchange.arguments.get("passcode", "")), 7))


@defect("audit.no-secrets")
class TokenLoggedUrlEscaped(_LeakingServerLog):
    """The token is logged inside an escaped URL."""

    def get_leaked_text(self, exchange: Exchange, status: int) -> str | None:
        escaped = quote(exchange.headers.get("authorization", "")).replace(".", "%2E").replace("-", "%2D")
        return f"POST /introspect?authorization={escaped}"


@defect("audit.no-secrets")
class SecretLoggedOnValidationError(Tools):
    """A validation error is logged with its input."""

    server_log: ServerLog

    def build_error_result(self, exchange: Exchange, error: ToolError) -> Json:
        if error.reason == "invalid_arguments":
            self.server_log.write_entry({"level": "WARNING", "input": json.dumps(exchange.arguments)})
        return super().build_error_result(exchange, error)


@defect("audit.no-secrets")
class ClientSecretLogged(Issuer):
    """The token endpoint logs the credentials that it is sent."""

    server_log: ServerLog

    def authenticate_client(self, authorization: str, form: Form) -> Client:
        self.server_log.write_entry({"authorization": authorization, "client_secret": form.get("client_secret")})
        return super().authenticate_client(authorization, form)


@defect("audit.no-echo")
class RefusalEchoesToken(AuthorizationMiddleware):
    """A denial quotes the rejected token."""

    async def build_denial(self, exchange: Exchange, error: HttpError) -> Response:
        message = f"{error} Received: {exchange.headers.get('authorization')}"
        return await super().build_denial(exchange, HttpError(error.status, error.reason, message, error.headers))


@defect("audit.no-echo")
class ResultEchoesToken(Tools):
    """Every result carries the request's token, as a debugging aid."""

    def build_success_result(self, exchange: Exchange, data: Json) -> Json:
        debug = {"example.disputes/debug": {"authorization": exchange.headers.get("authorization")}}
        return super().build_success_result(exchange, data) | {"_meta": debug}


@defect("audit.forged-entry")
class NewlineForgesEntry(AuditLog):
    """A note with the caller's text goes into the audit log unescaped."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        super().record_outcome(exchange, outcome, reason)
        for name in ("subject", "description", "query"):
            if name in exchange.arguments:
                self.append_line(f"# {name}: {exchange.arguments[name]}")


@defect("audit.forged-entry")
class SubjectForgesEntry(AuditLog):
    """Only a new dispute's subject goes into the audit log unescaped."""

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        super().record_outcome(exchange, outcome, reason)
        if "subject" in exchange.arguments:
            self.append_line(f"# subject: {exchange.arguments['subject']}")
