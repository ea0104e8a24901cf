"""The builds that the suite is measured on."""

import random
import sys
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.scheduling.catalogue import PREFIXES, SCENARIOS
from mcp_acceptance.subjects.reference import build_options
from mcp_reference_host.builds import BUILDS as HOST_BUILDS
from mcp_reference_server.builds import DEFECTS, VARIANTS

ALL_SCENARIOS = tuple(range(len(PREFIXES)))


@dataclass(frozen=True, kw_only=True)
class Build:
    name: str
    summary: str = ""
    command: Sequence[str]
    """For the reference server or host, only its options."""
    directory: Path | None = None
    """Where the command runs. None for the reference server."""
    passes: Sequence[int] = ()
    """For a correct build: the scenarios that must pass."""
    concerns: Sequence[int] = ALL_SCENARIOS
    """For a correct build: the scenarios that a quick calibration runs."""
    check: str | None = None
    """For a defective build: the check that must give `verdict`, in every revision to which it applies."""
    verdict: str = "fail"
    era: str | None = None
    """`stateless` or `handshake`, for a defect that only one era has."""
    also: Sequence[int] = ()
    """Other scenarios that the defect may fail."""
    baseline: Sequence[str] | None = None
    """The command of the build whose manifest is the baseline."""
    is_reference_host: bool = False

    @property
    def scenario(self) -> int | None:
        return PREFIXES.index(self.check.partition(".")[0]) if self.check else None

    @property
    def own_scenarios(self) -> Sequence[int]:
        return self.concerns if self.scenario is None else [self.scenario]

    def is_named(self, pattern: str) -> bool:
        """Whether the glob `pattern` matches its name or its check."""
        return fnmatchcase(self.name, pattern) or fnmatchcase(self.check or "", pattern)


def find_corpus_files() -> list[Path]:
    """Return those of the checkout. An installed package has only the reference server's builds."""
    return sorted((SCENARIOS.parent / "tests" / "servers").glob("*corpus.toml"))


def load_builds(paths: Sequence[Path]) -> list[Build]:
    return [*_iter_reference_builds(), *_iter_host_builds(), *(build for path in paths for build in _read_builds(path))]


def sample_builds(builds: Sequence[Build], count: int, seed: int) -> list[Build]:
    """Choose at random, but a second defect of any check only after the first of every check."""
    shuffled = random.Random(seed).sample(builds, len(builds))
    first_of_each = {(build.check, build.verdict): build for build in shuffled}.values()
    return [*first_of_each, *(build for build in shuffled if build not in first_of_each)][:count]


def _iter_reference_builds() -> Iterator[Build]:
    yield Build(name="reference", command=[], passes=ALL_SCENARIOS)
    for name, variant in VARIANTS.items():
        options = build_options([], [name])
        yield Build(
            name=name, summary=variant.summary, command=options, passes=ALL_SCENARIOS, concerns=variant.concerns
        )
    for name, defect in DEFECTS.items():
        yield Build(
            name=name,
            summary=defect.summary,
            command=build_options([name], []),
            check=defect.check,
            verdict=defect.verdict,
            era=defect.era,
            also=defect.also,
            baseline=build_options([], defect.variants) if defect.against_baseline else None,
        )


def _iter_host_builds() -> Iterator[Build]:
    yield Build(name="reference-host", command=[], passes=ALL_SCENARIOS, is_reference_host=True)
    for name, build in HOST_BUILDS.items():
        yield Build(
            name=name,
            summary=build.summary,
            command=build_options([name], []) if build.check else build_options([], [name]),
            passes=[scenario for scenario in ALL_SCENARIOS if scenario not in build.untested],
            concerns=build.concerns,
            check=build.check,
            verdict=build.verdict,
            era=build.era,
            also=build.also,
            is_reference_host=True,
        )


def _read_builds(path: Path) -> list[Build]:
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))["builds"]
        for entry in entries:
            entry["command"] = [part.replace("{python}", sys.executable) for part in entry["command"]]
        return [Build(directory=path.resolve().parent, **entry) for entry in entries]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is not a list of [[builds]]: {type(error).__name__}: {error}") from None
