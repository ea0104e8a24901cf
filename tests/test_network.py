"""How requests reach a target: proxies from the environment, HTTP/2, and retries after transient faults."""

import socket
import ssl
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import h2.config
import h2.connection
import h2.events
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import UsageError
from mcp_acceptance.model.exchange import Outcome, Request
from mcp_acceptance.profile.loading import parse_profile
from mcp_acceptance.transport.client import SendOptions
from stub_server import RawResponse, serve_stub


class StatusHandler(BaseHTTPRequestHandler):
    """Responds with the server's next status. None resets the connection."""

    def do_POST(self):
        self.server.paths.append(self.path)
        if status := self.server.statuses.pop(0):
            self.send_response(status)
            self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def serve_statuses(*statuses):
    with ThreadingHTTPServer(("127.0.0.1", 0), StatusHandler) as server:
        server.statuses, server.paths, server.url = list(statuses), [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            server.shutdown()


def send_request(url, profile_text="", **options):
    with closing(RunContext(parse_profile(profile_text, None, url))) as run:
        return run.http_client.send(Request("POST", url, "nobody"), SendOptions(**options))


@pytest.fixture(autouse=True)
def no_inherited_proxy(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "ALL_PROXY", "all_proxy"])
def test_proxy_variables_are_followed_except_for_loopback(monkeypatch, variable):
    with serve_statuses(204) as proxy, serve_statuses(200) as target:
        monkeypatch.setenv(variable, proxy.url)
        statuses = [send_request(url).status for url in ("http://vendor.invalid/mcp", target.url)]
    assert (statuses, proxy.paths) == ([204, 200], ["http://vendor.invalid/mcp"])


def test_cookie_is_not_sent_back():
    cookies = []

    def set_cookie(request):
        cookies.append(request.headers["cookie"])
        return RawResponse(headers={"Set-Cookie": "session=1"})

    with serve_stub(intercept=set_cookie) as server, closing(RunContext(parse_profile("", None, server.url))) as run:
        for _ in range(2):
            run.http_client.send(Request("POST", server.url, "nobody"), SendOptions())
    assert cookies == [None, None]


def test_unusable_proxy_variable_is_named(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "ftp://127.0.0.1:1")
    with pytest.raises(UsageError, match="ALL_PROXY"):
        send_request("http://vendor.invalid/mcp")


@pytest.mark.parametrize(
    ("statuses", "is_repeatable", "outcome", "failure_count"),
    [
        ([None, 502, 504, 200], True, Outcome.SERVED, 0),
        ([503] * 4, True, Outcome.UNAVAILABLE, 4),
        ([500, 500], True, Outcome.SERVER_ERROR, 2),
        ([401], True, Outcome.DENIED, 0),
        ([502], False, Outcome.UNAVAILABLE, 1),
        ([None], False, Outcome.UNAVAILABLE, 1),
    ],
)
def test_only_a_repeatable_request_is_sent_again(statuses, is_repeatable, outcome, failure_count):
    with serve_statuses(*statuses) as target:
        exchange = send_request(target.url, is_repeatable=is_repeatable)
    assert (exchange.outcome, exchange.failure_count, len(target.paths)) == (outcome, failure_count, len(statuses))


def test_server_that_offers_only_http2_is_reached(tmp_path):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=h2"), datetime.now(UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now - timedelta(hours=1), now + timedelta(hours=1)
    )
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem = serialization.Encoding.PEM
    (path := tmp_path / "server.pem").write_bytes(
        certificate.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    context.set_alpn_protocols(["h2"])

    def serve_one_connection():
        with context.wrap_socket(listener.accept()[0], server_side=True) as stream:
            connection = h2.connection.H2Connection(h2.config.H2Configuration(client_side=False))
            connection.initiate_connection()
            while data := stream.recv(2**16):
                for event in connection.receive_data(data):
                    if isinstance(event, h2.events.StreamEnded):
                        connection.send_headers(event.stream_id, [(":status", "202")], end_stream=True)
                stream.sendall(connection.data_to_send())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=serve_one_connection, daemon=True)).start()
        exchange = send_request(f"https://localhost:{listener.getsockname()[1]}/mcp", f"network.ca = '{path}'")
        server.join()
    assert exchange.status == 202, exchange.failure
