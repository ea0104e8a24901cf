"""Finds the few profile tables that would enable the most untested checks."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from mcp_acceptance.model.results import Results
from mcp_acceptance.reports.findings import has_missing_keys
from mcp_acceptance.reports.text import format_count, format_names

_MAX_SUGGESTIONS = 4


def suggest_tables(results: Results) -> list[tuple[str, str]]:
    """What to add to the profile and what that enables, best first. Each suggestion assumes those before it."""
    missing_keys: dict[str, set[str]] = defaultdict(set)
    for check in filter(has_missing_keys, results.checks):
        missing_keys[check.id].update(check.needs)
    missing_tables = {name: frozenset(_split_key(key)[0] for key in keys) for name, keys in missing_keys.items()}
    suggested_keys: set[str] = set()
    suggestions: list[tuple[str, str]] = []
    for tables, check_ids in rank_additions(missing_tables):
        key_counts = Counter(key for name in check_ids for key in sorted(missing_keys[name] - suggested_keys))
        checks = f"{len(check_ids)} checks, such as {check_ids[0]}" if check_ids[1:] else check_ids[0]
        suggestions.append((_format_keys(key for key, _ in key_counts.most_common()), checks))
        suggested_keys.update(key_counts)
        missing_tables = _remove_additions(missing_tables, tables)
    if missing_tables:
        table_count = len(frozenset().union(*missing_tables.values()))
        suggestions.append((format_count(table_count, "other table"), format_count(len(missing_tables), "check")))
    return suggestions


def rank_additions(missing: Mapping[str, frozenset[str]]) -> Iterator[tuple[frozenset[str], list[str]]]:
    """`missing` holds what each check lacks. Yield the sets that enable the most checks for their size, with those."""
    for _ in range(_MAX_SUGGESTIONS):
        if not missing:
            return
        enabled = {added: [name for name in missing if missing[name] <= added] for added in missing.values()}
        best = max(enabled, key=lambda added: len(enabled[added]) / len(added))
        yield best, enabled[best]
        missing = _remove_additions(missing, best)


def _remove_additions(missing: Mapping[str, frozenset[str]], added: frozenset[str]) -> dict[str, frozenset[str]]:
    return {name: remaining for name, additions in missing.items() if (remaining := additions - added)}


def _split_key(key: str) -> tuple[str, str]:
    """The table that holds `key`, and the rest of `key`. Each identity and each record type is a table."""
    parts = key.split(".")
    depth = 2 if parts[0] in ("identities", "records") else 1
    return ".".join(parts[:depth]), ".".join(parts[depth:])


def _format_keys(keys: Iterable[str]) -> str:
    """Such as "[steps] with create, get; [identities.outsider]"."""
    by_table: dict[str, list[str]] = defaultdict(list)
    for table, name in map(_split_key, keys):
        by_table[table] += [name] if name else []
    return "; ".join(_format_table(table, names) for table, names in by_table.items())


def _format_table(table: str, keys: list[str]) -> str:
    if table.startswith("-"):
        return f"the option {table}"
    return f"[{table}] with {format_names(keys)}" if keys else f"[{table}]"
