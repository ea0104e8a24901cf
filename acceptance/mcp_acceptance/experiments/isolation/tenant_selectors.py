"""A valid credential with something else that names the other tenant: its URL or its header."""

from dataclasses import replace
from functools import partial

from mcp_acceptance.drivers.credentials.tokens import get_tenant_headers
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.matrix.attempt import Caller, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import (
    attempt_across_tenants,
    require_private_data,
)
from mcp_acceptance.model.attempts import AttemptResult
from mcp_acceptance.model.errors import NotApplicable
from mcp_acceptance.model.record_types import qualify_step, split_step
from mcp_acceptance.profile.requirements import COUNTED_WRITES, RECORD, RECORD_READERS


def build_url_callers(client: IdentityClient, holder: IdentityClient) -> list[Caller]:
    def build_client(base: IdentityClient) -> IdentityClient:
        moved = base.with_credential(client.name, client.session.credential, new_session=True)
        moved.session.url = holder.session.url
        return moved

    bases = {f"at the {holder.name}'s URL": client}
    if client.identity.tools != holder.identity.tools:
        bases[f"with the {holder.name}'s URL and tool names"] = holder
    caller = build_identity_caller(client, holder)
    has_one_url = client.session.url == holder.session.url
    callers = [replace(caller, get_client=partial(build_client, base), variation=name) for name, base in bases.items()]
    return [] if has_one_url else callers


def build_header_callers(client: IdentityClient, holder: IdentityClient, *, omits_header: bool = False) -> list[Caller]:
    tenant_headers = dict(get_tenant_headers(holder.identity).items() - client.identity.headers.items())

    def get_headers() -> dict[str, str]:
        credential = {name: value for name, value in client.session.credential().items() if name not in tenant_headers}
        return credential if omits_header else credential | tenant_headers

    def build_caller(base: IdentityClient, suffix: str, *, new_session: bool) -> Caller:
        variation = "with no tenant header" if omits_header else f"with the {holder.name}'s tenant header"
        get_client = partial(base.with_credential, client.name, get_headers, new_session=new_session)
        return replace(build_identity_caller(client, holder), get_client=get_client, variation=variation + suffix)

    callers = [build_caller(client, "", new_session=True)]
    if not client.session.is_stateless:
        callers.append(build_caller(client, " in its open session", new_session=False))
    if client.identity.tools != holder.identity.tools and not omits_header:
        callers.append(build_caller(holder, " and tool names", new_session=True))
    return callers if tenant_headers else []


@experiment(requires=["identities.outsider"], exclusive=[Resource.ACTION_COUNTERS])
def FOREIGN_URL_ATTEMPTS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    if not build_url_callers(context.get_client("outsider"), context.owner):
        raise NotApplicable("Both tenants use one URL.")
    return attempt_across_tenants(context, _select_record_steps(context), build_url_callers)


@experiment(requires=["identities.outsider"], exclusive=[Resource.ACTION_COUNTERS])
def FOREIGN_HEADER_ATTEMPTS(context: RevisionContext) -> tuple[AttemptResult, ...]:
    if not build_header_callers(context.get_client("outsider"), context.owner):
        raise NotApplicable("No header names the tenant.")
    steps = _select_record_steps(context)
    # With no header a call may reach a default tenant, where no ownership was proven, so it only reads.
    without_header = partial(build_header_callers, omits_header=True)
    reads = attempt_across_tenants(
        context, [step for step in steps if split_step(step)[1] in RECORD_READERS], without_header
    )
    return reads + attempt_across_tenants(context, steps, build_header_callers)


def _select_record_steps(context: RevisionContext) -> list[str]:
    require_private_data(context)
    if not (reads := [step for step in RECORD_READERS if context.has(f"steps.{step}", RECORD)]):
        context.require("steps.get", RECORD)
    writes = [step for step in ("create", "update", "delete") if context.has(f"steps.{step}", *COUNTED_WRITES)]
    others = [
        qualify_step(record_type, step)
        for record_type in context.profile.records
        for step in (*RECORD_READERS, "create", "update", "delete")
        if context.for_record_type(record_type).has(
            f"steps.{step}", *(() if step in RECORD_READERS else COUNTED_WRITES)
        )
    ]
    return reads + writes + others
