"""The audit log and the server log. Both are JSON lines, so request text cannot forge an entry."""

import json
import logging
import os
import traceback
from datetime import UTC, datetime
from typing import ClassVar

from mcp_reference_server.component import Component
from mcp_reference_server.exchange import Exchange, Json
from mcp_reference_server.redaction import Redactor
from mcp_reference_server.settings import Settings

ALLOWED, DENIED, PENDING, FAILED = "allowed", "denied", "pending", "failed"


class Log(Component):
    settings: Settings

    file_name: ClassVar[str]

    def write_entry(self, entry: Json) -> None:
        self.append_line(self.format_entry({"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **entry}))

    def format_entry(self, entry: Json) -> str:
        return json.dumps(entry)

    def append_line(self, line: str) -> None:
        # A single O_APPEND write does not interleave with other processes. Reopening supports log rotation.
        descriptor = os.open(f"{self.settings.log_dir}/{self.file_name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, f"{line}\n".encode())
        finally:
            os.close(descriptor)


class AuditLog(Log):
    """The caller, operation and outcome of each request."""

    redactor: Redactor

    file_name = "audit.jsonl"

    def record_outcome(self, exchange: Exchange, outcome: str, reason: str | None = None) -> None:
        self.write_entry(self.build_entry(exchange, outcome, reason))

    def build_entry(self, exchange: Exchange, outcome: str, reason: str | None) -> Json:
        return {
            "trace": exchange.trace_id,
            "tenant": exchange.caller.tenant or None,
            "actor": exchange.caller.actor or None,
            "method": self.redactor.redact_text(
                exchange.method or f"{exchange.scope['method']} {exchange.scope['path']}"
            ),
            "tool": self.redactor.redact_text(exchange.tool) or None,
            "outcome": outcome,
            "reason": reason,
            "operation": exchange.operation_id,
        }


class ServerLog(Log):
    """Requests and errors, for the operator."""

    redactor: Redactor

    file_name = "server.log"

    def log_request(self, exchange: Exchange, status: int) -> None:
        path = self.redactor.redact_text(exchange.scope["path"])
        self.write_entry(
            {"trace": exchange.trace_id, "request": f"{exchange.scope['method']} {path}", "status": status}
        )

    def log_error(self, record: logging.LogRecord) -> None:
        """Log the location of `record` but not its message, because validation errors quote their input."""
        entry: Json = {"level": record.levelname, "logger": record.name, "line": record.lineno}
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])
            entry |= {
                "error": record.exc_info[0].__name__,
                "stack": [f"{frame.filename}:{frame.lineno}" for frame in frames],
            }
        self.write_entry(entry)


class ServerLogHandler(logging.Handler):
    def __init__(self, log: ServerLog) -> None:
        super().__init__(logging.WARNING)
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log.log_error(record)
