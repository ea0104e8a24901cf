"""A page of tables that any format can show. The comparison, the history and the diff are each one of these."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp_acceptance.model.results import Decision, Results, Verdict
from mcp_acceptance.reports import messages
from mcp_acceptance.reports.text import format_count

# One for each state, so that colour is never the only difference.
SYMBOLS: dict[str, str] = {
    Verdict.PASS: "✓",
    Verdict.FAIL: "✗",
    Verdict.WARN: "!",
    Verdict.UNSUPPORTED: "∅",
    Verdict.UNTESTED: "○",
    Verdict.INCONCLUSIVE: "?",
    Verdict.NOT_APPLICABLE: "\N{EN DASH}",
    Decision.ACCEPTED: "✓",
    Decision.REJECTED: "✗",
    Decision.INCOMPLETE: "?",
    "": "·",
}


class Cell(NamedTuple):
    text: str
    note: str = ""
    state: str = ""
    """A verdict or a decision."""
    bar_length: float | None = None
    """From 0 to 1."""

    @classmethod
    def from_state(cls, state: Verdict | Decision, note: str = "") -> Cell:
        return cls(messages.VERDICT_LABELS[state] if isinstance(state, Verdict) else state.capitalize(), note, state)

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


type Row = list[Cell]

NOT_RUN = Cell("Not run")


@dataclass
class Table:
    """The first cell of each row is that row's heading."""

    title: str
    header: Row
    rows: list[Row]
    caption: str = ""
    symbols_heading: str = ""
    """If set, the heading for all columns of a wide table, in which each state is shown as a symbol."""


@dataclass
class Overview:
    kind: str
    title: str
    summary: str
    tables: list[Table]
    notices: list[str] = field(default_factory=list)
    """Warnings about how to interpret the tables."""

    def __post_init__(self) -> None:
        self.tables = [table for table in self.tables if table.rows]


def build_rows(labels: Iterable[str], columns: Sequence[Mapping[str, Cell]], default: Cell = NOT_RUN) -> list[Row]:
    """A row for each of `labels`. Each column maps a label to its cell."""
    return [[Cell(label), *(column.get(label, default) for column in columns)] for label in labels]


def build_scenario_cells(run: Results) -> dict[str, Cell]:
    return {messages.format_scenario_title(scenario): Cell.from_state(scenario.verdict) for scenario in run.scenarios}


def build_decision_cell(run: Results) -> Cell:
    return Cell.from_state(run.decision, format_count(len(run.exceptions), "exception") if run.exceptions else "")


def format_legend() -> str:
    entries = [f"{SYMBOLS[verdict]} {label.lower()}" for verdict, label in messages.VERDICT_LABELS.items()]
    return ", ".join([*entries, "· not run"])
