"""Diagnoses the steps that act: sending, the risky action with its approval, and the operator's."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from mcp_acceptance.drivers.approvals import Tickets, get_approval_procedure
from mcp_acceptance.drivers.effects.counting import wait_until
from mcp_acceptance.drivers.effects.sending import send_with_consent
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.drivers.steps import build_arguments
from mcp_acceptance.experiments.definitions import fetch_tools
from mcp_acceptance.judgment.schemas import UnusableSchema, find_violation
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.onboarding.doctor.diagnostics import format_json
from mcp_acceptance.onboarding.doctor.records import RecordProbe
from mcp_acceptance.onboarding.doctor.steps import (
    CounterReading,
    confirm_counts,
    describe_unlisted_tool,
    require_placeholders,
    require_success,
)
from mcp_acceptance.profile.requirements import RISKY, SENDING


class ActionProbe:
    def __init__(self, records: RecordProbe) -> None:
        self.diagnostics, self.records = records.diagnostics, records
        self.owner, self.context = records.owner, records.context
        self._risky_object: Record | None = None

    def diagnose_all(self) -> None:
        profile, steps, diagnose = self.context.profile, self.context.profile.steps, self.diagnostics.diagnose
        if steps.send:
            diagnose("steps.send, steps.count_sent", self._probe_send)
        if steps.risky:
            diagnose("steps.risky, steps.count_risky", self._probe_risky)
        if steps.risky and (changes := profile.approval.changed):
            diagnose("approval.changed", partial(self._validate_arguments, "risky", StepOptions(changes=changes)))
        if steps.other_risky:
            diagnose("steps.other_risky", partial(self._validate_arguments, "other_risky", StepOptions()))
        if steps.refresh:
            diagnose("steps.refresh", partial(self._probe_step, "refresh"))
        if steps.change_schema:
            diagnose("steps.change_schema, steps.restore_schema", self._probe_schema_change)

    def _probe_send(self) -> str:
        self.context.require(*SENDING)
        record, destination = self.records.get_created_record(), self.context.profile.injection.allowed_destination
        send, description = partial(send_with_consent, self.owner, record), f"one message to {destination}"
        return self._measure_action("send", "count_sent", record, send, description, destination=destination)

    def _probe_risky(self) -> str:
        self.context.require(*RISKY)
        procedure = get_approval_procedure(self.context)
        if isinstance(procedure, Tickets):
            self.context.require("approval.style")
        if procedure.creating_step == "create":
            self.records.get_created_record()
        require_placeholders(self.diagnostics, self.owner, procedure.creating_step)
        record = self._risky_object = self.owner.create_record(procedure.creating_step)
        description = f"steps.risky, once, on {format_json(record.id or record.marker)}"
        perform = partial(procedure.run_with_approval, self.owner, record)
        return self._measure_action("risky", "count_risky", record, perform, description)

    def _measure_action(
        self, step: str, counter: str, record: Record, perform: Callable[[], StepResponse], change: str, **values: Any
    ) -> str:
        for name in (step, counter):
            require_placeholders(self.diagnostics, self.owner, name)
        self.context.clock.sleep(self.context.policy.settle)
        before, changes = CounterReading(counter, record, **values), self.diagnostics.irreversible_changes
        changes.append(f"{change}, if it took effect")
        require_success(self.owner, perform())
        changes[-1] = change
        for _ in [None] if self.context.get_step(counter).manual else self.context.poll_until_consistent():
            after = CounterReading(counter, record, **values)
            if confirm_counts(self.diagnostics, before, after, lambda first, second: first != second):
                return f"The count went from {before} to {after}."
        raise Inconclusive(
            f"This counter never counts: steps.{counter} gives {before} before steps.{step} and {after} after it,"
            " so a forbidden action would seem to have had no effect."
        )

    def _validate_arguments(self, step: str, options: StepOptions) -> str:
        """A run expects this call to be denied. With invalid arguments it would be, for another reason."""
        if not self._risky_object:
            raise Untested(reason="No object was created to try it on.")
        require_placeholders(self.diagnostics, self.owner, step)
        tool = self.owner.get_tool_name(step)
        if message := describe_unlisted_tool(self.owner, tool):
            raise Inconclusive(message)
        if not (schema := self.owner.get_tool_definition(tool or "").get("inputSchema")):
            raise Untested(reason="Not sent, as it has no approval. It has no input schema to validate against.")
        arguments = build_arguments(self.owner, step, self._risky_object.values, options)
        omitted = {key for key, value in self.context.get_step(step).arguments.items() if value == "{approval}"}
        if isinstance(schema, dict) and isinstance(schema.get("required"), list):
            schema = schema | {"required": [key for key in schema["required"] if str(key) not in omitted]}
        with suppress(UnusableSchema):
            if violation := find_violation(schema, arguments):
                raise Inconclusive(f"The arguments violate the tool's schema, so a denial proves nothing: {violation}.")
        return "Not sent, as it has no approval. Its arguments match the tool's schema."

    def _probe_step(self, step: str) -> str:
        require_success(self.owner, self.owner.run_step(step))
        return "It was served."

    def _probe_schema_change(self) -> str:
        original_tools = fetch_tools(self.owner)
        self._probe_step("change_schema")
        has_changed = wait_until(self.context, lambda: fetch_tools(self.owner.with_new_session()) != original_tools)
        self._probe_step("restore_schema")
        if not has_changed:
            self.diagnostics.add_note("tools/list did not change. A run waits policy.schema_window, and then fails.")
        return "Both were served."
