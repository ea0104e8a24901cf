"""The diagnoses that every step shares: its placeholders, its tool, its outcome, and its `items`."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mcp_acceptance.drivers.effects.counting import count_rows
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.errors import Inconclusive, Transient
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.onboarding.doctor.expressions import get_items_candidates
from mcp_acceptance.onboarding.editing import Key
from mcp_acceptance.profile.consistency import format_suggestion
from mcp_acceptance.profile.placeholders import BUILT_IN

type CountPredicate = Callable[[float, float], bool]


def get_step_path(client: IdentityClient, step: str, *keys: str) -> Key:
    return *client.context.profile.get_step_key(step).split("."), *keys


def require_placeholders(diagnostics: Diagnostics, client: IdentityClient, name: str) -> None:
    """An undefined placeholder would be sent literally."""
    step = client.context.get_step(name)
    for placeholder in sorted(step.placeholders - BUILT_IN - {"parent_id"} - client.vars.keys()):
        message = f"It uses {{{placeholder}}}, which is not under [identities.{client.name}.vars]"
        # Braces that are meant literally, as in a query language, are part of a longer text.
        if f'"{{{placeholder}}}"' in json.dumps(step.arguments):
            raise Inconclusive(f"{message}.")
        diagnostics.add_note(f"{message}, so the braces are sent literally.")


def require_success(client: IdentityClient, response: StepResponse) -> StepResponse:
    if response.outcome is not Outcome.SERVED:
        rejection = ", which `ok` rejects" * (response.exchange.classification is Outcome.DENIED)
        raise Inconclusive(f"The response was {response}{rejection}. {describe_unlisted_tool(client, response.tool)}")
    return response


def describe_unlisted_tool(client: IdentityClient, tool: str | None) -> str:
    """Return an empty string for a tool that is listed."""
    if not tool or client.get_tool_definition(tool):
        return ""
    listed = [str(definition.get("name")) for definition in client.get_listing("tools").items]
    return f"The server lists no tool named {tool}{format_suggestion(tool, listed) or '.'}"


class CounterReading:
    """One reading of a counting step. `total` is None if `items` yields neither rows nor a number."""

    def __init__(self, step: str, record: Record, **values: Any) -> None:
        self.step, self.client = step, record.creator.get_cache_bypass_client(f"{step} {record.marker}")
        self.total: float | None = None
        try:
            result = count_rows(self.client, step, record, **values)
            self.response, self.total = result.pages[-1], result.total
        except Transient:
            raise
        except Inconclusive:
            self.response = self.client.run_step(step, record, **values)
        require_success(self.client, self.response)

    def __str__(self) -> str:
        return "neither rows nor a number" if self.total is None else f"{self.total:g}"


def try_expression(response: StepResponse, expression: str) -> Any:
    """Return None if `expression` does not apply to the type of the result."""
    with suppress(Inconclusive):
        return response.evaluate(expression)
    return None


def find_items_expression(
    diagnostics: Diagnostics, first: StepResponse, second: StepResponse, is_expected: CountPredicate
) -> tuple[str, float, float] | None:
    """Return an `items` under which the two responses give the expected counts, and those counts."""
    for expression in filter(diagnostics.can_propose, get_items_candidates(second.evaluate("@"), first.evaluate("@"))):
        values = [try_expression(response, expression) for response in (first, second)]
        counts = [len(value) if isinstance(value, list) else value for value in values]
        if all(type(count) in (int, float) for count in counts) and is_expected(*counts):
            return expression, counts[0], counts[1]
    return None


def confirm_counts(
    diagnostics: Diagnostics, first: CounterReading, second: CounterReading, is_expected: CountPredicate
) -> bool:
    """Whether the readings are as expected, if necessary under a proposed `items`."""
    if first.total is not None and second.total is not None and is_expected(first.total, second.total):
        return True
    match = find_items_expression(diagnostics, first.response, second.response, is_expected)
    if not match or diagnostics.run.profile.upstream:
        return False
    expression, first.total, second.total = match
    diagnostics.propose(get_step_path(first.client, first.step, "items"), expression)
    return True
