"""What this run has changed on the target, so that it can be undone or reported."""

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mcp_acceptance.drivers.journal import SCHEMA_CHANGE, Change, Journal
from mcp_acceptance.drivers.records import Record, find_canaries
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.record_types import DEFAULT_TYPE


@dataclass(frozen=True)
class Entry:
    record: Record
    id: Any
    """None if the target returned none."""

    @property
    def change(self) -> Change:
        return _build_change(self.record, self.id)

    def __str__(self) -> str:
        role, marker = self.record.creator.name, self.record.marker
        noun = "record" if self.record.record_type == DEFAULT_TYPE else f"{self.record.record_type} record"
        location = f" under {self.record.parent.id}" if self.record.parent else ""
        if self.id is None:
            return f"{role}'s {noun} with marker {marker}{location}, if it was written"
        return f"{role}'s {noun} {self.id}{location} (marker {marker})"


def _build_change(record: Record, record_id: Any) -> Change:
    step, role, parent = record.created_by_step, record.creator.name, record.parent
    parent_change = _build_change(parent, parent.id) if parent else None
    return Change(step, role, record.marker, record.text_canary, record_id, record.record_type, parent_change)


class CleanupRegistry:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: defaultdict[tuple[str, str], dict[Any, Entry]] = defaultdict(dict)
        self._writers: defaultdict[str, set[str]] = defaultdict(set)
        self._records_by_canary: dict[str, Record] = {}
        self._markers_by_id: defaultdict[tuple[str, Any], set[str]] = defaultdict(set)
        self._created_ids: defaultdict[tuple[str, str, str], set[Any]] = defaultdict(set)
        self.journal: Journal | None = None
        self.is_schema_changed = False
        self.undo_actions: dict[str, Callable[[], None]] = {}
        """For other changes that are still in force, by their description."""
        self.key_use_times: defaultdict[str, list[float]] = defaultdict(list)
        """When each call under an idempotency key started and ended."""
        self.last_write_times: dict[str, float] = {}
        """When the latest write of each marker ended."""
        self.created: list[Entry] = []
        """Deleted records too."""
        self.shared_markers: set[str] = set()
        """Those of the records that controls read. They are deleted last."""
        self.rejected_deletions: set[Change] = set()
        """The target responded and the record stayed, so another cleanup would not remove it either."""
        self.cleanup_count = 0

    @property
    def entries(self) -> list[Entry]:
        with self._lock:
            return [entry for by_id in self._entries.values() for entry in by_id.values()]

    def register_pending(self, record: Record) -> bool:
        """Register a write before it is sent. Return False if its marker is registered already."""
        with self._lock:
            self._writers[record.marker].add(record.creator.name)
            if is_new := not self._entries[record.creator.name, record.marker]:
                self._add_entry(Entry(record, None))
            return is_new

    def register_surplus(self, record: Record, row_count: float) -> None:
        """Register a record with no id if more rows hold the marker than have been registered."""
        with self._lock:
            if row_count > len(self._entries[record.creator.name, record.marker]):
                self._add_entry(Entry(record, None))

    def register_attempt(self, record: Record, exchange: Exchange) -> None:
        self.key_use_times[record.key] += [exchange.sent_at, exchange.ended_at]
        self.last_write_times[record.marker] = exchange.ended_at

    def register_created(self, record: Record, record_id: Any) -> None:
        with self._lock:
            self._add_entry(entry := Entry(record, record_id))
            self.created.append(entry)
            self._records_by_canary |= dict.fromkeys(record.canaries, record)
            self._markers_by_id[record.record_type, record_id].add(record.marker)
            # A cross-tenant create is registered for both tenants, which does not show that their ids overlap.
            if record_id is not None and len(self._writers[record.marker]) < 2:
                self._created_ids[record.record_type, record.creator.name, record.created_by_step].add(record_id)
        if record_id is not None:
            self.remove(record, None)

    def remove(self, record: Record, record_id: Any) -> None:
        with self._lock:
            entry = self._entries[record.creator.name, record.marker].pop(record_id, None)
            if entry and self.journal:
                self.journal.remove(entry.change)

    def set_schema_changed(self, is_changed: bool) -> None:
        self.is_schema_changed = is_changed
        if self.journal:
            (self.journal.add if is_changed else self.journal.remove)(SCHEMA_CHANGE)

    def find_private_records(self, role: str, text: str) -> dict[str, Record]:
        """Return the role's records by each canary that `text` holds, except those that another role has sent too."""
        with self._lock:
            records = {canary: self._records_by_canary.get(canary) for canary in find_canaries(text)}
            return {
                canary: record
                for canary, record in records.items()
                if record and self._writers[record.marker] == {role}
            }

    def get_markers(self, record_type: str, record_id: Any) -> set[str]:
        """Return those of the records for which the target has returned this id."""
        with self._lock:
            return set(self._markers_by_id[record_type, record_id])

    def get_created_ids(self, record_type: str, role: str, step: str) -> set[Any]:
        return self._created_ids[record_type, role, step]

    def report_left(self, description: str) -> None:
        """For a change that nothing can undo."""
        self.undo_actions[description] = lambda: None

    def describe_remaining(self) -> list[str]:
        schema = ["the schema change of steps.change_schema; run steps.restore_schema"] * self.is_schema_changed
        return list(dict.fromkeys([*schema, *self.undo_actions, *map(str, self.entries)]))

    def _add_entry(self, entry: Entry) -> None:
        by_id = self._entries[entry.record.creator.name, entry.record.marker]
        if by_id.setdefault(entry.id, entry) is entry and self.journal:
            self.journal.add(entry.change)
