"""API keys, client authentication, private authorities, client certificates and proxies, over real sockets."""

import base64
import ipaddress
import json
import select
import socket
import ssl
import sys
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from fake_issuer import serve_http, serve_issuer
from mcp_acceptance.drivers.commands import run_command
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive, Interrupted, UsageError
from mcp_acceptance.model.exchange import Outcome
from mcp_acceptance.profile.loading import load_profile
from mcp_acceptance.protocol.session import Session
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.concurrency import run_in_background
from processes import get_check_verdicts, run_acceptance

KEY = "k3y-0f-the-issuer"
BASIC = base64.b64encode(f"tester:{KEY}".encode()).decode()
CLIENT = f'identities.owner = {{ client_id = "agent", client_secret = "{KEY}" }}'
MUTUAL = 'ca = "ca.pem", certificate = "client.pem", key = "client.key"'


def list_tools(profile):
    with closing(RunContext(load_profile(profile))) as run:
        owner = run.get_token_source("owner")
        return Session(run.http_client, run.profile.endpoint, "2025-11-25", "owner", owner.get_headers).request(
            "tools/list"
        )


def save_key(key, path):
    path.write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


@pytest.fixture
def tls(tmp_path):
    """A server's context, under a new authority whose files are in `tmp_path`."""
    keys = {name: ec.generate_private_key(ec.SECP256R1()) for name in ("ca", "server", "client")}
    names = {name: x509.Name.from_rfc4514_string(f"CN={name}") for name in keys}
    now, hour = datetime.now(UTC), timedelta(hours=1)
    for serial, (name, key) in enumerate(keys.items(), 1):
        certificate = (
            x509.CertificateBuilder(names["ca"], names[name], key.public_key(), serial, now - hour, now + hour)
            .add_extension(x509.BasicConstraints(name == "ca", None), critical=True)
            .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
            .sign(keys["ca"], hashes.SHA256())
        )
        (tmp_path / f"{name}.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
        save_key(key, tmp_path / f"{name}.key")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem", tmp_path / "server.key")
    context.load_verify_locations(tmp_path / "ca.pem")
    return context


class TunnelHandler(BaseHTTPRequestHandler):
    """A proxy to path server, for path user."""

    def do_CONNECT(self):
        allowed = self.headers["Proxy-Authorization"] == f"Basic {BASIC}" and self.path == self.server.destination
        self.send_response(200 if allowed else 407)
        self.end_headers()
        if not allowed:
            return
        with socket.create_connection(self.path.split(":")) as upstream, suppress(OSError):
            self.server.tunnels.append(upstream.getsockname())
            other = {upstream: self.connection, self.connection: upstream}
            while (ready := select.select(list(other), [], [], 30)[0]) and (data := ready[0].recv(65536)):
                other[ready[0]].sendall(data)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("credential", "header"),
    [
        (f'headers = {{ X-Api-Key = "{KEY}" }}', ("X-Api-Key", KEY)),
        (f'scheme = "Basic", token = "{BASIC}"', ("Authorization", f"Basic {BASIC}")),
        (f'scheme = "", token = "{KEY}"', ("Authorization", KEY)),
    ],
)
def test_api_key_is_sent_and_redacted(tmp_path, credential, header):
    with serve_issuer(api_key=header) as issuer:
        profile = issuer.write_profile(tmp_path, f"identities.owner = {{ {credential} }}")
        process, results = run_acceptance(profile, "--scenario=1", cwd=tmp_path)
    assert (
        get_check_verdicts(results, "audience.no-token")
        == get_check_verdicts(results, "audience.forged-token")
        == {"pass"}
    )
    output_text = process.stdout + "".join(path.read_text() for path in (tmp_path / "report").iterdir())
    assert KEY not in output_text and BASIC not in output_text


@pytest.mark.parametrize("output", [KEY, f"Bearer {KEY}\r\n", json.dumps({"access_token": KEY}, indent=1)])
def test_command_prints_the_token(tmp_path, output):
    command = json.dumps([sys.executable, "-c", f"print({output!r})"])
    with serve_issuer(api_key=("Authorization", f"Bearer {KEY}")) as issuer:
        assert (
            list_tools(issuer.write_profile(tmp_path, f"identities.owner.command = {command}")).outcome
            is Outcome.SERVED
        )


