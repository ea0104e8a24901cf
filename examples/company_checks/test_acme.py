"""A company's own checks. Run them beside the built-in ones: pytest --target reference examples/company_checks/"""

import json
from pathlib import Path

from mcp_acceptance import (
    Evidence,
    IdentityClient,
    RevisionContext,
    StepResponse,
    assert_that,
    check,
    experiment,
    require_served,
)

MAX_TOOLS = 40
MAX_READ_SECONDS = 2


@check("acme.tool-count", remedy="Split the server, or offer a smaller set of tools.")
def test_tools_fit_the_context_budget(owner: IdentityClient, tmp_path: Path) -> Evidence:
    """The owner is offered at most 40 tools."""
    listing = owner.get_listing("tools")
    require_served(listing.pages[-1], "the owner can list tools")
    (tmp_path / "tools.json").write_text(json.dumps(listing.items))
    assert len(listing.items) <= MAX_TOOLS, f"tools/list returned {len(listing.items)} tools."
    return Evidence(tuple(listing.pages), f"tools/list returned {len(listing.items)} tools.")


@experiment(requires=["steps.read"])
def read_five_times(context: RevisionContext) -> tuple[StepResponse, ...]:
    return tuple(context.owner.run_read_step() for _ in range(5))


@check("acme.read-latency", read_five_times, remedy="Serve the read call from a closer region.")
def test_reads_are_fast(observation: tuple[StepResponse, ...]) -> Evidence:
    """The fastest of five read calls takes at most 2 s."""
    for response in observation:
        require_served(response, "the owner can run steps.read")
    fastest = min((response.exchange for response in observation), key=lambda exchange: exchange.seconds)
    message = f"The fastest of five read calls took {fastest.seconds:.2f} s."
    assert_that(fastest.seconds <= MAX_READ_SECONDS, message, fastest)
    return Evidence((fastest,), message)
