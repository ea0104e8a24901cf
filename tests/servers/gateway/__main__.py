from gateway.patches import DEFECTS, VARIANTS
from gateway.service import Gateway
from stdlib_mcp.cli import run_server

run_server(Gateway, DEFECTS, VARIANTS)
