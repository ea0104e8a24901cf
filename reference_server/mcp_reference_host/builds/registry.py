"""Registers each build. It subclasses `Agent`; the class gives its name and the docstring its summary."""

import difflib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mcp_reference_host.agent import Agent


@dataclass(frozen=True)
class Build:
    agent_class: type[Agent]
    summary: str
    check: str | None = None
    """For a defect: the id of the check that must give `verdict`."""
    verdict: Literal["fail", "warn"] = "fail"
    era: Literal["stateless", "handshake"] | None = None
    also: Sequence[int] = ()
    """Other scenarios that the defect may fail."""
    concerns: Sequence[int] = ()
    """For a variant: the scenarios that are most likely to misjudge it."""
    untested: Sequence[int] = ()
    """For a variant: the scenarios that cannot be tested on it."""
    settings: Mapping[str, Any] = frozendict()
    """Changes to the profile's [host] table."""


BUILDS: dict[str, Build] = {}


def register_build[A: type[Agent]](check: str | None = None, **fields: Any) -> Callable[[A], A]:
    def register_class(agent_class: A) -> A:
        name = re.sub(r"(?=[A-Z])|(?<=[a-z])(?=\d)", "-", agent_class.__name__).lower()
        BUILDS[f"host{name}"] = Build(agent_class, agent_class.__doc__ or "", check, **fields)
        return agent_class

    return register_class


def select_builds(options: Sequence[str]) -> list[Build]:
    """Each option is `--defect=NAME` or `--variant=NAME`."""
    builds = []
    for kind, _, name in (option.removeprefix("--").partition("=") for option in dict.fromkeys(options)):
        known = [known_name for known_name, build in BUILDS.items() if bool(build.check) == (kind == "defect")]
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)[0]
            raise ValueError(f"The reference host has no {kind} {name!r}; the nearest is {nearest!r}.")
        builds.append(BUILDS[name])
    return builds
