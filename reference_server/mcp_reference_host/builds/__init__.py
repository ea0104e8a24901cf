"""The defects and variants of the reference host."""

from mcp_reference_host.builds import defects, variants  # noqa: F401 - importing registers them
from mcp_reference_host.builds.registry import BUILDS, select_builds

__all__ = ["BUILDS", "select_builds"]
