"""A pytest plugin that writes the secrets that a run searched for to secrets.txt, as patterns for grep."""

from pathlib import Path

import pytest

from mcp_acceptance.plugin.session import RUNNER


def pytest_sessionfinish(session: pytest.Session) -> None:
    Path("secrets.txt").write_text("\n".join(session.config.stash[RUNNER].run.secrets.watched))
