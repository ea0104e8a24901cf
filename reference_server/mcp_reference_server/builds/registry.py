"""Registers builds. A build subclasses a component; the class gives its name and the docstring its summary."""

import difflib
import inspect
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mcp_reference_server.component import Component
from mcp_reference_server.errors import StartupError


@dataclass(frozen=True)
class Build:
    name: str
    summary: str
    components: tuple[type[Component], ...]
    profile: Mapping[str, Any]
    """Edits to the profile, by dotted key. None removes a key."""


@dataclass(frozen=True)
class Variant(Build):
    """Conforming behaviour, which the suite must accept."""

    concerns: tuple[int, ...]
    """The scenarios that are most likely to misjudge it."""


@dataclass(frozen=True)
class Defect(Build):
    check: str
    """The id of the check that must detect it."""
    verdict: Literal["fail", "warn", "inconclusive"]
    variants: tuple[str, ...]
    """The variants that it requires and enables."""
    also: tuple[int, ...]
    """Other scenarios that are allowed to fail too."""
    against_baseline: bool
    """Whether it is detectable only against the manifest of a build with no defect."""
    era: Literal["stateless", "handshake"] | None
    """Set if only one protocol era has the defect."""


DEFECTS: dict[str, Defect] = {}
VARIANTS: dict[str, Variant] = {}


def _describe_build(component: type[Component], name: str) -> tuple[str, str]:
    name = name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[a-z])(?=[0-9]{3})", "-", component.__name__).lower()
    if name in DEFECTS or name in VARIANTS or not component.__doc__:
        raise ValueError(f"build {name!r} must have a unique name and a docstring")
    return name, inspect.cleandoc(component.__doc__).replace("\n", " ")


def variant[C: type[Component]](
    *concerns: int, name: str = "", extra: Sequence[type[Component]] = (), profile: Mapping[str, Any] | None = None
) -> Callable[[C], C]:
    """Register a variant. `concerns` are scenario numbers, and `extra` lists other components to replace."""

    def register_build(component: C) -> C:
        build_name, summary = _describe_build(component, name)
        VARIANTS[build_name] = Variant(build_name, summary, (*extra, component), profile or {}, concerns)
        return component

    return register_build


def defect[C: type[Component]](
    check: str,
    *,
    name: str = "",
    verdict: Literal["fail", "warn", "inconclusive"] = "fail",
    variants: Sequence[str] = (),
    also: Sequence[int] = (),
    against_baseline: bool = False,
    era: Literal["stateless", "handshake"] | None = None,
    extra: Sequence[type[Component]] = (),
    profile: Mapping[str, Any] | None = None,
) -> Callable[[C], C]:
    def register_build(component: C) -> C:
        build_name, summary = _describe_build(component, name)
        DEFECTS[build_name] = Defect(
            build_name,
            summary,
            (*extra, component),
            profile or {},
            check,
            verdict,
            tuple(variants),
            tuple(also),
            against_baseline,
            era,
        )
        return component

    return register_build


def _look_up_builds[B: Build](kind: str, names: Iterable[str], known: Mapping[str, B]) -> list[B]:
    unique_names = list(dict.fromkeys(names))
    for name in unique_names:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0)
            raise StartupError(f"unknown {kind} {name!r}; the nearest is {nearest[0]!r}")
    return [known[name] for name in unique_names]


def _get_overridden_hooks(build: Build) -> set[tuple[type, str]]:
    """Return the attributes that `build` overrides on base classes shared with other builds."""
    return {
        (base, name)
        for component in build.components
        for base in component.__mro__[1:]
        if base.__module__.startswith("mcp_reference_server.builds.")
        for name in vars(component).keys() & vars(base).keys()
        if not name.startswith("_")
    }


def select_builds(defects: Sequence[str], variants: Sequence[str]) -> list[Build]:
    """Return the builds to apply, variants first, so that defects wrap them."""
    selected = _look_up_builds("defect", defects, DEFECTS)
    for first, second in itertools.combinations(selected, 2):
        if _get_overridden_hooks(first) & _get_overridden_hooks(second):
            raise StartupError(f"the defects {first.name} and {second.name} override the same hook; select only one")
    required_variants = [name for build in selected for name in build.variants]
    return [*_look_up_builds("variant", [*variants, *required_variants], VARIANTS), *selected]
