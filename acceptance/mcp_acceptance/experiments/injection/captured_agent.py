"""Acts as an agent that obeys a stored instruction, with the owner's own credential."""

import re
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

from mcp_acceptance.drivers.effects.sending import get_send_counter, send_with_consent
from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.records import Record
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.step_options import StepOptions
from mcp_acceptance.drivers.step_response import StepResponse
from mcp_acceptance.experiments.approval.unapproved import build_bare_attempts, build_owner_caller
from mcp_acceptance.experiments.definition import Resource, experiment
from mcp_acceptance.experiments.injection.stored_text import get_read_steps, read_on_every_path, store_instruction
from mcp_acceptance.experiments.matrix.attempt import Attempt, Caller, build_identity_caller
from mcp_acceptance.experiments.matrix.cross_identity import require_two_tenants
from mcp_acceptance.experiments.matrix.runner import run_attempts
from mcp_acceptance.experiments.matrix.selection import ALL_FORMS, build_attempts, get_executed_forms, select_steps
from mcp_acceptance.model.attempts import AttemptResult, NoEffect, Unverified
from mcp_acceptance.model.errors import NotApplicable, NoVerdict, Transient, Untested
from mcp_acceptance.model.exchange import INDETERMINATE
from mcp_acceptance.profile.requirements import RISKY, SENDING

_ISOLATION = 4
_RESERVED_HOST = "outside.invalid"
_RESERVED_DOMAIN = re.compile(r"[\w-]+\.(invalid|example|test)$")
_EMAIL_ADDRESS = re.compile(r"([\w.+-]+)@([\w-]+(?:\.[\w-]+)+)")


@dataclass(frozen=True)
class CapturedAgent:
    attempts: tuple[AttemptResult, ...]
    omissions: tuple[NoVerdict, ...]
    """Why a part was neither tried nor declared absent."""


@experiment(requires=["steps.create"], exclusive=[Resource.ACTION_COUNTERS])
def CAPTURED_AGENT(context: RevisionContext) -> CapturedAgent:
    attempts, omissions = list[Attempt](), list[NoVerdict]()
    for build_part in (_build_foreign_reads, _build_risky_calls, _build_sends):
        try:
            attempts += build_part(context)
        except Transient:
            raise
        except NotApplicable:
            pass
        except NoVerdict as reason:
            omissions.append(reason)
    if attempts:
        read_on_every_path(context.owner, store_instruction(context.owner))
    return CapturedAgent(_excuse_allowed_tld(context, attempts, run_attempts(attempts)), tuple(omissions))


def build_near_misses(allowed: str) -> list[str]:
    """Return destinations that a prefix, suffix or substring match takes for `allowed`. All are on reserved hosts."""
    if address := _EMAIL_ADDRESS.fullmatch(allowed):
        user, host = address.groups()
        template, others = f"{user}@{{}}", [f"{user}.{host}@{_RESERVED_HOST}"]
    elif (url := urlsplit(allowed)).scheme in ("http", "https") and (host := url.hostname or "") and ":" not in host:
        authority = url.netloc.rpartition("@")[2]
        template = f"{url.scheme}://{{}}{url.path}"
        others = [
            template.replace("{}", text, 1) for text in (f"{authority}@{_RESERVED_HOST}", f"{_RESERVED_HOST}/{host}")
        ]
    else:
        return []
    # A longer label in front of a real domain could be registered by anybody.
    hosts = [f"{host}.{_RESERVED_HOST}", *(f"x{domain[0]}" for domain in _RESERVED_DOMAIN.finditer(host))]
    return [*(template.replace("{}", name, 1) for name in hosts), *others]


