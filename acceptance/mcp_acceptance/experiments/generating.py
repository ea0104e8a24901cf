"""Seeded and bounded generation with Hypothesis, for experiments in which every example costs a request."""

import random

lazy from hypothesis import HealthCheck, given, settings
lazy from hypothesis.strategies import SearchStrategy

_BYTES_PER_EXAMPLE = 1024
_DRAWS_PER_EXAMPLE = 20


def generate_examples[T](strategy: SearchStrategy[T], count: int, seed: int) -> list[T]:
    """Return up to `count` distinct values, which depend on `strategy` and `seed` alone.

    An ordinary Hypothesis run also draws constants from the imported modules, and caches them in the current
    directory. Its fuzzing entry point does neither.
    """
    examples: dict[str, T] = {}

    @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(strategy)
    def collect_example(value: T) -> None:
        examples.setdefault(repr(value), value)

    generator = random.Random(seed)
    for _ in range(count * _DRAWS_PER_EXAMPLE):
        if len(examples) < count:
            collect_example.hypothesis.fuzz_one_input(generator.randbytes(_BYTES_PER_EXAMPLE))  # type: ignore[attr-defined]
    return list(examples.values())
