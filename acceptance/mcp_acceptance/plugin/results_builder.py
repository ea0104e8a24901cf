"""Builds the results of a run. All text is redacted here, once every secret of the run is known."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Literal

from mcp_acceptance import __version__
from mcp_acceptance.drivers.manifest import compute_digest
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.judgment import decision
from mcp_acceptance.model.errors import EXIT_SUITE_BUG
from mcp_acceptance.model.exchange import Exchange
from mcp_acceptance.model.json_values import get_nested
from mcp_acceptance.model.results import (
    SCENARIO_NAMES,
    CheckResult,
    Decision,
    ExchangeRecord,
    OperationResult,
    Results,
    ScenarioResult,
    TargetSummary,
    Verdict,
)
from mcp_acceptance.model.verdicts import JUDGED, get_optional_scenarios, get_scenario_verdict
from mcp_acceptance.plugin.coverage import build_coverage, is_fully_covered
from mcp_acceptance.plugin.provenance import build_provenance
from mcp_acceptance.plugin.verdicts import CheckOutcome
from mcp_acceptance.profile.requirements import get_declarations
from mcp_acceptance.protocol.session import get_server_name
from mcp_acceptance.scheduling.catalogue import PREFIXES, Check
from mcp_acceptance.workload.latency import summarize_latency

_WITH_CLIENT_HALF = (2, 5, 6, 7, 10)
_MAX_TEXT_LENGTH = 2000
_MAX_HEADERS = 30
_MAX_EXCHANGES = {Verdict.FAIL: 8, Verdict.WARN: 4, Verdict.INCONCLUSIVE: 4, Verdict.PASS: 2}
_MAX_CONTROLS = 2


def build_results(
    run: RunContext,
    outcomes: Mapping[tuple[Check, str | None], CheckOutcome],
    *,
    known_checks: Sequence[Check],
    name: str,
    selection: str | None,
    arguments: Sequence[str],
    unreachable_reason: str | None,
    is_interrupted: bool,
    has_bug: bool,
) -> tuple[Results, int]:
    """Return the results and the exit status."""
    profile, required = run.profile, run.profile.policy.required
    ordered = sorted(outcomes, key=lambda key: (-known_checks.index(key[0]), key[1] or ""), reverse=True)
    findings = [
        (check.scenario, operation)
        for check, revision in ordered
        for operation in outcomes[check, revision].operations
        if check.scenario is not None
    ]
    coverage = build_coverage(run, findings, is_selection=bool(selection))
    for row in coverage or ():
        row.tool, row.reason = _redact(run, row.tool), _redact(run, row.reason)
        row.action = row.action and _redact(run, row.action)
    actions = {key: row.action for row in coverage or () for key in row.profile_keys}
    checks = [
        _build_check_result(run, check, revision, outcomes[check, revision], actions) for check, revision in ordered
    ]
    waivers = [
        decision.apply_waiver(waiver.check, waiver.reason, waiver.expires, checks, date.today())
        for waiver in profile.waivers
    ]
    prefixes = dict.fromkeys([*PREFIXES, *sorted(check.prefix for check, _ in outcomes)])
    scenarios = [
        _build_scenario(number, prefix, members, required)
        for number, prefix in enumerate(prefixes)
        if (members := [check for check in checks if check.id.startswith(f"{prefix}.")])
    ]
    selected_decision = decision.compute_decision(scenarios, get_optional_scenarios(required))
    has_coverage_gap = not (selection or is_fully_covered(coverage))
    if selected_decision is Decision.ACCEPTED and (is_interrupted or has_bug or run.clock.outage or has_coverage_gap):
        selected_decision = Decision.INCOMPLETE
    seconds, registry = time.monotonic() - run.clock.started_at, run.cleanup_registry
    run.measurements.requests += len(run.http_client.history)
    judged = (outcome for outcome in outcomes.values() if outcome.verdict in JUDGED)
    run.measurements.attempts = len(set().union(*({*outcome.exchanges} - {*outcome.controls} for outcome in judged)))
    run.measurements.latency = {
        step: summarize_latency(times) for step, times in sorted(run.latencies.items()) if times
    }
    left_behind = registry.undo_actions if profile.upstream else registry.describe_remaining()
    results = Results(
        suite_version=__version__,
        target=_summarize_target(run, name, unreachable_reason or run.clock.outage),
        started=datetime.now(UTC) - timedelta(seconds=seconds),
        seconds=round(seconds, 2),
        seed=run.seed,
        policy=profile.policy.model_dump(mode="json", exclude_none=True),
        profile=profile.path and profile.path.name,
        provenance=build_provenance(profile, run.secrets.redact_text),
        arguments=[run.secrets.redact_text(_remove_working_directory(argument)) for argument in arguments],
        selection=selection,
        interrupted=is_interrupted,
        known_checks=[check.id for check in known_checks],
        decision=Decision.INCOMPLETE if selection and selected_decision is Decision.ACCEPTED else selected_decision,
        exceptions=decision.find_exceptions(scenarios, waivers, get_declarations(profile)),
        waivers=waivers,
        scenarios=scenarios,
        coverage=coverage,
        measurements=run.measurements,
        left_behind=[_redact(run, description) for description in left_behind],
    )
    return results, EXIT_SUITE_BUG if has_bug else decision.EXIT_STATUS[selected_decision]


def _build_scenario(number: int, prefix: str, checks: list[CheckResult], required: list[int] | None) -> ScenarioResult:
    is_builtin = number < len(SCENARIO_NAMES)
    halves = {check.half for check in checks if check.verdict in JUDGED}
    return ScenarioResult(
        number=number,
        name=SCENARIO_NAMES[number] if is_builtin else prefix,
        verdict=get_scenario_verdict(checks),
        required=number == 0 or not is_builtin or required is None or number in required,
        halves=sorted(halves, reverse=True) if number in _WITH_CLIENT_HALF else [],
        checks=checks,
    )


def _build_check_result(
    run: RunContext, check: Check, revision: str | None, outcome: CheckOutcome, actions: Mapping[str, str | None]
) -> CheckResult:
    attempts = list(dict.fromkeys(outcome.exchanges))[: _MAX_EXCHANGES.get(outcome.verdict, 0)]
    controls = [control for control in dict.fromkeys(outcome.controls) if control not in attempts][:_MAX_CONTROLS]
    evidence = [_build_exchange_record(run, exchange, "attempt" if controls else None) for exchange in attempts]
    evidence += [_build_exchange_record(run, exchange, "control") for exchange in controls]
    return CheckResult(
        id=check.id,
        revision=revision,
        verdict=outcome.verdict,
        basis=check.basis,
        core=check.core or outcome.blocks_scenario,
        expected=check.criterion,
        observed=_redact(run, outcome.observed),
        needs=list(outcome.needs),
        evidence=sorted(evidence, key=lambda exchange: exchange.at),
        source=check.source,
        remedy=check.remedy,
        severity=check.severity,
        half="server" if check.subject == "server" else "client",
        seconds=round(outcome.seconds, 3),
        operations=[
            OperationResult(
                name=_redact(run, operation.name),
                tool=operation.tool and _redact(run, operation.tool),
                action=actions.get(operation.name),
                verdict=operation.verdict,
            )
            for operation in outcome.operations
        ],
    )


def _build_exchange_record(
    run: RunContext, exchange: Exchange, role: Literal["control", "attempt"] | None
) -> ExchangeRecord:
    request, own_ids = exchange.request, {str(entry.id) for entry in run.cleanup_registry.created}
    headers = run.secrets.redact_headers(dict(list(exchange.headers.items())[:_MAX_HEADERS]))
    return ExchangeRecord(
        at=round(exchange.sent_at - run.clock.started_at, 3),
        seconds=round(exchange.seconds, 3),
        who=request.identity_name,
        role=role,
        method=request.method,
        url=_redact(run, request.url),
        request_headers=run.secrets.redact_headers(request.headers),
        request=_redact(run, request.body.decode(errors="replace")),
        status=exchange.status,
        response_headers={name: value[:_MAX_TEXT_LENGTH] for name, value in headers.items()},
        response=_redact(run, exchange.get_masked_body(own_ids) or exchange.failure or ""),
        kind=exchange.kind,
    )


def _summarize_target(run: RunContext, name: str, outage: str | None) -> TargetSummary:
    tools = {revision: views["owner"]["tools"] for revision, views in run.manifest.items() if "owner" in views}
    writing_tools = {
        _redact(run, str(tool.get("name")))
        for definitions in (tools.values() if run.profile.read_only else ())
        for tool in definitions
        if get_nested(tool, "annotations", "readOnlyHint") is not True
    }
    return TargetSummary(
        name=name,
        url=_redact(run, run.profile.endpoint),
        server=_redact(run, next(filter(None, (get_server_name(context.description) for context in run.contexts)), "")),
        subject=run.profile.subject,
        revisions=[context.revision for context in run.contexts],
        outage=outage and _redact(run, outage),
        tools={
            revision: {_redact(run, str(tool.get("name"))): compute_digest(tool) for tool in definitions}
            for revision, definitions in tools.items()
        },
        tools_that_may_write=sorted(writing_tools),
    )


def _remove_working_directory(argument: str) -> str:
    """The rerun command starts in the same directory, so it need not show where that is."""
    return re.sub(rf"^(--[\w-]+=)?{re.escape(f'{Path.cwd()}{os.sep}')}(?=.)", r"\1", argument)


def _redact(run: RunContext, text: str) -> str:
    # Redacted before the final truncation, which would otherwise leave half a secret.
    redacted = run.secrets.redact_text(text[: 3 * _MAX_TEXT_LENGTH])
    is_complete = len(redacted) <= _MAX_TEXT_LENGTH and len(text) <= 3 * _MAX_TEXT_LENGTH
    return redacted if is_complete else f"{redacted[:_MAX_TEXT_LENGTH]}…"
