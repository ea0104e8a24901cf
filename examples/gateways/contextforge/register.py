"""Registers the backend with a new ContextForge, and gives each of two teams a virtual server in front of it.

It prints the ids that ContextForge assigned, as the variables that profile.toml reads.
"""

import os
import secrets
import time
import uuid
from typing import Any

import httpx
import jwt

ORIGIN = f"http://127.0.0.1:{os.environ.get('PORT', 4444)}"
BACKEND = f"http://127.0.0.1:{os.environ.get('BACKEND_PORT', 9400)}/mcp"


def sign_admin_token() -> str:
    claims = {"sub": "admin@example.com", "is_admin": True, "teams": None, "iss": "mcpgateway", "aud": "mcpgateway-api"}
    key = jwt.Key.load(os.environ["EXAMPLE_SECRET"], "HS256")
    return jwt.encode(claims | {"jti": str(uuid.uuid4()), "exp": int(time.time()) + 300}, key)


api = httpx.Client(
    base_url=ORIGIN, headers={"Authorization": f"Bearer {sign_admin_token()}"}, timeout=60, trust_env=False
)


def send_request(method: str, path: str, body: Any = None) -> Any:
    response = api.request(method, path, json=body)
    if response.is_error:
        raise SystemExit(f"{method} {path}: HTTP {response.status_code}: {response.text}")
    return response.json()


def add_tenant(name: str, tools: list[Any], resources: list[Any]) -> None:
    email = f"agent@{name}.example.com"
    # The password is never used. The dashes prevent sequences such as "abc", which ContextForge rejects.
    password = "-".join(f"aZ9{secrets.token_urlsafe(16)}")
    send_request("POST", "/auth/email/admin/users", {"email": email, "password": password})
    team = send_request("POST", "/teams/", {"name": name})["id"]
    send_request("POST", f"/teams/{team}/members", {"email": email, "role": "member"})
    associations = {
        "associated_tools": [tool["id"] for tool in tools],
        "associated_resources": [resource["id"] for resource in resources],
    }
    server = send_request(
        "POST", "/servers", {"server": {"name": name, **associations}, "team_id": team, "visibility": "team"}
    )
    print(f"export {name.upper()}_TEAM={team} {name.upper()}_SERVER={server['id']}")


backend = {"name": "eval", "url": BACKEND, "transport": "STREAMABLEHTTP", "visibility": "public"}
gateway = send_request(
    "POST", "/gateways", backend | {"auth_type": "bearer", "auth_token": os.environ["BACKEND_SECRET"]}
)
print(f"export GATEWAY={gateway['id']}")
tools, resources = send_request("GET", "/tools"), send_request("GET", "/resources/templates/list")["resource_templates"]
add_tenant("acme", tools, resources)
add_tenant("globex", [tool for tool in tools if not tool["name"].endswith("mcpaprivate")], resources)
