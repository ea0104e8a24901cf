"""Each OAuth client type, tested against oidc-provider."""

import json
from contextlib import closing

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from jwt.algorithms import RSAAlgorithm

from browser_login import log_in
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.transport.concurrency import run_concurrently
from processes import run_cli
from server_examples import start_example


@pytest.fixture
def example(tmp_path, monkeypatch):
    with start_example("typescript-sdk", tmp_path) as started:
        for name, value in started.environment.items():
            monkeypatch.setenv(name, value)
        yield started


def write_owner_profile(example, keys):
    example.profile.write_text(f'url = "{example.url}"\noauth.issuer = "{example.issuer}"\n[identities.owner]\n{keys}')


def issue_and_introspect_token(example):
    """Return the issuer's introspection response for a new token of the owner."""
    with closing(RunContext(load_profile(example.profile))) as context:
        owner = context.get_token_source("owner")
        return context.issuer.introspect_token(owner.identity, owner.issue_token().value, "owner")


@pytest.mark.parametrize("client", [None, "desktop", "https://evaluator.example/client.json"])
def test_sign_in_survives_refresh_token_rotation_until_forget(example, client):
    write_owner_profile(example, "login = true\n" + (f'client_id = "{client}"' if client else ""))
    assert "Signed in owner as acme-tester." in log_in(example)
    for claims in run_concurrently([lambda: issue_and_introspect_token(example)] * 6):
        assert (claims["sub"], claims["aud"]) == ("acme-tester", example.url)
        assert client in (None, claims["client_id"])

    assert (
        run_cli("login", example.profile, "--forget", cwd=example.directory, env=example.environment).stdout
        == "Deleted the sign-in of owner.\n"
    )
    with pytest.raises(Inconclusive, match="mcp-acceptance login"):
        issue_and_introspect_token(example)


def test_private_key_jwt(example):
    key = rsa.generate_private_key(65537, 2048)
    (example.directory / "agent.pem").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    client = {
        "token_endpoint_auth_method": "private_key_jwt",
        "jwks": {"keys": [json.loads(RSAAlgorithm.to_jwk(key.public_key()))]},
        "grant_types": ["client_credentials"],
        "response_types": [],
    }
    client_id = httpx.post(f"{example.issuer}/reg", json=client, trust_env=False).json()["client_id"]
    write_owner_profile(example, f'client_id = "{client_id}"\nprivate_key_jwt.key = "agent.pem"')
    assert issue_and_introspect_token(example)["client_id"] == client_id
