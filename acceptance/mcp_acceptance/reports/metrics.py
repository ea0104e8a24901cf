"""A run's measurements and policy, as labelled values."""

from typing import NamedTuple

from pydantic import JsonValue

from mcp_acceptance.model.results import Measurements, Timeline
from mcp_acceptance.reports.text import format_seconds

REVOCATION_LABEL = "Served after revocation"
_COMPARED_STEPS = ("read", "create", "get", "search")
_DURATION_KEYS = {
    "revocation_window",
    "clock_skew",
    "max_token_lifetime",
    "schema_window",
    "settle",
    "within",
    "request_timeout",
    "max_wait",
}


class Metric(NamedTuple):
    label: str
    scenario: int | None
    seconds: float
    limit: float | None = None

    @property
    def limit_note(self) -> str:
        if self.limit is None:
            return ""
        limit = format_seconds(self.limit)
        return f"over the limit of {limit}" if self.seconds > self.limit else f"limit {limit}"

    @property
    def value(self) -> str:
        return format_seconds(self.seconds) + (f" ({self.limit_note})" if self.limit_note else "")


def get_metrics(measurements: Measurements) -> list[Metric]:
    timelines: list[tuple[str, int, Timeline | None]] = [
        ("Served after expiry", 2, measurements.expiry),
        (REVOCATION_LABEL, 3, measurements.revocation),
        ("Time to recover from throttling", 10, measurements.backoff),
    ]
    metrics = [
        Metric(label, scenario, timeline.seconds, timeline.limit)
        for label, scenario, timeline in timelines
        if timeline and timeline.seconds is not None
    ]
    if measurements.token_lifetime is not None:
        metrics.append(Metric("Token lifetime", 2, measurements.token_lifetime))
    for step in _COMPARED_STEPS:
        if latency := measurements.latency.get(step):
            metrics.append(Metric(f"Latency of {step}, p50", None, latency.p50))
            metrics.append(Metric(f"Latency of {step}, p95", None, latency.p95))
    return metrics


def format_policy_value(key: str, value: JsonValue) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {format_policy_value(name, part)}" for name, part in value.items())
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if key in _DURATION_KEYS and isinstance(value, int | float):
        return format_seconds(value)
    return "default" if value is None else str(value)
