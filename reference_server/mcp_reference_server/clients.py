"""The OAuth clients that are registered with the issuer."""

import hmac
from dataclasses import dataclass

from mcp_reference_server.component import Component
from mcp_reference_server.keys import KeyStore

READ, WRITE, APPROVE, OPERATE = "disputes:read", "disputes:write", "disputes:approve", "disputes:operate"
TENANT_A, TENANT_B, TRIAL_TENANT = "bank-a", "bank-b", "bank-trial"


@dataclass(frozen=True)
class Client:
    id: str
    tenant: str
    actor: str
    scopes: tuple[str, ...] = (READ, WRITE)
    short_lived: bool = False
    refreshes: bool = False


CLIENTS = {
    client.id: client
    for client in (
        Client("owner", TENANT_A, "svc-owner"),
        Client("colleague", TENANT_A, "svc-colleague"),
        Client("reader", TENANT_A, "svc-reader", (READ,)),
        Client("approver", TENANT_A, "svc-approver", (READ, APPROVE)),
        Client("outsider", TENANT_B, "svc-outsider"),
        Client("trial", TRIAL_TENANT, "svc-trial"),
        Client("operator", "platform", "svc-operator", (READ, OPERATE)),
        Client("short-lived", TENANT_A, "svc-owner", short_lived=True),
        Client("revocable", TENANT_A, "svc-owner", refreshes=True),
    )
}


class ClientRegistry(Component):
    keys: KeyStore

    def get_secret(self, client_id: str) -> str:
        return self.keys.compute_digest("client-secret", client_id)[:40]

    def authenticate_client(self, client_id: str, secret: str) -> Client | None:
        matches = hmac.compare_digest(secret.encode(), self.get_secret(client_id).encode())
        return CLIENTS.get(client_id) if matches else None
