"""Generated arguments depend on the seed alone."""

from mcp_acceptance.experiments.argument_mutations import Mutation, build_variant_strategy
from mcp_acceptance.experiments.generating import generate_examples


def test_examples_are_distinct_and_depend_only_on_the_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    strategy = build_variant_strategy([Mutation(("text",), "wrong type"), Mutation(("title",), "too long", 81)])

    first, repeated, other = (generate_examples(strategy, 5, seed) for seed in (1, 1, 2))

    assert first == repeated != other
    assert len(set(map(repr, first))) == 5
    assert list(tmp_path.iterdir()) == []
