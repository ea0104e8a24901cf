"""The options of a run, which pytest and `mcp-acceptance run` share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcp_acceptance.model.errors import UsageError

REFERENCE_TARGETS = ("reference", "reference-host")
_LAUNCHERS = ("npx", "node", "uvx", "uv", "pipx", "python", "python3", "docker", "deno", "bunx", "java", "dotnet")


class Option(NamedTuple):
    flag: str
    name: str
    metavar: str
    help: str
    repeats: bool = False
    """An option that does not repeat is a path."""


OPTIONS = (
    Option("--profile", "profile", "FILE", "The target's identities and steps. Write it as --profile=FILE."),
    Option("--scenario", "scenarios", "N[,N]", "Run only these scenarios; 0 is the contract.", repeats=True),
    Option("--revision", "revisions", "DATE", "Default: the newest of each era that is served.", repeats=True),
    Option("--baseline", "baseline", "PATH", "An earlier run's directory or manifest.json, to find schema drift."),
    Option("--report-dir", "report_dir", "DIR", "Default: reports/NAME/TIME."),
    Option("--defect", "defects", "NAME", "Break one safeguard of the reference server or host.", repeats=True),
    Option("--variant", "variants", "NAME", "Select another legal behaviour of either.", repeats=True),
)


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    target: str | None = None
    """A URL, `host`, or one of `REFERENCE_TARGETS`. None for the profile's own URL."""
    profile: Path | None = None
    scenarios: Sequence[str] = ()
    revisions: Sequence[str] = ()
    baseline: Path | None = None
    report_dir: Path | None = None
    defects: Sequence[str] = ()
    variants: Sequence[str] = ()
    check_paths: list[str] = field(default_factory=list)
    """The paths of company checks. Collection fills it."""


def parse_path(value: str) -> Path:
    """A shell does not expand the `~` in `--option=~/path`."""
    return Path(os.path.expanduser(value))  # noqa: PTH111 - unlike `Path.expanduser`, it never raises


def validate_target(target: str) -> str:
    """Explain the common ways of giving something other than a URL."""
    words = target.split()
    if target in (*REFERENCE_TARGETS, "host") or not words or ("://" in target and len(words) == 1):
        return target
    if target.endswith(".toml"):
        raise UsageError(f"--target takes a URL or `reference`. For a profile, write --profile={target}")
    if len(words) > 1 or Path(target).name in _LAUNCHERS or target.endswith((".js", ".mjs", ".py")):
        raise UsageError(
            f"`{words[0]}` looks like the command of a stdio server, and only Streamable HTTP can be judged. Put a"
            " bridge in front of it, and give the bridge's URL:\n"
            "  mcp-proxy --port 8000 -- COMMAND ARGUMENTS &\n"
            "  pytest --target http://127.0.0.1:8000/mcp\n"
            "Findings on the transport, tokens, sessions and rate limits (scenarios 0 to 3 and 10, and"
            " isolation.session) would then be the bridge's, not the server's."
        )
    scheme = "http" if target.startswith(("localhost", "127.", "[::1]")) else "https"
    raise UsageError(f"The target is neither a file nor a URL. For a URL, add its scheme: {scheme}://{target}")


def reject_separate_scenarios(scenarios: Sequence[str], positional_arguments: Sequence[str]) -> None:
    if scenarios and (numbers := [argument for argument in positional_arguments if argument.strip(",").isdecimal()]):
        joined = ",".join(number.strip(",") for number in (*scenarios, *numbers))
        raise UsageError(f"Separate scenario numbers with commas and no spaces: --scenario={joined}")
