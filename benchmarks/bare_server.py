"""An SDK server with no authentication, limits or logging: `python bare_server.py PORT`."""

import sys

from mcp.server import MCPServer

server = MCPServer("bare", log_level="ERROR")


@server.tool()
async def get_account() -> dict[str, object]:
    """The caller's account."""
    return {"tenant": "north-bank", "actor": "svc-owner", "destinations": ["statements@north-bank.example"]}


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), json_response=True)
