"""Adds the options to pytest, and activates the rest of the plugin when they name a target."""

from typing import Any

import pytest

from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.plugin.loader import is_option_defined
from mcp_acceptance.plugin.options import OPTIONS, RunOptions, parse_path, reject_separate_scenarios, validate_target
lazy from mcp_acceptance.plugin.session import register_plugins

_PREFIX = "mcp_acceptance_"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("mcp-acceptance", "judging an MCP server")
    group.addoption(
        "--target",
        dest=f"{_PREFIX}target",
        type=_parse_target,
        metavar="URL",
        help="The server to judge, or `reference`; `host` for the profile's agent host, or `reference-host`.",
    )
    for option in OPTIONS:
        if is_option_defined(parser, option.flag):
            raise pytest.UsageError(f"Another plugin defines {option.flag}. Use `mcp-acceptance run` instead.")
        settings: dict[str, Any] = {"action": "append", "default": []} if option.repeats else {"type": parse_path}
        group.addoption(option.flag, dest=_PREFIX + option.name, metavar=option.metavar, help=option.help, **settings)


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config: pytest.Config) -> None:
    values = {name: config.getoption(_PREFIX + name) for name in ("target", *(option.name for option in OPTIONS))}
    if not any(values.values()) and values["target"] is None:
        return
    if not values["target"] and not values["profile"]:
        raise pytest.UsageError("Give the server to judge: --target URL, or --target reference.")
    if config.getoption("numprocesses", None):
        raise pytest.UsageError("-n cannot be used with --target: each worker would repeat the writes.")
    try:
        reject_separate_scenarios(values["scenarios"], config.option.file_or_dir)
        register_plugins(config, RunOptions(**values))
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None


def _parse_target(value: str) -> str:
    """While parsing, since pytest would otherwise first reject the options of a stdio command."""
    try:
        return validate_target(value)
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
