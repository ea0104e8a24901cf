"""FastMCP's proxy in front of the backend, with a token verifier and a grant.

With `--bare` it is the one line of FastMCP's own documentation, and leaves authentication to the backend.
"""

import os
import sys

from fastmcp.client.transports import StreamableHttpTransport
from fastmcp.server import create_proxy
from fastmcp.server.auth import AuthContext
from fastmcp.server.auth.providers.jwt import JWTVerifier
from fastmcp.server.middleware import AuthMiddleware
from fastmcp.server.providers.proxy import ProxyClient

PORT = int(os.environ.get("PORT", 9500))
BACKEND = f"http://127.0.0.1:{os.environ.get('BACKEND_PORT', 9400)}/mcp"


def is_granted(context: AuthContext) -> bool:
    return context.component.name != "mcpaprivate" or context.token.claims["tenant"] == "acme"


if "--bare" in sys.argv:
    proxy = create_proxy(BACKEND)
else:
    transport = StreamableHttpTransport(BACKEND, headers={"X-API-Key": os.environ["BACKEND_SECRET"]})
    verifier = JWTVerifier(
        public_key=os.environ["EXAMPLE_SECRET"],
        algorithm="HS256",
        issuer="https://id.example",
        audience=f"http://127.0.0.1:{PORT}/mcp",
    )
    proxy = create_proxy(ProxyClient(transport, timeout=5), auth=verifier, middleware=[AuthMiddleware(is_granted)])
proxy.run(transport="http", host="127.0.0.1", port=PORT, show_banner=False)
