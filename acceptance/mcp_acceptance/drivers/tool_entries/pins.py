"""The results of the `[tools]` entries that have `pin = true`. A model reads them as it does a description."""

import hashlib
import json
from collections.abc import Container

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.tool_entries.plans import get_entry_plan


def get_pinned_results(context: RevisionContext, baseline_keys: Container[str] = ()) -> dict[str, StepResponse]:
    """By profile key. An entry stays pinned for as long as the baseline has its digest."""
    return {
        key: get_entry_plan(context, key).control
        for key, (_, entry) in context.profile.tool_entries.items()
        if entry.pin or (entry.access == "read" and key in baseline_keys)
    }


def compute_pins(context: RevisionContext, baseline_keys: Container[str] = ()) -> dict[str, str]:
    pins = {}
    for key, response in get_pinned_results(context, baseline_keys).items():
        result, record_type = response.exchange.result, get_entry_plan(context, key).record_type
        text = json.dumps([result.get("content"), result.get("structuredContent")], sort_keys=True)
        # These differ in every run.
        for name in sorted(context.for_record_type(record_type).get_placeholders(key) & {"id", "marker"}):
            text = text.replace(str(response.values[name]), name)
        pins[key] = hashlib.sha256(text.encode()).hexdigest()[:16]
    return pins
