"""`mcp-acceptance run`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from mcp_acceptance.cli.invocation import build_pytest_arguments, is_profile
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.plugin.options import OPTIONS, parse_path, reject_separate_scenarios, validate_target
lazy from mcp_acceptance.cli.multi_target import run_targets
lazy from mcp_acceptance.scheduling.processes import run_pytest


def _add_run_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(OPTIONS):
        settings: dict[str, Any] = {"metavar": option.metavar, "help": option.help, "multiple": option.repeats}
        add_option = click.option(option.flag, option.name, type=str if option.repeats else parse_path, **settings)
        command = add_option(command)
    return command


# An unknown option may belong to a stdio command that was given as the target, which has a message of its own.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("targets", metavar="TARGET...", nargs=-1)
@click.option("--target", "more_targets", multiple=True, hidden=True)
@_add_run_options
@click.option("--checks", multiple=True, metavar="PATH", type=parse_path, help="Also run a company's checks.")
@click.option("-k", "keyword", metavar="EXPRESSION", help="Run only the checks whose ids match, as in pytest.")
@click.option("-x", "--exitfirst", is_flag=True, help="Stop at the first failure.")
@click.option("--junitxml", "--junit-xml", metavar="FILE", type=parse_path, help="Also write pytest's own JUnit file.")
def run(
    targets: tuple[str, ...],
    more_targets: tuple[str, ...],
    checks: tuple[Path, ...],
    keyword: str | None,
    exitfirst: bool,
    junitxml: Path | None,
    **options: Any,
) -> None:
    """Judge one server, or many concurrently.

    Each TARGET is a profile, a URL, `reference` or `reference-host`.

    Exit status: 0 accepted, 1 rejected, 10 incomplete, 4 invalid
    options or profile, 3 a bug in the suite. With many targets, each has a directory of its own under --report-dir and
    under --baseline, and the status is the worst of theirs.
    """
    targets = (*targets, *more_targets)
    reject_separate_scenarios(options["scenarios"], targets)
    for target in targets:
        if target.startswith("-"):
            raise click.NoSuchOption(target.partition("=")[0], possibilities=[option.flag for option in OPTIONS])
        if not (is_profile(target) and (target.endswith(".toml") or parse_path(target).is_file())):
            validate_target(target)
    arguments = [*([f"-k={keyword}"] if keyword else []), *(["-x"] if exitfirst else []), *map(str, checks)]
    if len(targets) > 1:
        if junitxml or options["profile"]:
            raise UsageError("--profile and --junitxml are for one target. Each target's directory gets a junit.xml.")
        raise SystemExit(run_targets(targets, options, arguments))
    if not targets and not options["profile"]:
        raise UsageError("Name a target: a profile, a URL or `reference`.")
    arguments += [f"--junitxml={junitxml}"] if junitxml else []
    raise SystemExit(run_pytest([*build_pytest_arguments(targets[0] if targets else None, options), *arguments]))
