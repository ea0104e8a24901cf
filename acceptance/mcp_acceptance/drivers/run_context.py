"""What one run knows and holds of a target, across its revisions."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import httpx

from mcp_acceptance.drivers.cleanup_registry import CleanupRegistry
from mcp_acceptance.drivers.credentials import jwts
from mcp_acceptance.drivers.credentials.discovery import MetadataLookup, fetch_resource_metadata
from mcp_acceptance.drivers.credentials.issuer import Issuer
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource, get_key_headers, get_tokenless_headers
from mcp_acceptance.drivers.lockout_guard import LockoutGuard
from mcp_acceptance.drivers.logs.files import LogFiles
from mcp_acceptance.drivers.network import build_http_client
from mcp_acceptance.drivers.recent_reads import RecentReads
from mcp_acceptance.drivers.records import SECRET_PREFIX, generate_canary
from mcp_acceptance.judgment.secret_search import MIN_SECRET_LENGTH
from mcp_acceptance.model.errors import Untested
from mcp_acceptance.model.exchange import INDETERMINATE, Exchange
from mcp_acceptance.model.json_values import Json
from mcp_acceptance.model.results import Measurements
from mcp_acceptance.profile.credentials import SECOND_CREDENTIAL, Identity
from mcp_acceptance.profile.literal_secrets import find_literal_secrets
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.protocol.session import HANDSHAKE_REVISIONS, STATELESS, Session
from mcp_acceptance.transport.clock import Clock
from mcp_acceptance.transport.concurrency import cached_method
from mcp_acceptance.transport.redaction import SENSITIVE_NAME, Secrets
from mcp_acceptance.transport.url_secrets import find_url_secrets

if TYPE_CHECKING:
    from mcp_acceptance.drivers.revision_context import RevisionContext

Prompt = Callable[[str], str]
"""Shows the evaluator an instruction and returns what they type."""


class RunContext:
    def __init__(self, profile: Profile, *, seed: int = 0, prompt: Prompt | None = None) -> None:
        self.profile = profile
        self.seed = seed
        self.prompt = prompt
        self.clock = Clock()
        self.secrets = Secrets()
        self.http_client = build_http_client(profile, self.clock, self.secrets)
        self.cleanup_registry = CleanupRegistry()
        self.recent_reads = RecentReads()
        self.log_files = LogFiles(profile.audit)
        self.id_columns: dict[str, str | None] = {}
        """Where the rows of a counting step have been seen to hold a record's id, by the step's profile key."""
        self.contexts: list[RevisionContext] = []
        """The target in each revision that opened, newest first."""
        self.has_exclusive_access = False
        """Whether the running experiment has the target to itself."""
        self.measurements = Measurements()
        self.latencies: defaultdict[str, list[float]] = defaultdict(list)
        self.called_steps: set[str] = set()
        """By profile key."""
        self.baseline: Json | None = None
        self.manifest: dict[str, Json] = {}
        self.lockout_guard = LockoutGuard()
        self.has_one_token_per_client = False
        """Whether the issuer revokes a client's token when it issues a new one."""
        self.newest_tokens: dict[Hashable, Token] = {}
        self._issuer = profile.oauth and Issuer(self.http_client, profile.oauth, profile.directory)
        self._secret_family = generate_canary(SECRET_PREFIX, 4)
        self._sources: dict[Hashable, TokenSource] = {}
        self._register_secrets()
        self.secrets.hide_url_parts(find_url_secrets(profile.urls, profile.environment_variables.values()))

    @property
    def issuer(self) -> Issuer:
        if not self._issuer:
            raise Untested("oauth.issuer")
        return self._issuer

    def get_token_source(self, role: str, copy: int = 0) -> TokenSource:
        """Each further `copy` of a role holds tokens of its own, if they can be valid at the same time."""
        identity = self.profile.owner if role == "owner" else self.profile.identities.get(role)
        identity = identity or (self.profile.second_identity if role == SECOND_CREDENTIAL else None)
        if identity is None:
            raise Untested(f"identities.{role}")
        # Copies of a refresh token would be rotated against each other.
        copy = 0 if identity.refresh_token or identity.login or self.has_one_token_per_client else copy
        return self._sources.setdefault((role, copy), TokenSource(self, role, identity))

    def get_special_token_source(self, name: str) -> TokenSource:
        """`name` is a key of the profile's `[tokens]`, or the whole key of a token in `[second_credential]`."""
        if name == SECOND_CREDENTIAL:
            return self.get_token_source(name)
        key = name if "." in name else f"tokens.{name}"
        if not (identity := self.profile.special_tokens.get(key)):
            raise Untested(key)
        return self._sources.setdefault(name, TokenSource(self, name, identity))

    def get_signing_source(self) -> TokenSource:
        """Return the first of the owner's credentials that has a key, unless its tokens are short-lived."""
        tokens = self.profile.tokens
        default = self.get_special_token_source("signed") if tokens.signed else self.get_token_source("owner")
        others = (self.get_special_token_source(name) for name in ("revocable", "short_lived") if getattr(tokens, name))
        for source in (default, *others):
            if source.identity.sign and (source is default or not source.identity.lifetime):
                return source
        raise Untested("tokens.signed.sign")

    def generate_secret(self) -> str:
        return generate_canary(self._secret_family, 8)

    def get_challenge(self) -> dict[str, str]:
        """Return the parameters of the Bearer challenge to a request with no token."""
        return self.get_anonymous_response().challenge or {}

    @cached_method
    def get_anonymous_response(self) -> Exchange:
        """Call a tool if the profile names one, since the handshake and the listing may need no credential."""
        owner, steps = self.profile.owner, self.profile.steps
        step = next((step for step in (steps.read, steps.get) if step and step.tool), None)
        call = {"name": step.tool, "arguments": {} if step.placeholders else step.arguments} if step else None
        url, headers = owner.url or self.profile.endpoint, get_tokenless_headers(owner)
        for revision in (HANDSHAKE_REVISIONS[0], STATELESS):
            session = Session(self.http_client, url, revision, "nobody", lambda: headers)
            with self.http_client.rate_limiter.reserve_calls(0):
                exchange = session.request("tools/call" if call else "tools/list", call)
            if session.opening or exchange.status in (401, 403) or exchange.outcome in INDETERMINATE:
                break
        return exchange

    @cached_method
    def get_resource_metadata(self) -> MetadataLookup:
        profile = self.profile
        declared_url = profile.oauth.resource_metadata if profile.oauth else None
        metadata_url = self.get_challenge().get("resource_metadata") or declared_url
        return fetch_resource_metadata(self.http_client, profile.owner.url or profile.endpoint, metadata_url)

    def protect_credential(self, value: str, label: str) -> None:
        self.secrets.protect_value(value, label)
        if len(value) < MIN_SECRET_LENGTH:
            self.secrets.watch_value(f"Bearer {value}", label)
        if pair := jwts.decode_basic_credentials(value):
            self.secrets.protect_value(pair[1], label)

    def close(self) -> None:
        self.http_client.close()
        if self.cleanup_registry.journal:
            self.cleanup_registry.journal.close()

    def _register_secrets(self) -> None:
        profile = self.profile
        self.secrets.hide_prefix(self._secret_family)
        identities: dict[str, Identity] = dict(profile.identities)
        identities |= {key.removeprefix("tokens."): token for key, token in profile.special_tokens.items()}
        for name, identity in identities.items():
            for key in ("token", "client_secret", "refresh_token"):
                if value := getattr(identity, key):
                    self.protect_credential(value, f"the {key.replace('_', ' ')} of {name}")
            for header, value in get_key_headers(identity).items():
                self.protect_credential(value.split()[-1], f"the {header} header of {name}")
            for signing in filter(None, (identity.sign, identity.private_key_jwt)):
                if "-----BEGIN" in signing.key or (signing.algorithm or "").upper().startswith("HS"):
                    self.secrets.hide_value(signing.key)
        hidden = [value for identity in identities.values() for value in identity.headers.values()]
        hidden += [value for step in profile.all_steps.values() for value in step.headers.values()]
        urls = [httpx.URL(url) for url in (profile.url, *(identity.url for identity in identities.values())) if url]
        named = [*profile.environment_variables.items(), *(pair for url in urls for pair in url.params.multi_items())]
        named += [pair for identity in identities.values() for pair in identity.params.items()]
        hidden += [value for name, value in named if SENSITIVE_NAME.search(name) or "key" in name.lower()]
        hidden.append(httpx.URL(profile.network.proxy or "").password)
        hidden += profile.upstream.secrets if profile.upstream else []
        hidden += [profile.host.client_secret or "", *profile.host.headers.values()] if profile.host else []
        for value in (*hidden, *find_literal_secrets(profile)):
            self.secrets.hide_value(value)
