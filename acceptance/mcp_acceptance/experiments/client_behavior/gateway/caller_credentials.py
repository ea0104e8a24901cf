"""Whether a gateway forwards calls with an invalid credential, or forwards a caller's credential."""

from collections.abc import Mapping
from dataclasses import dataclass

from mcp_acceptance.drivers.records import generate_marker
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.client_behavior.gateway.blocked_calls import build_backend_attempts
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.invalid_tokens import get_invalid_headers, get_usable_kinds
from mcp_acceptance.experiments.matrix.attempt import build_credential_caller
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import ALL_FORMS
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.backend import Tool
from mcp_acceptance.model.exchange import Exchange
lazy from mcp_acceptance.mocks.fingerprints import compute_fingerprints
lazy from mcp_acceptance.subjects.gateway import Backend


@dataclass(frozen=True)
class CredentialSearch:
    locations: Mapping[str, str]
    """Where the backend saw each credential, by its label."""
    exchange: Exchange
    credential_count: int
    is_owner_anonymous: bool
    is_owner_recognizable: bool
    controls: tuple[Exchange, ...]
    resource_read: Exchange


@experiment()
def INVALID_BACKEND_CALLS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    kinds = get_usable_kinds(context)
    callers = [build_credential_caller(context.owner, kind, get_invalid_headers(context, kind)) for kind in kinds]
    reads = build_backend_attempts(callers, [Tool.LOOKUP])
    return run_attempts(reads + build_backend_attempts(callers, [Tool.WRITE], ALL_FORMS))


@experiment(exclusive=[Resource.TARGET])
def FORWARDED_CREDENTIALS(context: RevisionContext) -> CredentialSearch:
    """It runs after the shared experiments, so that the search covers every credential that they used."""
    backend, owner = Backend(context), context.owner
    controls = backend.require_arrival(), backend.require_arrival(Tool.WRITE)
    resource_read = backend.read_page(owner, generate_marker()).exchange
    credentials = context.run.secrets.credentials
    locations, exchange = backend.find_secrets(credentials)
    header_values, key = " ".join(owner.session.credential().values()), backend.upstream.control_key
    is_recognizable = any(compute_fingerprints(key, secret) for secret in credentials if secret in header_values)
    return CredentialSearch(
        locations, exchange, len(credentials), owner.source.is_anonymous, is_recognizable, controls, resource_read
    )
