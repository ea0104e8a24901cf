"""The `pytest11` entry point. Every pytest run imports it, so it does nothing without `--target`."""

from collections.abc import Generator

import pytest

PLUGIN = "mcp_acceptance.plugin.hooks"


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    # After the conftests, which may define `--target` themselves.
    yield
    has_target = any(argument.partition("=")[0] == "--target" for argument in args)
    if has_target and not is_option_defined(parser, "--target"):
        early_config.pluginmanager.import_plugin(PLUGIN)


def is_option_defined(parser: pytest.Parser, option: str) -> bool:
    return any(option in action.option_strings for action in parser.optparser._actions)
