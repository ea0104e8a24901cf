"""The base class of the vendor servers: static API keys, and a profile template next to the module."""

import secrets
from pathlib import Path

from stdlib_mcp.calls import ToolError
from stdlib_mcp.http_server import HttpError
from stdlib_mcp.service import Service, render_template


class ApiKeyService(Service):
    scheme = "Bearer"

    def __init__(self, origin, data_directory, **callers):
        super().__init__(origin, data_directory)
        # The `foreign` key is well formed, and belongs to another deployment.
        self.keys = {role: self.generate_key(role) for role in (*callers, "foreign")}
        self.callers = {self.keys[role]: caller for role, caller in callers.items()}
        self.routes["GET", "/staging/account"] = self.get_staging_account

    def get_staging_account(self, exchange):
        """The other deployment, which accepts only the `foreign` key."""
        if exchange.headers.get("Authorization") != f"Bearer {self.keys['foreign']}":
            raise HttpError(401, {"message": "Bad credentials"})
        return {"deployment": "staging"}

    def generate_key(self, role):
        return f"key_{secrets.token_hex(16)}"

    def authenticate(self, call):
        if caller := self.callers.get(call.get_credential(self.scheme)):
            return caller
        raise HttpError(401, {"message": "Bad credentials"}, {"WWW-Authenticate": f'{self.scheme} realm="{self.name}"'})

    def authorize(self, call, tool):
        if tool.writes and not call.caller.can_write:
            raise ToolError("This key is read-only.")

    def render_profile(self):
        return render_template(Path(__file__).with_name(f"{self.name}.template.toml"), origin=self.origin, **self.keys)
