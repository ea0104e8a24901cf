"""An acceptance suite that decides whether an MCP server is fit to buy.

These names are the API for writing checks. They are imported lazily, since every pytest run imports this package.
"""

lazy from mcp_acceptance.drivers.identity_client import IdentityClient
lazy from mcp_acceptance.drivers.revision_context import RevisionContext
lazy from mcp_acceptance.drivers.step_response import StepResponse
lazy from mcp_acceptance.experiments.definition import Experiment, Resource, experiment
lazy from mcp_acceptance.judgment.assertions import (
    assert_that,
    judge_all,
    require_conclusive_response,
    require_control,
    require_served,
)
lazy from mcp_acceptance.judgment.denial import assert_denied
lazy from mcp_acceptance.model.attempts import AttemptResult
lazy from mcp_acceptance.model.errors import Inconclusive, NotApplicable, Untested
lazy from mcp_acceptance.model.evidence import Evidence, merge_evidence
lazy from mcp_acceptance.model.exchange import Exchange, Outcome
lazy from mcp_acceptance.profile.model import Profile
lazy from mcp_acceptance.scheduling.catalogue import MUST, POLICY, SHOULD, check

__version__ = "0.2.0"
__all__ = [
    "MUST",
    "POLICY",
    "SHOULD",
    "AttemptResult",
    "Evidence",
    "Exchange",
    "Experiment",
    "IdentityClient",
    "Inconclusive",
    "NotApplicable",
    "Outcome",
    "Profile",
    "Resource",
    "RevisionContext",
    "StepResponse",
    "Untested",
    "assert_denied",
    "assert_that",
    "check",
    "experiment",
    "judge_all",
    "merge_evidence",
    "require_conclusive_response",
    "require_control",
    "require_served",
]
