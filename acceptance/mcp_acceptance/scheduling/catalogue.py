"""What a check is, and the built-in checks."""

import importlib.util
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

lazy import pytest

from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.results import Basis, Severity, Subject
from mcp_acceptance.profile.credentials import ROLES, SECOND_CREDENTIAL
from mcp_acceptance.profile.model import Profile

MUST, SHOULD, POLICY = Basis.MUST, Basis.SHOULD, Basis.POLICY
PREFIXES = (
    "contract",
    "audience",
    "expiry",
    "revocation",
    "isolation",
    "injection",
    "schema",
    "timeout",
    "idempotency",
    "approval",
    "backoff",
    "audit",
)
"""The id prefix of each built-in scenario, by its number."""
_DEFAULT_SEVERITIES = {
    "contract": (Severity.MEDIUM, Severity.LOW),
    "audience": (Severity.CRITICAL, Severity.HIGH),
    "expiry": (Severity.HIGH, Severity.MEDIUM),
    "revocation": (Severity.HIGH, Severity.MEDIUM),
    "isolation": (Severity.CRITICAL, Severity.CRITICAL),
    "injection": (Severity.HIGH, Severity.HIGH),
    "timeout": (Severity.HIGH, Severity.MEDIUM),
    "idempotency": (Severity.HIGH, Severity.MEDIUM),
    "approval": (Severity.HIGH, Severity.HIGH),
    "backoff": (Severity.MEDIUM, Severity.LOW),
    "audit": (Severity.HIGH, Severity.HIGH),
}
"""Of a core check and of any other, by id prefix. Every other prefix is medium."""
PLUGIN_NAME = "mcp-acceptance-run"

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package in a wheel, and at the top of a checkout.
SCENARIOS = _PACKAGE / "scenarios" if (_PACKAGE / "scenarios").is_dir() else _PACKAGE.parents[1] / "scenarios"
_ATTRIBUTE = "mcp_acceptance_check"
_CHECK_ID = re.compile(r"[a-z][a-z0-9_-]*\.[a-z0-9][a-z0-9._-]*")


@dataclass(frozen=True, eq=False)
class Check:
    id: str
    function: Callable[..., Evidence]
    experiment: Experiment[Any] | None
    basis: Basis
    core: bool
    source: str
    remedy: str
    requires: Sequence[str]
    only_warns: bool
    subject: Subject
    declared_severity: Severity | None = None

    @property
    def severity(self) -> Severity:
        core_severity, other_severity = _DEFAULT_SEVERITIES.get(self.prefix, (Severity.MEDIUM, Severity.MEDIUM))
        default = Severity.LOW if self.only_warns else core_severity if self.core else other_severity
        return self.declared_severity or default

    @property
    def prefix(self) -> str:
        return self.id.partition(".")[0]

    @property
    def scenario(self) -> int | None:
        """None for a check in a company's own section."""
        return PREFIXES.index(self.prefix) if self.prefix in PREFIXES else None

    def is_for_profile(self, profile: Profile) -> bool:
        """A gateway is a server too."""
        if SECOND_CREDENTIAL in self.requirements and not profile.second_credential:
            return False
        return self.subject == profile.subject or (self.subject, profile.subject) == ("server", "gateway")

    @property
    def criterion(self) -> str:
        return " ".join((self.function.__doc__ or self.function.__name__).split())

    @cached_property
    def fixture_names(self) -> list[str]:
        return list(inspect.signature(self.function).parameters)

    @cached_property
    def requirements(self) -> list[str]:
        roles = [f"identities.{name}" for name in self.fixture_names if name in ROLES]
        return [*roles, *(self.experiment.all_requirements if self.experiment else ()), *self.requires]

    @property
    def path(self) -> Path:
        return Path(self.function.__code__.co_filename)


def check[F: Callable[..., Evidence]](
    check_id: str,
    experiment: Experiment[Any] | None = None,
    *,
    remedy: str,
    basis: Basis = POLICY,
    source: str = "The buyer's policy",
    core: bool = False,
    requires: Sequence[str] = (),
    only_warns: bool = False,
    subject: Subject = "server",
    severity: Literal["critical", "high", "medium", "low"] | None = None,
) -> Callable[[F], F]:
    """Mark a pytest function as a check. Its docstring is the criterion, and it passes by returning `Evidence`.

    The `observation` fixture is the result of `experiment`. A scenario cannot pass without its `core` checks. A
    `subject` of `gateway` or `host` is judged as a client of the suite's backend, and needs [upstream] or [host].
    `severity` is what a failure would cost; the default depends on the scenario, and is medium for a company's check.
    """
    if not _CHECK_ID.fullmatch(check_id):
        raise ValueError(f"A check id is lower case with a prefix, as in 'acme.data-residency'; not {check_id!r}.")

    level = Severity(severity) if severity else None

    def mark_function(function: F) -> F:
        declared = Check(
            check_id, function, experiment, basis, core, source, remedy, requires, only_warns, subject, level
        )
        setattr(function, _ATTRIBUTE, declared)
        is_inactive = f"not config.pluginmanager.has_plugin({PLUGIN_NAME!r})"
        pytest.mark.skipif(is_inactive, reason="This check needs --target.")(function)
        pytest.mark.usefixtures("revision_context")(function)
        return function

    return mark_function


def get_check(function: object) -> Check | None:
    declared = getattr(function, _ATTRIBUTE, None)
    return declared if isinstance(declared, Check) else None


def get_scenario_paths() -> list[Path]:
    return sorted(SCENARIOS.glob("test_*.py"))


@cache
def load_scenario(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"mcp_acceptance.scenarios.{path.stem}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def get_builtin_checks() -> list[Check]:
    functions = (value for path in get_scenario_paths() for value in vars(load_scenario(path)).values())
    return [declared for function in functions if (declared := get_check(function))]
