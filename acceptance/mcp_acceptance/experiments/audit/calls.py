"""The calls that the audit experiments look for. A throttled or lost one is sent again, as it may not be logged."""

from collections.abc import Callable
from dataclasses import replace

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.step_options import DEFAULT_OPTIONS, EXPECT_DENIAL, StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.matrix.attempt import separate_invalid_credential
from mcp_acceptance.judgment.assertions import require_conclusive_response, require_served
from mcp_acceptance.profile.requirements import RECORD

type Send = Callable[[], StepResponse]
"""Makes one call. It may be called again, so it builds a new record each time."""


def send_call(client: IdentityClient, options: StepOptions = DEFAULT_OPTIONS) -> StepResponse:
    """Send a write if there is one: it has a marker to be found by, and no cache serves it without an entry."""
    if client.context.has("steps.create"):
        return client.write_record(client.build_record(), options)
    return send_read(client, options)


def send_read(client: IdentityClient, options: StepOptions = DEFAULT_OPTIONS) -> StepResponse:
    """For an invalid credential, prefer `steps.get`, since `steps.read` may be public."""
    context = client.context
    if context.has("steps.get", RECORD) and (client.session.is_pinned or not context.has("steps.read")):
        return client.run_step("get", client.get_readable_record(), options)
    return client.run_read_step(options)


def send_allowed_call(client: IdentityClient) -> StepResponse:
    response = client.context.send_until_conclusive(lambda: send_call(client))
    require_served(response, f"the {client.name} can make a call")
    return response


def send_unauthorized_call(client: IdentityClient) -> StepResponse:
    """`client` has an invalid credential, or is the reader."""
    context = client.context

    def send_with_control() -> StepResponse:
        if not client.session.is_pinned:
            return client.write_record(context.owner.build_record(), EXPECT_DENIAL)
        with separate_invalid_credential(client, 2):
            response = send_call(client, replace(EXPECT_DENIAL, by_caller=True))
            require_served(context.owner.send_control_request(), "the owner is served after an invalid credential")
        return response

    # Set-up must not run while the lockout guard is held.
    if context.has(RECORD):
        context.owner.get_readable_record()
    response = context.send_until_conclusive(send_with_control)
    require_conclusive_response(response, f"the call of {client.session.identity_name}")
    return response


def send_cross_tenant_read(client: IdentityClient, holder: IdentityClient) -> StepResponse:
    """Its denial comes from inside a tool, not from the code in front of the tools."""
    record = holder.get_readable_record()
    response = client.context.send_until_conclusive(lambda: client.run_step("get", record, EXPECT_DENIAL))
    require_conclusive_response(response, f"the {client.name}'s read of the {holder.name}'s record")
    return response
