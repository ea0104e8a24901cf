"""The tables that say how the suite authenticates: `[oauth]`, `[identities]`, `[tokens]` and `[second_credential]`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from mcp_acceptance.profile.table import Table
from mcp_acceptance.profile.values import ANY_CASE, Arguments, Command, Headers, Line, Period, Scope, Url

ROLES = ("owner", "outsider", "colleague", "reader", "approver")
SECOND_CREDENTIAL = "second_credential"
CREDENTIAL_KINDS = ("token", "command", "sign", "login", "client_id")


class OAuth(Table):
    """Client secrets go to the issuer's origin, or to the endpoints named here, and nowhere else."""

    issuer: Url = Field(
        description="The issuer's URL. Its metadata supplies each endpoint that this table does not set."
    )
    token_endpoint: Url | None = None
    authorization_endpoint: Url | None = None
    registration_endpoint: Url | None = None
    revocation_endpoint: Url | None = None
    introspection_endpoint: Url | None = None
    resource_metadata: Url | None = Field(
        None, description="The URL of the target's protected resource metadata, if it is on another origin."
    )


class Signing(Table):
    """A key: a PEM file's path, or the secret itself for an HS algorithm."""

    key: str
    algorithm: str | None = None
    kid: str | None = None
    typ: str = "JWT"
    claims: Arguments = {}


class Credential(Table):
    """One of `token`, `command`, `client_id`, `login` and `sign`; or `headers` alone, for an API key."""

    token: Line | None = Field(
        None, description="A token that you already have. Write ${NAME} to read it from the environment."
    )
    command: Command | None = Field(
        None, description="A program and its arguments. It prints a token, or JSON with a `token` and more `vars`."
    )
    sign: Signing | None = Field(
        None, description="A test key that the target trusts. The suite signs its own tokens with it."
    )
    login: bool = Field(False, description="Sign in by browser, with `mcp-acceptance login`.")
    client_id: Line | None = Field(
        None, description="The OAuth client. With a secret or a key, it uses client credentials."
    )
    client_secret: Line | None = Field(None, description="The client secret. It is sent only to the issuer.")
    private_key_jwt: Signing | None = Field(None, description="The key for private_key_jwt client authentication.")
    client_auth: Annotated[Literal["client_secret_basic", "client_secret_post", "none"], ANY_CASE] | None = Field(
        None, description="How the secret is sent. Default: in a header, then in the body."
    )
    refresh_token: Line | None = Field(
        None, description="An existing refresh token. Rotated tokens are stored between runs."
    )
    redirect_uri: Url | None = Field(None, description="The redirect URI of a preregistered client.")
    scope: Scope | None = Field(None, description="Default: the scope in the target's challenge.")
    resource: str | Literal[False] | None = Field(
        None, description="The audience to ask for. Default: the server's URL. `false` omits it."
    )
    params: dict[str, str] = Field({}, description="Extra token request parameters, such as `audience`.")
    scheme: str = Field("Bearer", description="The authentication scheme in the Authorization header.")
    headers: Headers = Field({}, description="Sent with every call: an API key, or a tenant's name.")
    lifetime: Period | None = Field(
        None, description="The token's lifetime, if neither the token nor its issuer states it."
    )

    @property
    def kind(self) -> str | None:
        return next((kind for kind in CREDENTIAL_KINDS if getattr(self, kind)), None)

    @model_validator(mode="after")
    def _validate_kind(self) -> Self:
        kinds = [kind for kind in CREDENTIAL_KINDS if getattr(self, kind)]
        # client_id can be combined with any other kind, for sign-in and revocation.
        if len(set(kinds) - {"client_id"}) > 1:
            raise ValueError(f"gives both {kinds[0]} and {kinds[1]}; a credential is only one of them")
        return self


class FixedRecord(Table):
    """Replaces `create` if records cannot be created. It is never changed."""

    id: int | str
    marker: Line


class Identity(Credential):
    tenant: str | None = Field(None, description="The tenant's name in the audit log.")
    actor: str | None = Field(None, description="The actor's name in the audit log.")
    vars: Arguments = Field(
        {}, description="Custom placeholders, such as a project. A record keeps its creator's values."
    )
    url: Url | None = Field(None, description="This identity's own endpoint.")
    tools: dict[str, str] = Field({}, description="This identity's own tool names, by step or by default name.")
    record: FixedRecord | None = None

    def with_changes(self, changes: Credential) -> Identity:
        """Return a copy with the keys of `changes`, whose kind replaces this one's."""
        overrides = {key: getattr(changes, key) for key in changes.model_fields_set}
        defaults = Credential()
        replaced: list[str] = []
        if changes.kind:
            replaced += [kind for kind in CREDENTIAL_KINDS if kind != "client_id"]
            replaced += ["refresh_token", "lifetime"]
        if changes.client_id:
            replaced += ["client_secret", "private_key_jwt"]
            overrides.setdefault("login", self.login and not (changes.client_secret or changes.private_key_jwt))
        if changes.sign and self.sign:
            merged = {key: getattr(changes.sign, key) for key in changes.sign.model_fields_set}
            merged["claims"] = self.sign.claims | changes.sign.claims
            overrides["sign"] = self.sign.model_copy(update=merged)
        overrides["headers"], overrides["params"] = self.headers | changes.headers, self.params | changes.params
        return self.model_copy(update={key: getattr(defaults, key) for key in replaced} | overrides)


class Tokens(Table):
    """Each is the owner's credential with these keys replaced."""

    wrong_audience: Credential | None = Field(None, description="A genuine credential for another service.")
    short_lived: Credential | None = Field(
        None, description="A token that expires in about a minute. The run waits for its expiry."
    )
    expired: Credential | None = Field(None, description="An expired token, if no short-lived one is available.")
    revocable: Credential | None = Field(
        None, description="A token that the run revokes. Default: a new token of the owner's."
    )
    signed: Credential | None = Field(
        None, description="A test key that the target trusts, for tokens that are wrong in one claim."
    )


class SecondCredential(Credential):
    """Another type of credential for the owner's account, such as an API key beside a login token."""

    name: Line = Field("second credential", description='Its name in results, such as "API key".')
    actor: str | None = Field(None, description="Its actor in the audit log. Default: any.")
    short_lived: Credential | Literal[False] | None = Field(
        None, description="As tokens.short_lived, of this type. `false` declares that this type never expires."
    )
    expired: Credential | None = Field(None, description="As tokens.expired, of this type.")
    revocable: Credential | None = Field(None, description="As tokens.revocable, of this type.")
