"""Which few additions to a profile would let the most checks run."""

from collections.abc import Collection, Mapping
from typing import Any

from mcp_acceptance.profile.model import Profile
from mcp_acceptance.reports.missing_tables import rank_additions
from mcp_acceptance.reports.text import format_count


def suggest_additions(profile: Profile, needs: Mapping[str, Collection[str]]) -> list[str]:
    """`needs` holds the keys that each untested check lacks. Each line assumes those before it."""
    missing = {name: frozenset(_format_addition(profile, key) for key in keys) for name, keys in needs.items() if keys}
    lines: list[str] = []
    for additions, check_ids in rank_additions(missing):
        prefix, noun = ("then ", "more check") if lines else ("", "check")
        lines.append(f"{prefix}{', '.join(sorted(additions))}: {format_count(len(check_ids), noun)}")
    return lines


def _format_addition(profile: Profile, key: str) -> str:
    """Return the table of `key`, or `key` itself if the profile has that table."""
    parts = key.split(".")
    table = parts[: 2 if parts[0] in ("steps", "identities", "tokens") else 1]
    current: Any = profile
    for part in table:
        current = dict(current or {}).get(part)
    return key if getattr(current, "model_fields_set", current) else f"[{'.'.join(table)}]"
