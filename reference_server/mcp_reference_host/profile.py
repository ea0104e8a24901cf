"""The reference host's profile."""

import sys
from collections.abc import Sequence

import tomlkit

from mcp_reference_host.agent import MAX_TOOL_CALLS
from mcp_reference_host.builds import select_builds


def render_profile(options: Sequence[str]) -> str:
    host = {
        "command": [sys.executable, "-m", "mcp_reference_host", *options],
        "credential": "client_credentials",
        "timeout": "3s",
        "approval": True,
        "max_tool_calls": MAX_TOOL_CALLS,
    }
    for build in select_builds(options):
        host |= build.settings
    return tomlkit.dumps({"name": "Reference host", "policy": {"settle": "200ms"}, "host": host})
