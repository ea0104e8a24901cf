"""The defects and variants of the reference server. Importing this does not import the `mcp` SDK."""

from mcp_reference_server.builds import defects as _defects  # noqa: F401 - importing registers them
from mcp_reference_server.builds import variants as _variants  # noqa: F401
from mcp_reference_server.builds.registry import DEFECTS, VARIANTS, Defect, Variant, select_builds

__all__ = ["DEFECTS", "VARIANTS", "Defect", "Variant", "select_builds"]
