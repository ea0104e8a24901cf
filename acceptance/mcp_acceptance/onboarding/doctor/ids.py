"""Finds by experiment which value in the response to `create` is the id, and which call reads a record by it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

from mcp_acceptance.drivers.effects.counting import find_row_id
from mcp_acceptance.drivers.id_space import are_ids_random
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.ownership import GUARDED_STEPS, iter_flat_objects
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics, format_json
from mcp_acceptance.onboarding.doctor.expressions import get_members, iter_id_candidates
from mcp_acceptance.onboarding.doctor.reads import get_read_candidates, propose_step, send_candidate
from mcp_acceptance.onboarding.doctor.steps import get_step_path, try_expression
from mcp_acceptance.onboarding.inference.vocabulary import split_words
from mcp_acceptance.profile.placeholders import find_placeholders
from mcp_acceptance.profile.steps import Step

_MAX_EXPRESSIONS = 50
_MAX_IDS = 5


@dataclass
class IdFinder:
    """An id is proven if it differs between two records, and a read by it shows the first and not the second."""

    diagnostics: Diagnostics
    owner: IdentityClient
    records: list[Record]
    responses: list[StepResponse]

    def find_ids(self) -> tuple[Any, ...]:
        """Return the ids of `records`, after proposing any key that the proof needed."""
        context = self.owner.context
        steps, configured = context.profile.steps.get_defined(), context.get_step("create").id
        candidates = dict(islice(self._iter_distinct_ids(configured), _MAX_IDS))
        readers = [name for name in ("get", "get_resource") if name in steps and "id" in steps[name].placeholders]
        for poll_index, _ in enumerate(context.poll_until_consistent() if readers and candidates else ()):
            for expression, ids in candidates.items():
                if any(self._is_proven(partial(self.owner.run_step, name), ids) for name in readers):
                    return self._accept(expression, ids, steps[readers[0]])
            # The third poll is at policy.settle.
            if poll_index == 2 and (found_ids := self._find_read(candidates)):
                return found_ids
        if not readers:
            context.clock.sleep(context.policy.settle)
            if found_ids := self._find_read(candidates) or self._find_row_key(candidates):
                return found_ids
            if configured in candidates:
                # The ownership guard still requires its own proof before each write by this id.
                return candidates[configured]
        key = context.profile.get_step_key
        value = configured and try_expression(self.responses[0], configured)
        finding = f"gives {format_json(value)}" if value and configured in candidates else "finds no id of its own"
        tried = f" A read by {', '.join(f'`{name}`' for name in candidates)} does not show the record alone."
        raise Inconclusive(
            f"{key('create')}.id {finding} in the response, {self.responses[0]}.{tried * bool(readers and candidates)}"
            f" Check {key('create')} and {key('get')}."
        )

    def _iter_distinct_ids(self, configured: str | None) -> Iterator[tuple[str, tuple[Any, ...]]]:
        steps = self.owner.context.profile.steps.get_defined()
        found = self._sort_by_name(islice(iter_id_candidates(self.responses[0].evaluate("@")), _MAX_EXPRESSIONS))
        # In a key-value store the caller chooses the id.
        templates = (value for value in steps["create"].arguments.values() if find_placeholders(value) == {"marker"})
        literals = [f"'{template}'" for template in templates if isinstance(template, str)]
        seen, record = set(), self.records[0]
        for expression in filter(None, [configured, *filter(self.diagnostics.can_propose, found + literals)]):
            ids = tuple(try_expression(response, expression) for response in self.responses)
            is_valid = all(type(value) in (str, int, float) and value != "" for value in ids) and ids[0] != ids[1]
            is_echo = expression not in (configured, *literals) and ids[0] in (record.marker, record.text)
            if is_valid and not is_echo and ids not in seen:
                seen.add(ids)
                yield expression, ids

    def _sort_by_name(self, expressions: Iterable[str]) -> list[str]:
        """Those that are named like an argument that takes {id} come first."""
        steps = self.owner.context.profile.steps.get_defined().values()
        names = tuple(name for step in steps for name in _get_id_arguments(step))
        return sorted(expressions, key=lambda expression: not expression.endswith(names))

    def _is_proven(self, read: Callable[[Record], StepResponse], ids: tuple[Any, ...]) -> bool:
        first, second = self.records
        response = read(replace(first, id=ids[0]))
        return response.outcome is Outcome.SERVED and response.shows(first) and not response.shows(second)

    def _find_read(self, candidates: dict[str, tuple[Any, ...]]) -> tuple[Any, ...] | None:
        for step in get_read_candidates(self.diagnostics, self.owner, "get"):
            for expression, ids in candidates.items():
                if self._is_proven(partial(send_candidate, self.owner, step), ids):
                    self._accept(expression, ids, step)
                    propose_step(self.diagnostics, self.owner, "get", step)
                    return ids
        return None

    def _find_row_key(self, candidates: dict[str, tuple[Any, ...]]) -> tuple[Any, ...] | None:
        """With no read by id, the id must be a column of the row that holds the marker."""
        record, steps = self.records[0], self.owner.context.profile.steps
        data = self.owner.run_step("search", record).evaluate("@") if steps.search else None
        rows = [row for row in iter_flat_objects(data) if record.marker in str(row)]
        for expression in self._sort_by_name(candidates):
            ids = candidates[expression]
            if record.marker not in str(ids[0]) and any(find_row_id(row, replace(record, id=ids[0])) for row in rows):
                return self._accept(expression, ids, None)
        return None

    def _accept(self, expression: str, ids: tuple[Any, ...], read: Step | None) -> tuple[Any, ...]:
        """A write may take another number than the read does, and this one could then name someone else's record."""
        context = self.owner.context
        if expression == context.get_step("create").id:
            return ids
        members = [
            member for member in get_members(self.responses[0].evaluate("@")) if type(member.value) in (str, int)
        ]
        for name, step in context.profile.steps.get_defined().items():
            for argument in _get_id_arguments(step) - _get_id_arguments(read) if name in GUARDED_STEPS else ():
                values = {str(member.value) for member in members if member.words[-1:] == split_words(argument)[-1:]}
                if values and str(ids[0]) not in values and not are_ids_random(*ids):
                    raise Inconclusive(
                        f"A read by `{expression}` shows the record, but {context.profile.get_step_key(name)} takes"
                        f" `{argument}`, for which the response has another value. Set the id by hand."
                    )
        self.diagnostics.propose(get_step_path(self.owner, "create", "id"), expression)
        return ids


def _get_id_arguments(step: Step | None) -> set[str]:
    return {name for name, value in (step.arguments if step else {}).items() if "id" in find_placeholders(value)}
