"""Variants of the freight server. All are conformant except `bystander-lax`."""

import csv
import io
import json
import re
import time

from freight.bystander import add_bystander_records
from stdlib_mcp.patching import PatchRegistry, wrap_method

VARIANTS = PatchRegistry()
VARIANTS.register("bystander-lax")(add_bystander_records)


@VARIANTS.register("read-cache")
def add_read_cache(service):
    """Cache reads per token for 400 ms (less than `policy.settle`), or until that token writes."""
    caches = {}

    @wrap_method(service, "run")
    def _(original, call, tool):
        if tool.writes:
            try:
                return original(call, tool)
            finally:
                caches.pop(call.get_credential(), None)
        cache, now = caches.setdefault(call.get_credential(), {}), time.monotonic()
        key = tool.name, json.dumps(call.arguments, sort_keys=True)
        if key not in cache or now - cache[key][0] > 0.4:
            cache[key] = now, json.dumps(original(call, tool))
        return json.loads(cache[key][1])


@VARIANTS.register("csv-journal")
def use_csv_audit_log(service):
    columns = {"correlation": "Trace", "tenant": "Shipper", "actor": "Login"}
    columns |= {"tool": "Tool", "operation": "Operation", "outcome": "Verdict"}

    def format_row(cells):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
        return text.getvalue()

    def format_line(entry):
        caller_fields = (entry["who"] or {"shipper": "", "login": ""}).values()
        return format_row([entry["trace"]["id"], *caller_fields, *entry["what"].values(), entry["verdict"]["code"]])

    service.audit_log.path = service.audit_log.path.rename(service.data_directory / "journal.csv")
    service.audit_log.path.write_text(format_row(columns.values()))
    service.audit_log.format_line = format_line

    @wrap_method(service, "render_profile")
    def _(original):
        fields = ", ".join(f'{field} = "{column}"' for field, column in columns.items())
        return re.sub(r"(?m)^fields = .*", f"fields = {{ {fields} }}", original()).replace("journal.log", "journal.csv")