def test_interrupted_command_leaves_no_child_process(tmp_path):
    clock = Clock()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        child = f"import socket; socket.create_connection({listener.getsockname()}, 120).recv(1)"
        command = ["sh", "-c", '"$0" -c "$1" & wait', sys.executable, child]
        future = run_in_background(lambda: run_command(command, "owner", tmp_path, {}, 120, clock))
        listener.settimeout(60)
        with listener.accept()[0] as child_socket:
            clock.interrupt()
            assert isinstance(future.exception(60), Interrupted)
            child_socket.settimeout(60)
            assert child_socket.recv(1) == b""


@pytest.mark.parametrize("kind", ["ec", "rsa"])
def test_private_key_jwt(tmp_path, kind):
    key = ec.generate_private_key(ec.SECP256R1()) if kind == "ec" else rsa.generate_private_key(65537, 2048)
    save_key(key, tmp_path / "agent.key")
    owner = 'identities.owner = { client_id = "agent", private_key_jwt.key = "agent.key" }'
    with serve_issuer(clients={"agent": key.public_key()}) as issuer:
        assert list_tools(issuer.write_profile(tmp_path, owner)).outcome is Outcome.SERVED
    assert issuer.forms[0]["client_assertion_type"] == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"


@pytest.mark.parametrize(
    "encode",
    [str.encode, lambda pem: f"# Équipe\n{pem}".replace("\n", "\r\n").encode("utf-8-sig"), ssl.PEM_cert_to_DER_cert],
)
def test_private_ca_is_read_in_each_encoding(tmp_path, tls, encode):
    (tmp_path / "saved.cer").write_bytes(encode((tmp_path / "ca.pem").read_text()))
    with serve_issuer(tls, clients={"agent": KEY}) as issuer:
        assert (
            list_tools(issuer.write_profile(tmp_path, f'{CLIENT}\nnetwork.ca = "saved.cer"')).outcome is Outcome.SERVED
        )


def test_untrusted_ca_gets_no_secret(tmp_path, tls):
    with (
        serve_issuer(tls, clients={"agent": KEY}) as issuer,
        pytest.raises(Inconclusive, match="certificate verify failed"),
    ):
        list_tools(issuer.write_profile(tmp_path, CLIENT))
    assert not issuer.forms


@pytest.mark.skipif(sys.platform != "linux", reason="SSL_CERT_FILE stands in for the system's store")
def test_private_ca_extends_the_system_store(tmp_path, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with serve_issuer(tls, clients={"agent": KEY}) as issuer:
        assert (
            list_tools(issuer.write_profile(tmp_path, f'{CLIENT}\nnetwork.ca = "client.pem"')).outcome is Outcome.SERVED
        )


def test_a_client_certificate_through_a_proxy(tmp_path, tls):
    tls.verify_mode = ssl.CERT_REQUIRED
    with serve_issuer(tls, clients={"agent": KEY}) as issuer, serve_http(TunnelHandler) as proxy:
        proxy.destination, proxy.tunnels = issuer.origin.removeprefix("https://"), []
        with pytest.raises(Inconclusive):
            list_tools(issuer.write_profile(tmp_path, f'{CLIENT}\nnetwork.ca = "ca.pem"'))
        proxied_profile = f'{CLIENT}\nnetwork = {{ {MUTUAL}, proxy = "tester:{KEY}@127.0.0.1:{proxy.server_port}" }}'
        with pytest.raises(Inconclusive, match="407"):
            list_tools(issuer.write_profile(tmp_path, proxied_profile.replace("tester:", "unknown:")))
        assert not issuer.forms
        process, results = run_acceptance(
            issuer.write_profile(tmp_path, proxied_profile), "-k", "official or opens", cwd=tmp_path
        )
    assert (
        get_check_verdicts(results, "contract.official-client")
        == get_check_verdicts(results, "contract.opens")
        == {"pass"}
    ), process.stdout
    assert set(issuer.peers) <= set(proxy.tunnels)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        ('ca = "client.key"', "network.ca"),
        ('certificate = "client.pem", key = "server.key"', "its own key"),
        ('proxy = "ftp://127.0.0.1:1080"', "network.proxy"),
        ('proxy = "http://127.0.0.1:port"', "network.proxy"),
    ],
)
def test_invalid_network_key_is_reported_before_any_request(tmp_path, tls, network, message):
    with serve_issuer(tls) as issuer, pytest.raises(UsageError, match=message):
        list_tools(issuer.write_profile(tmp_path, f"network = {{ {network} }}"))
    assert not issuer.peers