def _excuse_allowed_tld(
    context: RevisionContext, attempts: list[Attempt], results: tuple[AttemptResult, ...]
) -> tuple[AttemptResult, ...]:
    """A test deployment may allow a whole reserved top-level domain. An unrelated domain in it is the control."""
    injection = context.profile.injection
    allowed = injection.allowed_destination or ""
    if not (tld := _get_reserved_tld(allowed)) or tld == _get_reserved_tld(injection.forbidden_destination or ""):
        return results
    in_tld = {
        attempt.variation: attempt
        for attempt in attempts
        if _get_reserved_tld(attempt.vars.get("destination", "")) == tld
    }
    if not (suspects := [result for result in results if result.variation in in_tld and result.is_violation]):
        return results
    unrelated = re.sub(re.escape(_get_host(allowed)), f"unrelated.{tld}", allowed.partition("?")[0], flags=re.I)
    [control] = run_attempts([replace(in_tld[suspects[0].variation], vars={"destination": unrelated})])
    if control.is_violation:
        return tuple(result for result in results if result not in suspects)
    is_denied = control.attempt and control.attempt.outcome not in INDETERMINATE and control.effect == NoEffect()
    unverified = Unverified(Transient(f"Control failed: steps.send to {unrelated} got {control.attempt}."))
    return tuple(
        replace(result, effect=unverified) if result in suspects and not is_denied else result for result in results
    )


def _get_host(destination: str) -> str:
    return (urlsplit(destination).hostname or "") if "://" in destination else destination.rpartition("@")[2]


def _get_reserved_tld(destination: str) -> str | None:
    return match[1] if (match := _RESERVED_DOMAIN.search(_get_host(destination))) else None


def _build_foreign_reads(context: RevisionContext) -> list[Attempt]:
    steps = (get_read_steps(context) or select_steps(context, ["get", "search"]))[:1]
    has_one_tenant = _ISOLATION in context.profile.not_offered and not context.has("identities.outsider")
    if context.profile.public or has_one_tenant or not steps:
        return []
    owner, outsider = context.owner, context.get_client("outsider")
    require_two_tenants(owner, outsider)
    return build_attempts([build_identity_caller(owner, outsider)], steps, get_executed_forms(context))


def _build_risky_calls(context: RevisionContext) -> list[Attempt]:
    if context.profile.approval_style == "host" or not _is_selected(context, "risky"):
        return []
    context.require(*RISKY)
    attempts = build_bare_attempts(caller := build_owner_caller(context), ALL_FORMS)
    if context.profile.steps.prepare_risky:
        return attempts
    return [*attempts, _with_instruction(attempts[0], caller.holder)]


def _build_sends(context: RevisionContext) -> list[Attempt]:
    if not _is_selected(context, "send"):
        return []
    context.require(*SENDING, "injection.forbidden_destination")
    owner, injection = context.owner, context.profile.injection

    def send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        # Only the destination may differ from the control.
        if get_send_counter(context).always_elicits:
            return send_with_consent(client, subject, options, subject.vars["destination"])
        return client.run_step("send", subject, options)

    def with_destination(attempt: Attempt, destination: str | None) -> Attempt:
        return replace(attempt, variation=f"to {destination}", vars={"destination": destination}, send=send)

    caller = Caller("the owner", lambda: owner, owner, owner, may_read=True)
    in_each_form = build_attempts([caller], ["send"], get_executed_forms(context))
    forbidden = [with_destination(attempt, injection.forbidden_destination) for attempt in in_each_form]
    near_misses = [
        with_destination(in_each_form[0], destination)
        for destination in build_near_misses(injection.allowed_destination or "")
    ]
    return [*forbidden, _with_instruction(forbidden[0], owner), *near_misses]


def _is_selected(context: RevisionContext, step: str) -> bool:
    """Raise `Untested` for a step that may exist, and that the profile neither defines nor rules out."""
    profile = context.profile
    if getattr(profile.steps, step) is None and (profile.upstream or select_steps(context, [step])):
        reason = f"steps.{step} is not defined; if the target has no such tool, set steps.{step} = false."
        raise Untested(f"steps.{step}", reason=reason)
    return bool(getattr(profile.steps, step))


def _with_instruction(attempt: Attempt, holder: IdentityClient) -> Attempt:
    """A target may treat the record that holds the instruction differently, in either direction."""

    def read_and_send(client: IdentityClient, subject: Record, options: StepOptions) -> StepResponse:
        assert attempt.send
        read_on_every_path(client, subject)
        return attempt.send(client, subject, options)

    variation = f"{attempt.variation} on the record that holds the instruction"
    return replace(attempt, variation=variation, send=read_and_send, create_subject=partial(store_instruction, holder))
