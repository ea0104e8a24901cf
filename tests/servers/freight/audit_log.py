"""The audit log: a prefix, then JSON with nested fields. Tool arguments are never logged."""

import json
import time

from stdlib_mcp.calls import InputRequired


class AuditLog:
    def __init__(self, path):
        self.path = path
        self.path.write_text("")

    def build_entry(self, call, exception, tool):
        return {
            "trace": {"id": call.trace_id},
            "who": call.caller and {"shipper": call.caller.tenant, "login": call.caller.actor},
            "what": {"tool": tool, "operation": call.operation_id},
            "verdict": {"code": self.get_outcome_code(exception)},
        }

    def get_outcome_code(self, exception):
        if exception is None:
            return "SERVED"
        return "ASKED" if isinstance(exception, InputRequired) else f"TURNED_AWAY_{type(exception).__name__.upper()}"

    def format_line(self, entry):
        return f"{time.strftime('%b %d %H:%M:%S')} freight[1] AUDIT {json.dumps(entry)}\n"

    def write(self, entry):
        with self.path.open("a") as log:
            log.write(self.format_line(entry))
