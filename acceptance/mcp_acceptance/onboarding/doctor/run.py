"""One run of `doctor`, from the profile's path to whether the profile is ready."""

import shlex
import sys
from functools import partial
from pathlib import Path

import click

from mcp_acceptance.drivers.cleanup import clean_up_records, forget_undeletable
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.model.errors import Inconclusive
from mcp_acceptance.model.record_types import DEFAULT_TYPE
from mcp_acceptance.onboarding.doctor.actions import ActionProbe
from mcp_acceptance.onboarding.doctor.credentials import CredentialProbe, describe_credential
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.onboarding.doctor.estimate import RunEstimate
from mcp_acceptance.onboarding.doctor.gateway import diagnose_gateway
from mcp_acceptance.onboarding.doctor.logs import LogProbe
from mcp_acceptance.onboarding.doctor.records import RecordProbe
from mcp_acceptance.onboarding.doctor.tenants import probe_tenants
from mcp_acceptance.onboarding.doctor.tools import diagnose_tools, print_coverage
from mcp_acceptance.onboarding.editing import set_key
from mcp_acceptance.onboarding.saving import save_profile
from mcp_acceptance.onboarding.server_description import open_revisions, open_run_context
from mcp_acceptance.profile.loading import load_profile, parse_profile, read_profile_text
from mcp_acceptance.protocol.session import get_server_name
from mcp_acceptance.reports.text import escape_control_characters, format_count
from mcp_acceptance.subjects.recovery import start_journal
lazy from mcp_acceptance.onboarding.doctor.host import diagnose_host


def run_doctor(path: Path, *, fix: bool, can_write: bool, verbose: bool) -> bool:
    """Return whether the profile is ready for a run."""
    with open_run_context(load_profile(path), _prompt_evaluator if sys.stdin.isatty() else None) as run:
        diagnostics = Diagnostics(run, verbose)
        if run.profile.host:
            diagnose_host(diagnostics)
            return _print_summary(diagnostics, path, is_fixed=fix)
        if can_write:
            start_journal(run)
        diagnostics.start_section("Credentials")
        if diagnostics.diagnose("identities.owner", partial(_probe_owner, run)):
            _diagnose_profile(diagnostics, run.contexts[0], can_write=can_write)
            RunEstimate(run.contexts[0], diagnostics.problems).print_sections(diagnostics)
            print_coverage(diagnostics, run.contexts[0], can_write=can_write)
        if fix and diagnostics.proposals:
            text = read_profile_text(path)
            for key, value in diagnostics.proposals.items():
                text = set_key(text, key, value)
            parse_profile(text, path)
            save_profile(path, text)
        return _print_summary(diagnostics, path, is_fixed=fix)


def _prompt_evaluator(instruction: str) -> str:
    click.echo(f"\n{escape_control_characters(instruction)}\nType the answer if it asks for one, then press Enter.")
    if not (line := sys.stdin.readline()):
        raise Inconclusive("A manual step was not answered.")
    return line


def _probe_owner(run: RunContext) -> str:
    contexts, exchange = open_revisions(run)
    if not contexts:
        is_anonymous = run.get_token_source("owner").is_anonymous and exchange.status in (401, 403)
        raise Inconclusive(f"The opening request got {exchange}." + " The profile gives no credential." * is_anonymous)
    source, revisions = contexts[0].owner.source, " and ".join(context.revision for context in contexts)
    credential = describe_credential(contexts[0], source, source.get_token())
    server = get_server_name(contexts[0].description) or "the server"
    return f"The opening request with {credential} was served by {server}, in {revisions}."


def _diagnose_profile(diagnostics: Diagnostics, context: RevisionContext, *, can_write: bool) -> None:
    run, credentials = context.run, CredentialProbe(diagnostics, context)
    probes: dict[str, RecordProbe] = {}
    try:
        if context.profile.upstream and not diagnose_gateway(diagnostics, context):
            return
        credentials.diagnose_all()
        for record_type in context.record_types:
            probe = probes[record_type] = RecordProbe(diagnostics, context.owner.for_record_type(record_type))
            is_default, parent_type = record_type == DEFAULT_TYPE, probe.profile.parent_type
            diagnostics.start_section("Steps" if is_default else f"Record type {record_type}")
            probe.diagnose_steps(can_write=can_write and not (parent_type and not probes[parent_type].creation))
            if "outsider" in credentials.working_roles:
                subject = "identities.outsider's tenant" + f", in records.{record_type}" * (not is_default)
                diagnostics.diagnose(subject, partial(probe_tenants, probe))
            if can_write and is_default:
                ActionProbe(probe).diagnose_all()
            probe.diagnose_delete()
        diagnostics.start_section("Tools")
        unusable_types = {name for name, probe in probes.items() if probe.profile.steps.create and not probe.creation}
        diagnose_tools(diagnostics, context, unusable_types)
        diagnostics.start_section("Logs")
        LogProbe(probes[DEFAULT_TYPE], can_read=credentials.can_read).diagnose_all()
    finally:
        clean_up_records(run)
        diagnostics.start_section("Left on the target")
        remaining = [] if context.profile.upstream else run.cleanup_registry.describe_remaining()
        for line in remaining + diagnostics.irreversible_changes:
            diagnostics.print_line(line)
        forget_undeletable(run)
    # It comes last, since some issuers revoke all of a client's tokens together.
    if can_write:
        diagnostics.start_section("Revocation")
        credentials.diagnose_revocation()


def _print_summary(diagnostics: Diagnostics, path: Path, *, is_fixed: bool) -> bool:
    run, problems, proposals = diagnostics.run, diagnostics.problems, diagnostics.proposals
    quoted_path, keys = shlex.quote(str(path)), f"the {format_count(len(proposals), 'key')} marked `found`"
    lines = [run.secrets.redact_text(run.clock.outage)] if run.clock.outage else []
    if problems:
        lines.append(f"{format_count(len(problems), 'problem')}, in {'; '.join(problems)}.")
    if proposals and not is_fixed:
        lines.append(f"The profile lacks {keys}. To add: mcp-acceptance doctor --fix {quoted_path}")
    is_ready = not lines
    if proposals and is_fixed:
        lines.insert(0, f"Wrote {keys} into {path}.")
    if is_ready:
        lines.append(f"Ready. Next: mcp-acceptance run {quoted_path}")
    click.secho(escape_control_characters("\n" + "\n".join(lines)), bold=True)
    return is_ready
