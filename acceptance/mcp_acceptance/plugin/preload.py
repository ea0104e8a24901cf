"""Importing this module loads everything that a run with a profile uses, for the fork server to share."""

from importlib import import_module

from mcp_acceptance.model.results import Results
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.scheduling.catalogue import get_builtin_checks

_MODULES = (
    "mcp_acceptance.plugin.session",
    "mcp_acceptance.scheduling.processes",
    "mcp_acceptance.subjects.host.context",
    "filelock",
    "httpcore",
    "hypothesis.strategies",
    "jsonschema",
    "jwt",
    "mcp.client.streamable_http",
    "platformdirs",
)

for _name in _MODULES:
    import_module(_name)
get_builtin_checks()
Profile.model_rebuild()
Results.model_rebuild()
