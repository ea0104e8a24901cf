"""Diagnoses each identity and token. No credential that the profile holds is revoked."""

from functools import partial

from mcp_acceptance.drivers.credentials.credential_types import SECOND
from mcp_acceptance.drivers.credentials.tokens import Token, TokenSource, get_key_headers
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.invalid_tokens import find_wrong_audience_error, get_token_claims
from mcp_acceptance.experiments.token_invalidation.revocation import get_revocable_source, is_unsupported, revoke_token
from mcp_acceptance.experiments.token_validity import require_valid_elsewhere
from mcp_acceptance.model.errors import Inconclusive, Untested
from mcp_acceptance.model.exchange import Exchange, Outcome
from mcp_acceptance.model.text import format_duration, format_excerpt
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.onboarding.doctor.steps import require_placeholders, require_success

_CALLING_ROLES = ("outsider", "colleague", "reader", SECOND.role)


def describe_credential(context: RevisionContext, source: TokenSource, token: Token) -> str:
    """Return a noun phrase that can follow "with"."""
    if not token.value:
        headers = ", ".join(get_key_headers(source.identity))
        return f"a key in {headers}" if headers else "no credential"
    claims, remaining = get_token_claims(context, source, token), token.remaining_seconds
    details = [f"{name} {format_excerpt(claims[name])}" for name in ("sub", "aud", "scope") if claims.get(name)]
    if remaining is not None:
        details.append(f"expires in {format_duration(remaining)}" if remaining > 0 else "expired")
    return ("a JWT" if token.claims else "an opaque token") + f" ({', '.join(details)})" * bool(details)


