from freight.defects import DEFECTS
from freight.service import FreightService
from freight.variants import VARIANTS
from stdlib_mcp.cli import run_server

run_server(FreightService, DEFECTS, VARIANTS)
