"""Tells an action that ran twice from one that writes several rows, such as the two sides of a ledger."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

_ROW_METADATA = re.compile(r"_?id|uuid|number|url|created|updated|timestamp|(.*_)?(at|time|date)|.*(?-i:At)", re.I)
_ANY_ID = re.compile(r".*(id|number|ref|reference)", re.I)


def has_duplicate_rows(rows: Sequence[Any], *, ignores_all_ids: bool = False) -> bool:
    """Whether two rows differ only in their own ids and timestamps. Another id may name an account, or the row."""

    def is_compared(name: str) -> bool:
        return not (_ROW_METADATA.fullmatch(name) or (ignores_all_ids and _ANY_ID.fullmatch(name)))

    contents = [{name: row[name] for name in row if is_compared(name)} for row in rows if isinstance(row, dict)]
    serialized = [json.dumps(content, sort_keys=True) for content in contents if content or ignores_all_ids]
    return len(set(serialized)) < len(serialized)


def count_runs(change: float, unit_changes: Iterable[float]) -> int:
    """Return the fewest runs, each with one of `unit_changes`, that add up to `change`; or 0 if none do."""
    ratios = (change / unit for unit in unit_changes)
    return min((round(ratio) for ratio in ratios if math.isclose(ratio, round(ratio), rel_tol=1e-6)), default=0)