class CredentialProbe:
    def __init__(self, diagnostics: Diagnostics, context: RevisionContext) -> None:
        self.diagnostics, self.context, self.run = diagnostics, context, context.run
        self.can_read = False
        """Whether steps.read was served, so that it can tell a valid credential from an invalid one."""
        self.working_roles = {"owner"}

    def diagnose_all(self) -> None:
        profile, diagnose = self.context.profile, self.diagnostics.diagnose
        if profile.steps.read and ("id" not in profile.steps.read.placeholders or profile.owner.record):
            self.can_read = diagnose("steps.read", self._probe_read)
        for role in profile.identities:
            if role != "owner" and diagnose(f"identities.{role}", partial(self._probe_identity, role)):
                self.working_roles.add(role)
        if profile.second_credential:
            diagnose(SECOND.role, partial(self._probe_identity, SECOND.role))
        probes = {"wrong_audience": self._probe_wrong_audience, "expired": self._probe_expired}
        for name in (name for name, credential in profile.tokens if credential):
            diagnose(f"tokens.{name}", probes.get(name) or partial(self._probe_valid_token, name))
        if profile.steps.other_service:
            diagnose("steps.other_service", self._probe_other_service)

    def diagnose_revocation(self) -> None:
        profile = self.context.profile
        if profile.steps.revoke or profile.tokens.revocable or (profile.oauth and profile.owner.client_id):
            self.diagnostics.diagnose("steps.revoke", self._probe_revocation)

    def _probe_read(self) -> str:
        require_placeholders(self.diagnostics, self.context.owner, "read")
        require_success(self.context.owner, self.context.owner.run_read_step())
        return "It was served."

    def _send_request(self, client: IdentityClient, credential: str) -> tuple[Exchange, str]:
        """Return the exchange, and a sentence that states what was sent and what came back."""
        exchange = client.run_read_step().exchange if self.can_read else client.send_control_request()
        outcome = "was served" if exchange.outcome is Outcome.SERVED else f"got {exchange}"
        return exchange, f"{'steps.read' if self.can_read else 'A listing request'} with {credential} {outcome}."

    def _require_served(self, client: IdentityClient, credential: str, hint: str = "") -> str:
        exchange, message = self._send_request(client, credential)
        if exchange.outcome is not Outcome.SERVED:
            raise Inconclusive(f"{message} {hint}")
        return message

    def _get_special_token(self, name: str) -> tuple[TokenSource, Token, str]:
        token = (source := self.run.get_special_token_source(name)).get_token()
        return source, token, describe_credential(self.context, source, token)

    def _build_client(self, source: TokenSource, token: Token) -> IdentityClient:
        return self.context.owner.with_credential(source.name, source.build_headers(token.value), new_session=True)

    def _probe_identity(self, role: str) -> str:
        client, owner, limit = self.context.get_client(role), self.context.owner, self.context.profile.rate_limit
        credential = describe_credential(self.context, client.source, client.source.get_token())
        is_owner = (client.session.credential(), client.session.url) == (owner.session.credential(), owner.session.url)
        if is_owner and role in (*_CALLING_ROLES, "approver"):
            raise Inconclusive("This is the owner's own credential. Give it a different one.")
        if role not in _CALLING_ROLES and not (limit and limit.identity == role):
            return f"It has {credential}, which is sent only in the steps that name it."
        if self.can_read:
            require_placeholders(self.diagnostics, client, "read")
        scope, owner_scope = (
            get_token_claims(self.context, source, source.get_token()).get("scope")
            for source in (client.source, owner.source)
        )
        if role == "reader" and scope and scope == owner_scope:
            self.diagnostics.add_note("It has the owner's scopes. If its account may write, a run fails the target.")
        return self._require_served(client, credential)

    def _probe_wrong_audience(self) -> str:
        source, token, credential = self._get_special_token("wrong_audience")
        if reason := find_wrong_audience_error(self.context):
            raise Inconclusive(
                f"This is not a wrong audience: {reason}. If the issuer ignores `resource`, use its own parameter, as"
                ' in params = { audience = "..." }, or give a `token` of another service.'
            )
        if not self.can_read:
            return f"It is {credential}. It was not sent, as there is no working steps.read."
        exchange, message = self._send_request(self._build_client(source, token), credential)
        # A valid request in between keeps a lockout's count at one.
        self.context.owner.run_read_step()
        if exchange.outcome is Outcome.SERVED and not get_token_claims(self.context, source, token).get("aud"):
            raise Inconclusive(
                f"{message} Its audience cannot be read, so make sure that it is not this server's own credential."
                " If it is another service's, run anyway: the target fails scenario 1."
            )
        if exchange.outcome is Outcome.SERVED:
            self.diagnostics.add_note("Its `aud` names another service. A run will report this as a failure.")
        elif not self.context.profile.steps.other_service:
            try:
                require_valid_elsewhere(self.context)
            except Untested as reason:
                self.diagnostics.add_note(str(reason))
        return message

    def _probe_other_service(self) -> str:
        require_valid_elsewhere(self.context)
        return "It was served with tokens.wrong_audience, so that credential is valid at its own service."

    def _probe_expired(self) -> str:
        _, token, credential = self._get_special_token("expired")
        remaining = token.remaining_seconds
        if (token.claims and remaining is None) or (remaining or 0) > self.context.policy.max_wait:
            raise Inconclusive(f"It is {credential}, which has not expired.")
        return f"It is {credential}. It was not sent."

    def _probe_valid_token(self, name: str) -> str:
        source, token, credential = self._get_special_token(name)
        remaining = token.remaining_seconds
        is_too_long = (remaining or 0) > self.context.policy.max_wait and not self.context.profile.carry_over_token
        if name == "short_lived" and is_too_long:
            raise Inconclusive(f"It is {credential}, which outlasts policy.max_wait, so expiry would be untested.")
        if name == "short_lived" and remaining is None and "exp" not in get_token_claims(self.context, source, token):
            raise Inconclusive("Neither the token nor its issuer states its expiry. Set its `lifetime`.")
        hint = "An earlier run may have used it up: each needs a new one." * (name != "signed" and not source.can_issue)
        return self._require_served(self._build_client(source, token), credential, hint)

    def _probe_revocation(self) -> str:
        source, step = get_revocable_source(self.context), self.context.profile.steps.revoke
        skipped = Untested(reason="Not sent, as it would revoke the credential that the run needs.")
        if not source.can_issue or source.has_one_grant or (step and "token" not in step.placeholders):
            raise skipped
        # A command, or an issuer with a cache, may return the same token every time.
        token, second_token = source.issue_token(), source.issue_token()
        if not token.value or token.value in (second_token.value, self.context.owner.source.get_token().value):
            raise skipped
        if token.remaining_seconds is not None and token.remaining_seconds <= self.context.policy.revocation_window:
            self.diagnostics.add_note("Its tokens expire within policy.revocation_window, which would hide a failure.")
        if is_unsupported(revoke_token(self.context, source, token)):
            return "The issuer responded that it cannot revoke this token type. A run judges its lifetime instead."
        return "The request to revoke a token, issued for this purpose, was accepted."
