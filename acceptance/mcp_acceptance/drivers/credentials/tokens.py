"""Turns a credential in the profile into tokens, and tokens into headers."""

import re
import shlex
import threading
import time
import uuid
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from mcp_acceptance.drivers.commands import run_command
from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.clock_offset import estimate_clock_offset
from mcp_acceptance.drivers.credentials.discovery import parse_json_object
from mcp_acceptance.drivers.credentials.sign_ins import SignIn, SignInFile
from mcp_acceptance.model.errors import Inconclusive, Transient, Untested
from mcp_acceptance.model.exchange import TRANSIENT, Exchange, Outcome
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.origins import get_origin
from mcp_acceptance.profile.credentials import Identity
from mcp_acceptance.transport.redaction import SENSITIVE_NAME

if TYPE_CHECKING:
    from mcp_acceptance.drivers.run_context import RunContext

_SIGNED_LIFETIME = 3600
_COMMAND_TIMEOUT = 60
_RENEWAL_MARGIN = 60
_ROUNDING_SECONDS = 1.5
_DATE_SAMPLE_SIZE = 50
_TENANT_NAME = re.compile(r"tenant|org|workspace|account|project|team|customer", re.I)
_KEY_NAME = re.compile(rf"key|auth|{SENSITIVE_NAME.pattern}", re.I)


class CredentialRejected(Inconclusive):
    """The issuer denied the token request. It is not sent again, since that could lock the account."""


@dataclass(frozen=True, repr=False)
class Token:
    value: str | None = None
    """None if the credential is only headers, or absent."""
    issued_at: float = field(default_factory=time.monotonic)
    expires_at: float | None = None
    """On the monotonic clock, corrected for the server's clock offset."""
    refresh_token: str | None = None
    id_token: str | None = None
    vars: Mapping[str, Any] = field(default_factory=dict)

    @property
    def claims(self) -> Json | None:
        return jwts.decode_part(self.value or "", 1)

    @property
    def remaining_seconds(self) -> float | None:
        return None if self.expires_at is None else self.expires_at - time.monotonic()

    @property
    def lifetime(self) -> float | None:
        issued, expires = (parse_number((self.claims or {}).get(name)) for name in ("iat", "exp"))
        if issued and expires:
            return expires - issued
        return None if self.expires_at is None else self.expires_at - self.issued_at

    @property
    def is_near_expiry(self) -> bool:
        if self.expires_at is None:
            return False
        return time.monotonic() > self.expires_at - min((self.expires_at - self.issued_at) / 2, _RENEWAL_MARGIN)


def parse_number(value: Any) -> float | None:
    text = str(value)
    return float(text) if re.fullmatch(r"\d{1,15}(\.\d+)?", text, re.ASCII) else None


def get_tenant_headers(identity: Identity) -> dict[str, str]:
    """Return the headers that may select a tenant, as opposed to authenticating the caller."""
    keys = get_key_headers(identity)
    return {name: value for name, value in identity.headers.items() if name not in keys}


def get_tokenless_headers(identity: Identity) -> dict[str, str]:
    """Return all but the credential. A key beside a token belongs to something else, such as a proxy."""
    return dict(identity.headers) if identity.kind else get_tenant_headers(identity)


def get_key_headers(identity: Identity) -> dict[str, str]:
    """Return the headers that are credentials."""
    own_names = {identity.tenant, *map(str, identity.vars.values())}
    others = {name: value for name, value in identity.headers.items() if value not in own_names}
    keys = {name: value for name, value in others.items() if _KEY_NAME.search(name)}
    if keys or identity.kind:
        return keys
    return {name: value for name, value in others.items() if not _TENANT_NAME.search(name)}


