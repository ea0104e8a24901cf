"""An issuer and a one-tool MCP server on one loopback port, which record the requests they receive."""

import base64
import hashlib
import json
import secrets
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import jwt

BILLING_TOKEN = "billing-0123456789abcdef"
RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "fake", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "get_status", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "Operational."}]},
}


@dataclass
class Grant:
    request: dict
    account: str
    refresh_tokens: list = field(default_factory=list)
    is_revoked: bool = False


@dataclass
class FakeIssuer:
    origin: str = ""
    account: str = "tester"
    rotates_refresh_tokens: bool = True
    issues_refresh_tokens: bool = True
    lifetime: float = 3600
    metadata: dict = field(default_factory=dict)
    callback_overrides: dict = field(default_factory=dict)
    resource_path: str = "/mcp"
    has_one_token_per_client: bool = False
    checks_audience: bool = True
    accepts_query_token: bool = False
    encode_token: object = None
    """Maps the grant to the access token. By default tokens are opaque."""
    failures: list = field(default_factory=list)
    """The statuses of the next token responses."""
    clock_offset: float | None = 0
    """Added to the `Date` header. None omits the header."""
    clients: dict = field(default_factory=dict)
    """Each confidential client's secret, or its public key."""
    public_keys: list = field(default_factory=list)
    api_key: tuple | None = None
    before_response: object = None
    grants: dict = field(default_factory=dict)
    access_tokens: dict = field(default_factory=dict)
    forms: list = field(default_factory=list)
    registrations: list = field(default_factory=list)
    peers: list = field(default_factory=list)

    def route_request(self, path, fields, headers):
        if path == "/.well-known/oauth-authorization-server":
            names = ("authorization", "token", "registration", "revocation", "introspection")
            defaults = {f"{name}_endpoint": f"{self.origin}/{name}" for name in names}
            defaults |= {
                "issuer": self.origin,
                "jwks_uri": f"{self.origin}/keys",
                "code_challenge_methods_supported": ["S256"],
            }
            return 200, defaults | self.metadata
        if path == "/.well-known/oauth-protected-resource/mcp":
            return 200, {"resource": self.origin + self.resource_path, "scopes_supported": ["mcp"]}
        if path == "/keys":
            return 200, {"keys": self.public_keys}
        if path == "/billing":
            return 200 if headers["Authorization"] == f"Bearer {BILLING_TOKEN}" else 401, {}
        if path in ("/authorization", "/token", "/registration", "/revocation", "/introspection", "/mcp"):
            return getattr(self, f"handle_{path[1:]}")(fields, headers)
        return 404, {}

    def handle_registration(self, client, _):
        self.registrations.append(client)
        registered = client | {"client_id": secrets.token_hex(4)}
        if client["token_endpoint_auth_method"] != "none":
            registered["client_secret"] = self.clients[registered["client_id"]] = secrets.token_hex(16)
        return 201, registered

    def handle_authorization(self, request, _):
        self.grants[code := secrets.token_hex(16)] = Grant(request, self.account)
        response = {"code": code, "state": request["state"], "iss": self.origin} | self.callback_overrides
        return 302, {}, {"Location": f"{request['redirect_uri']}?{urlencode({k: v for k, v in response.items() if v})}"}

    def handle_token(self, form, headers):
        self.forms.append(form)
        if self.failures:
            return self.failures.pop(), {}
        if not (client := self.authenticate_client(form, headers)):
            return 401, {"error": "invalid_client"}
        grant = self.resolve_grant(form, client)
        if not grant or grant.is_revoked or grant.request["client_id"] != client:
            return 400, {"error": "invalid_grant"}
        for older in self.access_tokens.values() if self.has_one_token_per_client else ():
            older.is_revoked |= older.request["client_id"] == client
        token = self.encode_token(grant) if self.encode_token else secrets.token_hex(16)
        self.access_tokens[token] = grant
        document = {"access_token": token, "expires_in": self.lifetime}
        if (
            self.issues_refresh_tokens
            and "state" in grant.request
            and (self.rotates_refresh_tokens or not grant.refresh_tokens)
        ):
            grant.refresh_tokens.append(secrets.token_hex(16))
            document["refresh_token"] = grant.refresh_tokens[-1]
        if self.before_response:
            self.before_response()
        return 200, document

    def authenticate_client(self, form, headers):
        client, secret = form.get("client_id"), form.get("client_secret")
        if basic := headers.get("Authorization"):
            client, secret = map(unquote, base64.b64decode(basic.split()[1]).decode().split(":"))
        if assertion := form.get("client_assertion"):
            expected = {"audience": self.origin, "issuer": client, "subject": client}
            algorithm = jwt.get_unverified_header(assertion)["alg"]
            return jwt.decode(assertion, jwt.Key.load(self.clients[client], algorithm), [algorithm], **expected)["sub"]
        return client if self.clients.get(client) == secret else None

    def resolve_grant(self, form, client):
        if form["grant_type"] == "client_credentials":
            return Grant(form | {"client_id": client}, client) if client in self.clients else None
        if form["grant_type"] == "refresh_token":
            if grant := self.find_grant(form["refresh_token"]):
                grant.is_revoked |= form["refresh_token"] != grant.refresh_tokens[-1]
            return grant
        grant = self.grants[form["code"]]
        challenge = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode()
        proof = {"code_challenge": challenge.rstrip("="), "redirect_uri": form["redirect_uri"]}
        return grant if proof.items() <= grant.request.items() else None

    def find_grant(self, token):
        return next(
            (grant for grant in self.grants.values() if token in grant.refresh_tokens), self.access_tokens.get(token)
        )

    def handle_revocation(self, form, _):
        self.find_grant(form["token"]).is_revoked = True
        return 200, {}

    def handle_introspection(self, form, _):
        if not (grant := self.find_grant(form["token"])):
            return 200, {"active": False}
        return 200, {"active": not grant.is_revoked, "sub": grant.account, "aud": grant.request.get("resource")}

    def is_authorized(self, headers):
        if self.api_key:
            return headers.get(self.api_key[0]) == self.api_key[1]
        grant = self.access_tokens.get(headers.get("Authorization", "").removeprefix("Bearer "))
        if not grant or grant.is_revoked:
            return False
        return not self.checks_audience or grant.request.get("resource") == self.origin + self.resource_path

    def handle_mcp(self, message, headers):
        if not self.is_authorized(headers):
            return 401, {}, {"WWW-Authenticate": "Bearer"}
        if "id" not in message:
            return 202 if message else 405, {}
        result = RESULTS.get(message.get("method"))
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "No such method."}}
        return 200, {"jsonrpc": "2.0", "id": message["id"], **outcome}

    @property
    def secrets(self):
        refresh_tokens = [token for grant in self.grants.values() for token in grant.refresh_tokens]
        return [*self.grants, *self.access_tokens, *refresh_tokens, *self.clients.values()]

    def write_profile(self, directory, text):
        head = f'url = "{self.origin}/mcp"\nrevisions = "2025-11-25"\noauth.issuer = "{self.origin}"\n'
        (path := directory / "profile.toml").write_text(f'{head}steps.read.tool = "get_status"\n{text}\n')
        return path


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, url = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(), urlsplit(self.path)
        fields = json.loads(body) if body.startswith("{") else dict(parse_qsl(body or url.query))
        issuer, token = self.server.issuer, dict(parse_qsl(url.query)).get("access_token")
        issuer.peers.append(self.client_address)
        if token and issuer.accepts_query_token:
            self.headers["Authorization"] = f"Bearer {token}"
        status, document, *headers = issuer.route_request(url.path, fields, self.headers)
        self.send_response_only(status)
        if issuer.clock_offset is not None:
            self.send_header("Date", self.date_time_string(time.time() + issuer.clock_offset))
        for name, value in {"Content-Type": "application/json", **(headers[0] if headers else {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serve_http(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(128)
        server.origin = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def serve_issuer(tls=None, **settings):
    with serve_http(Handler, tls) as server:
        server.issuer = FakeIssuer(server.origin, **settings)
        yield server.issuer
