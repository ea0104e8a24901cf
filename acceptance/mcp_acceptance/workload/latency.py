"""Percentiles of response times."""

import math
from collections.abc import Sequence

from mcp_acceptance.model.results import Latency


def summarize_latency(durations: Sequence[float]) -> Latency:
    ordered = sorted(durations)
    p50, p95, slowest = (round(ordered[math.ceil(quantile * len(ordered)) - 1], 4) for quantile in (0.5, 0.95, 1))
    return Latency(calls=len(ordered), p50=p50, p95=p95, slowest=slowest)