class TokenSource:
    def __init__(self, run: RunContext, name: str, identity: Identity) -> None:
        self.name = name
        self.declared = identity
        self._run = run
        self._lock = threading.RLock()
        self._token: Token | None = None
        self._rejection: CredentialRejected | None = None

    @cached_property
    def identity(self) -> Identity:
        """As declared, with the client that `login` registered for it."""
        return self._apply_client(self._stored_sign_in.client) if self.declared.login else self.declared

    @cached_property
    def sign_in_file(self) -> SignInFile:
        """A sign-in serves only the target, the issuer and the request that it was made for."""
        profile, declared = self._run.profile, self.declared
        issuer = profile.oauth and profile.oauth.issuer
        if not declared.login:
            return SignInFile(self._run.clock, issuer, declared.refresh_token)
        request = [declared.client_id, declared.resource, declared.scope, declared.params]
        return SignInFile(self._run.clock, issuer, profile.name, declared.url or profile.endpoint, self.name, *request)

    @property
    def has_one_grant(self) -> bool:
        """Whether all its tokens descend from one sign-in, which an issuer may revoke as a whole."""
        return bool(self.declared.login or self.declared.refresh_token)

    @property
    def can_issue(self) -> bool:
        if self.declared.login:
            return not self._stored_sign_in.access_token
        return self.identity.kind not in (None, "token")

    @property
    def is_anonymous(self) -> bool:
        return not self.identity.kind and not get_key_headers(self.identity)

    @property
    def is_displacing_owner(self) -> bool:
        """Whether a new token of this source revokes the owner's."""
        run = self._run
        return run.has_one_token_per_client and self._client_key == run.get_token_source("owner")._client_key

    @property
    def resource(self) -> str | None:
        """By default the published `resource` if that is this URL or a parent of it, as in the official SDK."""
        if self.identity.resource is not None:
            return self.identity.resource or None
        url = self.identity.url or self._run.profile.endpoint
        with suppress(Inconclusive):
            published = str((self._run.get_resource_metadata().document or {}).get("resource"))
            is_parent = f"{url.partition('?')[0]}/".startswith(f"{published.rstrip('/')}/")
            return published if is_parent and "://" in published else url
        return url

    def with_client(self, client: Mapping[str, str]) -> TokenSource:
        """Return the same sign-in for a client that has just been registered."""
        source = TokenSource(self._run, self.name, self.declared)
        source.identity = self._apply_client(client)
        return source

    def get_token(self) -> Token:
        """Return the current token, renewed before it expires or once a newer one has revoked it."""
        with self._lock:
            if self._rejection:
                raise CredentialRejected(str(self._rejection))
            newest = self._run.newest_tokens.get(self._client_key)
            is_displaced = self._run.has_one_token_per_client and newest is not self._token
            if self._token is None or (self.can_issue and (self._token.is_near_expiry or is_displaced)):
                try:
                    self._token = self._obtain_token()
                except CredentialRejected as rejection:
                    self._rejection = rejection
                    raise
            return self._token

    def get_refresh_token(self) -> str | None:
        """Another source may have rotated a sign-in's, so the stored one comes first."""
        token = self.get_token()
        return (self.sign_in_file.read().refresh_token if self.has_one_grant else None) or token.refresh_token

    def get_secret(self, token: Token) -> str:
        """Return what `{token}` stands for: the token, or the API key of a credential that is only headers."""
        return token.value or next(iter(get_key_headers(self.identity).values()), "").rpartition(" ")[2]

    def get_headers(self) -> dict[str, str]:
        return self.build_headers(self.get_token().value)

    def build_headers(self, token: str | None) -> dict[str, str]:
        authorization = {"Authorization": f"{self.identity.scheme} {token}".strip()} if token else {}
        return {**self.identity.headers, **authorization}

    def issue_token(self) -> Token:
        """Return a new token, if the credential can issue one, that is valid at the same time as the owner's."""
        if self.is_displacing_owner:
            keys = [self.name] if hasattr(self._run.profile.tokens, self.name) else ["short_lived", "revocable"]
            needs = [f"tokens.{key}.client_id" for key in keys]
            reason = (
                f"The issuer allows one active token for each client. Name another client in {' and '.join(needs)}."
            )
            raise Untested(*needs, reason=reason)
        return self._obtain_token()

    def get_server_time(self) -> float:
        """Return the Unix time on the target's clock."""
        client = self._run.http_client
        recent, origins = client.history[-_DATE_SAMPLE_SIZE:], client.settings.target_origins
        exchanges = (exchange for exchange in recent if get_origin(exchange.request.url) in origins)
        return time.time() + (estimate_clock_offset(exchanges) or 0)

    def sign_token(self, changes: Json) -> Token:
        """Sign the default claims with `changes` applied. None removes a claim."""
        identity, profile, now = self.identity, self._run.profile, int(self.get_server_time())
        assert identity.sign
        claims: Json = {"iat": now, "exp": now + round(identity.lifetime or _SIGNED_LIFETIME)}
        claims |= {"aud": identity.params.get("audience") or identity.url or profile.endpoint, "jti": str(uuid.uuid4())}
        claims |= {"iss": profile.oauth.issuer} if profile.oauth else {}
        claims |= identity.sign.claims
        claims |= {"aud": identity.resource} if identity.resource else {}
        claims |= {"scope": identity.scope} if identity.scope else {}
        claims = {name: value for name, value in (claims | changes).items() if value is not None}
        return self._build_token({"token": jwts.sign_claims(identity.sign, claims, profile.directory)})

    def request_token(self, form: Mapping[str, str]) -> Exchange:
        fields = {"resource": self.resource, **form, **self.identity.params}
        non_empty = {name: value for name, value in fields.items() if value}
        return self._run.issuer.post_form("token_endpoint", self.identity, non_empty, self.name)

    def parse_token_response(self, exchange: Exchange) -> Token:
        document = parse_json_object(exchange)
        if exchange.outcome is Outcome.SERVED and isinstance(document.get("access_token"), str):
            return self._build_token(document, exchange)
        is_transient = exchange.outcome in (*TRANSIENT, Outcome.SERVER_ERROR)
        error = Transient if is_transient else CredentialRejected if _is_rejection(exchange) else Inconclusive
        reason = "a response with no access_token" if exchange.outcome is Outcome.SERVED else exchange
        raise error(f"The issuer gave no token for {self.name}: {reason}.")

    @cached_property
    def _stored_sign_in(self) -> SignIn:
        # An unreadable file is reported when a token is requested.
        with suppress(Inconclusive):
            return self.sign_in_file.read()
        return SignIn()

    @property
    def _client_key(self) -> Hashable:
        """Equal for the sources whose tokens the issuer gives to the same client and grant."""
        identity = self.identity
        if identity.sign or not self.can_issue:
            return self
        return identity.client_id, *(identity.command or ()), identity.refresh_token, identity.login and self.name

    @property
    def _remedy(self) -> str:
        if not self.declared.login:
            return "Give it a new refresh_token, or set login = true and run `mcp-acceptance login`."
        return f"Run `{shlex.join(['mcp-acceptance', 'login', str(self._run.profile.path), self.name])}`."

    def _apply_client(self, client: Mapping[str, str]) -> Identity:
        if secret := client.get("client_secret"):
            self._run.protect_credential(secret, f"the client secret of {self.name}")
        return self.declared.model_copy(update=client)

    def _obtain_token(self) -> Token:
        identity = self.identity
        if identity.command:
            token = self._run_token_command(identity.command)
        elif identity.sign:
            token = self.sign_token({})
        elif identity.kind not in ("client_id", "login"):
            token = self._build_token({"token": identity.token})
        elif self.has_one_grant:
            token = self._refresh_sign_in()
        else:
            scope = identity.scope if identity.scope is not None else self._run.get_challenge().get("scope", "")
            token = self.parse_token_response(self.request_token({"grant_type": "client_credentials", "scope": scope}))
        self._run.newest_tokens[self._client_key] = token
        return token

    def _refresh_sign_in(self) -> Token:
        if self.identity.login and not self.identity.refresh_token:
            sign_in = self.sign_in_file.read()
            if not sign_in.refresh_token:
                return self._get_stored_access_token(sign_in)
        # Locked across processes: reusing a rotated refresh token revokes its whole grant.
        with self.sign_in_file.open_transaction() as sign_in:
            self._run.clock.raise_if_halted()
            presented = sign_in.refresh_token or self.identity.refresh_token or ""
            self._run.protect_credential(presented, f"a refresh token of {self.name}")
            # Ctrl-C must not cut off a response that holds the only copy of the next refresh token.
            with self._run.clock.ignore_interrupts():
                exchange = self.request_token({"grant_type": "refresh_token", "refresh_token": presented})
            successor = parse_json_object(exchange).get("refresh_token")
            if isinstance(successor, str) and successor:
                sign_in.refresh_token = successor
        if _is_rejection(exchange):
            raise CredentialRejected(
                f"The sign-in of {self.name} has ended. {self._remedy} The refresh got {exchange}."
            )
        return replace(self.parse_token_response(exchange), refresh_token=sign_in.refresh_token or presented)

    def _get_stored_access_token(self, sign_in: SignIn) -> Token:
        if not sign_in.access_token:
            raise Inconclusive(f"Nobody is signed in as {self.name}. {self._remedy}")
        seconds = None if sign_in.expires_at is None else sign_in.expires_at - time.time()
        if seconds is not None and seconds <= 0:
            raise Inconclusive(f"The sign-in of {self.name} has expired, with no refresh token. {self._remedy}")
        return self._build_token({"token": sign_in.access_token, "expires_in": seconds and f"{seconds:f}"})

    def _run_token_command(self, command: list[str]) -> Token:
        exchange = run_command(command, self.name, self._run.profile.directory, {}, _COMMAND_TIMEOUT, self._run.clock)
        if exchange.failure:
            raise Inconclusive(f"The command of {self.name} gave no token: {exchange.failure}.")
        document = parse_json_object(exchange) or {"token": exchange.body}
        value = document.get("token") or document.get("access_token")
        if not isinstance(value, str) or not value.isprintable():
            raise Inconclusive(f"The command of {self.name} must print one line with a token, or JSON with a `token`.")
        return self._build_token(document)

    def _build_token(self, document: Json, exchange: Exchange | None = None) -> Token:
        value = document.get("token") or document.get("access_token")
        value = value and value.strip().removeprefix(f"{self.identity.scheme} ")
        refresh_token, id_token = (
            other if isinstance(other := document.get(name), str) else None for name in ("refresh_token", "id_token")
        )
        for secret, label in ((value, "a token"), (refresh_token, "a refresh token"), (id_token, "an ID token")):
            if secret:
                self._run.protect_credential(secret, f"{label} of {self.name}")
        now, seconds = time.monotonic(), self._compute_remaining_seconds(value, document, exchange)
        variables = document["vars"] if isinstance(document.get("vars"), dict) else {}
        return Token(value, now, None if seconds is None else now + seconds, refresh_token, id_token, variables)

    def _compute_remaining_seconds(self, value: str | None, document: Json, exchange: Exchange | None) -> float | None:
        """`exp` is on the issuer's clock. With no `Date` to convert it by, an `expires_in` that disagrees wins."""
        expires_in = parse_number(document.get("expires_in"))
        if not (expiry := parse_number((jwts.decode_part(value or "", 1) or {}).get("exp"))):
            return expires_in or self.identity.lifetime
        offset = estimate_clock_offset([exchange] if exchange else [])
        if offset is not None:
            return expiry - time.time() - offset
        seconds = expiry - self.get_server_time()
        return expires_in if exchange and expires_in and abs(expires_in - seconds) > _ROUNDING_SECONDS else seconds


def _is_rejection(exchange: Exchange) -> bool:
    has_error = parse_json_object(exchange).get("error") in ("invalid_grant", "invalid_client")
    return exchange.outcome is not Outcome.THROTTLED and (exchange.status in (400, 401) or has_error)
