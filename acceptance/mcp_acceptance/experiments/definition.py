"""What an experiment is: a function that sends requests and returns an immutable observation. It never asserts."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal

from mcp_acceptance.drivers.effects.delta_counter import has_shared_counter
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.profile.model import Profile


class Resource(IntEnum):
    """What an experiment can need to itself. From `TARGET` on, each excludes all others, and they run in this order."""

    ACTION_COUNTERS = 0
    """`steps.count_sent` and `steps.count_risky`. It is held only if one of them counts for all records at once."""
    TARGET = 1
    RATE_LIMIT = 2
    """The target may deny everything afterwards."""
    LOGS = 3
    """Everything that the run has caused to be logged."""


type Resources = Collection[Resource] | Callable[[Profile], Collection[Resource]]


@dataclass(frozen=True, eq=False)
class Experiment[T]:
    run: Callable[..., T]
    """Takes a `RevisionContext`, then the observation of each experiment in `after`."""
    requires: Sequence[str] = ()
    """Profile keys, or names from `profile.requirements`. Without them its checks are untested."""
    exclusive: Resources = ()
    after: Sequence[Experiment[Any]] = ()
    """If one of these ends with no observation, so does this one."""
    scope: Literal["revision", "run"] = "revision"
    """`run`: it runs once, in the newest revision, and every revision gets that observation."""
    has_long_wait: bool = False
    """It starts before the others, and its checks come after theirs."""
    is_repeatable: bool = True
    """Whether it may run again after a transient fault."""
    needs_open_target: bool = True

    @cached_property
    def all_requirements(self) -> list[str]:
        return list(dict.fromkeys([*(key for other in self.after for key in other.all_requirements), *self.requires]))

    def get_resources(self, profile: Profile) -> frozenset[Resource]:
        resources = frozenset(self.exclusive(profile) if callable(self.exclusive) else self.exclusive)
        return resources if has_shared_counter(profile) else resources - {Resource.ACTION_COUNTERS}

    def get_order(self, profile: Profile) -> tuple[int, bool]:
        """Return the last resource that it or a dependency needs, and whether any has a long wait."""
        orders = [(max(self.get_resources(profile), default=0), self.has_long_wait)]
        orders += [other.get_order(profile) for other in self.after]
        return max(stage for stage, _ in orders), any(has_long_wait for _, has_long_wait in orders)


def experiment[T](
    *,
    requires: Sequence[str] = (),
    exclusive: Resources = (),
    after: Sequence[Experiment[Any]] = (),
    scope: Literal["revision", "run"] = "revision",
    has_long_wait: bool = False,
    is_repeatable: bool = True,
    needs_open_target: bool = True,
) -> Callable[[Callable[..., T]], Experiment[T]]:
    return lambda run: Experiment(
        run, requires, exclusive, after, scope, has_long_wait, is_repeatable, needs_open_target
    )


def select_revision[T](source: Experiment[Mapping[str, T]]) -> Experiment[T]:
    """From an experiment of scope `run` that observes every revision, take the current revision's observation."""

    def get_observation(context: RevisionContext, observations: Mapping[str, T]) -> T:
        return observations[context.revision]

    return Experiment(get_observation, after=[source])
