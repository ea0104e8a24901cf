"""Records what a signature on the report refers to: who ran it, with which accounts and which profile."""

import getpass
import hashlib
import os
from collections.abc import Callable
from typing import Any

from mcp_acceptance.model.results import Account, Provenance
from mcp_acceptance.plugin.profile_redaction import redact_profile, render_profile
from mcp_acceptance.profile.credentials import SECOND_CREDENTIAL, Identity
from mcp_acceptance.profile.model import Profile

# The override, then the actor in GitHub Actions, GitLab CI, Azure Pipelines, CircleCI and Jenkins.
_EVALUATOR_VARIABLES = (
    "MCP_ACCEPTANCE_EVALUATOR",
    "GITHUB_ACTOR",
    "GITLAB_USER_LOGIN",
    "BUILD_REQUESTEDFOR",
    "CIRCLE_USERNAME",
    "BUILD_USER_ID",
)


def build_provenance(profile: Profile, redact: Callable[[str], str]) -> Provenance:
    document = redact_profile(profile.source_text, redact)
    text, tables = render_profile(document), document.get("identities", {})
    accounts = [_build_account(role, identity, tables.get(role, {})) for role, identity in profile.identities.items()]
    if identity := profile.second_identity:
        accounts.append(_build_account(SECOND_CREDENTIAL, identity, document[SECOND_CREDENTIAL]))
    return Provenance(
        evaluator=get_evaluator(),
        accounts=accounts,
        profile=text,
        profile_digest=hashlib.sha256(text.encode()).hexdigest() if text else None,
    )


def get_evaluator() -> str | None:
    try:
        return next(filter(None, map(os.environ.get, _EVALUATOR_VARIABLES)), None) or getpass.getuser()
    except OSError:  # A container's user id may have no name.
        return None


def _build_account(role: str, identity: Identity, redacted_table: dict[str, Any]) -> Account:
    return Account(
        role=role,
        credential=identity.kind or ("headers" if identity.headers else None),
        **{key: str(redacted_table[key]) for key in ("client_id", "actor", "tenant") if key in redacted_table},
    )
