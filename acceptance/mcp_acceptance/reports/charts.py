"""Chart coordinates, as percentages of the width, so that the text keeps its size on any screen."""

from dataclasses import dataclass
from typing import NamedTuple

from mcp_acceptance.model.results import Latency, Measurements, SizingMetrics, Timeline
from mcp_acceptance.reports.text import format_count, format_seconds

_MARGIN = 4
_TICK_GAP = 22
_BASELINE = 84


class Mark(NamedTuple):
    x: float
    is_served: bool
    title: str


class Tick(NamedTuple):
    x: float
    label: str
    anchor: str


@dataclass
class TimelineChart:
    title: str
    summary: str
    event: str
    event_x: float
    limit_x: float | None
    """None if drawing the limit would compress the marks too much."""
    hint_x: float | None
    ticks: list[Tick]
    marks: list[Mark]


class LatencyBar(NamedTuple):
    step: str
    latency: Latency
    p50_x: float
    p95_x: float


class Point(NamedTuple):
    x: float
    y: float


@dataclass
class CrossoverChart:
    """Both counts are straight lines, so their ends draw them."""

    point_to_point: tuple[Point, Point]
    mcp: tuple[Point, Point]
    today: tuple[Point, Point]
    crossover_x: float | None
    ticks: list[Tick]


def build_crossover_chart(sizing: SizingMetrics) -> CrossoverChart:
    systems, max_consumers = sizing.systems, max(round(1.3 * sizing.consumers), 5)
    max_integrations = max(systems * max_consumers, systems + max_consumers)

    def get_point(consumers: int, integrations: int) -> Point:
        x = _MARGIN + (100 - 2 * _MARGIN) * (consumers - 1) / (max_consumers - 1)
        return Point(round(x, 2), round(_BASELINE - (_BASELINE - _MARGIN) * integrations / max_integrations, 2))

    marked = filter(None, (sizing.consumers, sizing.crossover, 1, max_consumers))
    return CrossoverChart(
        point_to_point=(get_point(1, systems), get_point(max_consumers, systems * max_consumers)),
        mcp=(get_point(1, systems + 1), get_point(max_consumers, systems + max_consumers)),
        today=(get_point(sizing.consumers, sizing.point_to_point), get_point(sizing.consumers, sizing.mcp_endpoints)),
        crossover_x=get_point(sizing.crossover, 0).x if sizing.crossover else None,
        ticks=_select_ticks([(get_point(consumers, 0).x, f"{consumers:,}") for consumers in marked], _TICK_GAP // 2),
    )


def build_timeline_charts(measurements: Measurements) -> list[TimelineChart]:
    sources = (
        ("Revocation", "revoked", measurements.revocation),
        ("Expiry", "expired", measurements.expiry),
        ("Backoff", "throttled", measurements.backoff),
    )
    return [_build_timeline_chart(title, event, timeline) for title, event, timeline in sources if timeline]


def build_latency_bars(measurements: Measurements) -> list[LatencyBar]:
    """The steps that were called most come first."""
    max_seconds = max((latency.p95 for latency in measurements.latency.values()), default=0) or 1
    return [
        LatencyBar(step, latency, round(100 * latency.p50 / max_seconds, 1), round(100 * latency.p95 / max_seconds, 1))
        for step, latency in sorted(measurements.latency.items(), key=lambda item: -item[1].calls)
    ]


def _summarize_token_timeline(event: str, timeline: Timeline) -> str:
    allowed = f"The policy allows {format_seconds(timeline.limit)}."
    if timeline.seconds is None:
        return f"No time was established. {allowed}"
    if timeline.seconds <= 0:
        first = min((probe.at for probe in timeline.probes if probe.at > 0), default=0)
        return f"The {event} token was not served from the first call, after {format_seconds(first)}. {allowed}"
    is_still_served = timeline.probes and timeline.probes[-1].served
    outcome = "still being served when probing ended," if is_still_served else "last served"
    return f"The {event} token was {outcome} after {format_seconds(timeline.seconds)}. {allowed}"


def _summarize_backoff(timeline: Timeline) -> str:
    outcome = "did not succeed" if timeline.seconds is None else f"succeeded after {format_seconds(timeline.seconds)}"
    hint = "gave no retry delay" if timeline.hint is None else f"requested a delay of {format_seconds(timeline.hint)}"
    calls = format_count(len(timeline.probes), "call")
    return f"The client {outcome} ({calls}). The target {hint}; the policy allows {format_seconds(timeline.limit)}."


def _build_timeline_chart(title: str, event: str, timeline: Timeline) -> TimelineChart:
    probes = timeline.probes
    times = [0, timeline.hint or 0, *(probe.at for probe in probes)]
    start, last = min(times), max(times)
    has_limit = timeline.limit <= 5 * (last - start)
    end = max(last, timeline.limit) if has_limit else last

    def get_x(seconds: float) -> float:
        return round(_MARGIN + (100 - 2 * _MARGIN) * (seconds - start) / (end - start or 1), 2)

    ticks = [(get_x(timeline.limit), f"limit {format_seconds(timeline.limit)}")] if has_limit else []
    ticks += [(get_x(seconds), format_seconds(seconds)) for seconds in (0, end, start)]
    marks = [Mark(get_x(probe.at), probe.served, f"{format_seconds(probe.at)} {probe.label}") for probe in probes]
    return TimelineChart(
        title=title,
        summary=_summarize_backoff(timeline) if event == "throttled" else _summarize_token_timeline(event, timeline),
        event=event,
        event_x=get_x(0),
        limit_x=get_x(timeline.limit) if has_limit else None,
        hint_x=None if timeline.hint is None else get_x(timeline.hint),
        ticks=_select_ticks(ticks),
        marks=marks,
    )


def _select_ticks(candidates: list[tuple[float, str]], gap: int = _TICK_GAP) -> list[Tick]:
    """Drop each candidate that is within `gap` of an earlier one."""
    ticks: list[Tick] = []
    for x, label in candidates:
        if all(abs(x - tick.x) >= gap for tick in ticks):
            ticks.append(Tick(x, label, "end" if x > 90 else "middle"))
    return ticks
