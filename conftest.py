"""Gives pytest the `--target` option in a checkout, and shows it in `--help`."""

import pytest


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.import_plugin("mcp_acceptance.plugin.hooks")
