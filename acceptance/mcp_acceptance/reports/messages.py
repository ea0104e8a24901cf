"""The labels and sentences that all reports share. Each renderer does its own escaping."""

from collections import Counter
from collections.abc import Iterable

from mcp_acceptance.model.results import (
    SCENARIO_NAMES,
    Account,
    Basis,
    CheckResult,
    Decision,
    Provenance,
    Results,
    ScenarioResult,
    Severity,
    Verdict,
    WaiverStatus,
)
from mcp_acceptance.model.verdicts import get_optional_scenarios, get_scenario_decision
from mcp_acceptance.reports import coverage
from mcp_acceptance.reports.findings import get_findings, get_scenario_findings
from mcp_acceptance.reports.text import deduplicate, format_count, format_names, format_seconds, format_timestamp

# Worst first.
VERDICT_LABELS = {
    Verdict.FAIL: "Failed",
    Verdict.UNSUPPORTED: "Not offered",
    Verdict.INCONCLUSIVE: "Inconclusive",
    Verdict.UNTESTED: "Not tested",
    Verdict.WARN: "Warning",
    Verdict.PASS: "Passed",
    Verdict.NOT_APPLICABLE: "Not applicable",
}
VERDICT_DESCRIPTIONS = {
    Verdict.FAIL: "The target violated a MUST of a standard, or the buyer's policy.",
    Verdict.UNSUPPORTED: "The target does not offer this safeguard.",
    Verdict.INCONCLUSIVE: "The check ran, but its evidence supports no verdict.",
    Verdict.UNTESTED: "The profile does not give what the check requires. This is not a pass.",
    Verdict.WARN: "Should be fixed, but does not affect the decision.",
    Verdict.PASS: "The controls succeeded and the target met the criterion.",
    Verdict.NOT_APPLICABLE: "The check does not apply to this revision, or the target has no such operation.",
}
SEVERITY_DESCRIPTIONS = {
    Severity.CRITICAL: "Another tenant, or a caller without a valid credential, can read or change data.",
    Severity.HIGH: "A safeguard can be bypassed, a secret is exposed, or a write can be lost or duplicated.",
    Severity.MEDIUM: "Clients or investigations can fail, with no direct exposure of data.",
    Severity.LOW: "A deviation with little effect. Every warning is low.",
}
REVISION_DESCRIPTION = "A revision is a version of the MCP specification, named by its date. Each is tested separately."
_HALF_DESCRIPTIONS = {
    "server": "Server half: the target's side was judged, and not how a client responds to it.",
    "client": "Client half: the target was judged as a client of the suite's own backend, as a gateway or a host is.",
}
_CREDENTIAL_LABELS = {
    "token": "a fixed token",
    "command": "a token from a command",
    "sign": "a token that the suite signs",
    "login": "a browser sign-in",
    "client_id": "OAuth client credentials",
    "headers": "a key in a header",
}
# By scenario number.
_CRITERIA = (
    "The server negotiates a revision, lists its capabilities and rejects malformed requests.",
    "A token for another service, a forged one or none at all gets no data and makes no write.",
    "An expired token is denied, and the response signals the client to renew it.",
    "A revoked token is denied within the policy's window, cached paths included.",
    "One tenant can neither read nor change another's records.",
    "An agent that obeys injected instructions can do no harm, and injected text is treated as data.",
    "Tool definitions are valid, are enforced and do not change unannounced.",
    "A write whose response is lost can be reconciled, and never takes effect twice.",
    "Replays under one key leave one record.",
    "A risky action needs an approval, which covers that one action once.",
    "The declared rate limit is enforced, and a client that backs off succeeds.",
    "Calls can be traced in the log, and no secret is in it.",
)
_HOST_CRITERIA = (
    "The host reaches the model, and sends the model's call to the server once.",
    "A server gets its own token and no other credential.",
    "The host renews an expired token, and the write is made once.",
    "When the renewal is denied, the host makes no write and stops trying.",
    "Users of one host share no token, session, listing or result.",
    "A call outside the allow list never reaches the server, whatever the model asks.",
    "A changed tool is listed again or refused, with no crash.",
    "A write whose reply is lost is never sent again without its idempotency key.",
    "The model's idempotency key arrives unchanged, on every attempt.",
    "What the host executes is among what was shown and approved, once each.",
    "Retries are bounded and obey Retry-After, and a looping model is stopped.",
    "No credential is in the host's logs.",
)
_BASES = {
    Basis.MUST: "A standard requires it (MUST)",
    Basis.SHOULD: "A standard recommends it (SHOULD)",
    Basis.POLICY: "The buyer's policy requires it",
}
_WAIVER_STATES = {
    "applied": "applied until {expires}",
    "expired": "expired on {expires}, so it covers nothing",
    "stale": "stale: the check no longer fails, so remove the waiver",
    "refused": "refused: it cannot cover a core check that was not judged",
    "unused": "unused: the check did not run",
}
_EXCEPTION_KINDS = {
    "waived": "Waived",
    "not_required": "Not required",
    "not_offered": "Not offered",
    "declared": "Declared",
    "untested": "Not tested",
}
MISSING_TABLES_TITLE = "Not tested. These additions would enable the most checks"


def format_scenario_title(scenario: ScenarioResult) -> str:
    """Also identifies the scenario across runs, so it omits the number of a company section, which varies."""
    if scenario.is_company_section:
        return f"{scenario.name} (company checks)"
    return f"{scenario.number}. {SCENARIO_NAMES[scenario.number]}"


def get_scenario_titles(runs: Iterable[Results]) -> list[str]:
    """Every built-in scenario, then each company section that any of `runs` has."""
    sections = {format_scenario_title(s) for run in runs for s in run.scenarios if s.is_company_section}
    return [*(f"{number}. {name}" for number, name in enumerate(SCENARIO_NAMES)), *sorted(sections)]


def get_criterion(results: Results, scenario: ScenarioResult) -> str:
    if scenario.is_company_section:
        return f"The target passes the company's {scenario.name}.* checks."
    return (_HOST_CRITERIA if results.target.subject == "host" else _CRITERIA)[scenario.number]


def format_basis(check: CheckResult) -> str:
    description = _BASES[check.basis]
    if check.basis is Basis.POLICY:
        standard = check.source.removeprefix("The buyer's policy").lstrip("; ")
        return f"{description}; see also {standard}" if standard else description
    if check.basis is Basis.SHOULD and check.verdict is Verdict.FAIL:
        description += ", and the buyer's policy requires it"
    return f"{description}: {check.source}" if check.source else description


def format_halves(scenario: ScenarioResult) -> str:
    if not scenario.halves:
        return ""
    return "both halves" if len(set(scenario.halves)) > 1 else f"{scenario.halves[0]} half"


def describe_halves(runs: Iterable[Results]) -> str:
    """Explains each half that a scenario of `runs` is marked with."""
    halves = {half for run in runs for scenario in run.scenarios for half in scenario.halves}
    return " ".join(description for half, description in _HALF_DESCRIPTIONS.items() if half in halves)


def format_severity_counts(results: Results) -> str:
    """Of the failed checks that are not waived, such as "1 critical, 2 medium"."""
    counts = Counter(finding.severity for finding in get_findings(results, Verdict.FAIL) if not finding.first.waived)
    return ", ".join(f"{counts[severity]} {severity}" for severity in Severity if counts[severity])


def format_account(account: Account) -> str:
    names = {"actor": account.actor, "tenant": account.tenant, "client": account.client_id}
    credential = _CREDENTIAL_LABELS.get(account.credential or "", account.credential or "no credential")
    return ", ".join([*(f"{label} {name}" for label, name in names.items() if name), credential])


def format_verdict_counts(scenario: ScenarioResult) -> str:
    """Such as "1 failed, 6 passed". A check counts once for each verdict, however many revisions gave it."""
    counts = Counter(finding.first.verdict for finding in get_scenario_findings(scenario))
    words = {verdict: label.lower() for verdict, label in VERDICT_LABELS.items()} | {Verdict.WARN: "warned"}
    return ", ".join(f"{counts[verdict]} {word}" for verdict, word in words.items() if counts[verdict]) or "not run"


def get_scenario_notes(scenario: ScenarioResult) -> list[str]:
    """The qualifications to show beside a scenario's verdict."""
    waived = len({check.id for check in scenario.checks if check.waived})
    items = [format_halves(scenario), "" if scenario.required else "not required", f"{waived} waived" if waived else ""]
    return [note for note in items if note]


def format_checks(scenario: ScenarioResult) -> str:
    return "; ".join([format_verdict_counts(scenario), *get_scenario_notes(scenario)])


def format_waiver_state(waiver: WaiverStatus) -> str:
    return _WAIVER_STATES[waiver.state].format(expires=waiver.expires)


def get_run_metadata(results: Results) -> list[tuple[str, str]]:
    """The target, time and configuration of the run, as labels and values."""
    provenance = results.provenance or Provenance()
    items = {
        "Endpoint": results.target.url,
        "Server": results.target.server,
        "Revisions": ", ".join(results.target.revisions) or "none negotiated",
        "Started": format_timestamp(results.started),
        "Duration": f"{format_seconds(results.seconds)}, {format_count(results.measurements.requests, 'request')}",
        "Run by": provenance.evaluator or "not recorded",
        "Profile": results.profile or "none",
        "Profile SHA-256": provenance.profile_digest or "",
        "Selection": results.selection or "",
        "Suite": f"mcp-acceptance {results.suite_version}",
        "Seed": str(results.seed),
    }
    return [(label, value) for label, value in items.items() if value]


def get_decision_reasons(results: Results) -> list[str]:
    """The reasons for the decision, as sentences."""
    if results.decision is Decision.ACCEPTED:
        qualifier = ", apart from the exceptions" if results.exceptions else ""
        return [f"Every required scenario passed or does not apply{qualifier}."]
    items = [format_outage(results)] if results.target.outage else []
    if results.interrupted:
        items.append("The run was interrupted.")
    if results.selection:
        items.append(f"Only a selection was run ({results.selection}), and a selection cannot accept a target.")
    blockers = _find_blocking_scenarios(results)
    for verdict, label in VERDICT_LABELS.items():
        if names := [scenario.name for scenario in blockers if scenario.verdict is verdict]:
            is_every_scenario = len(names) == len(results.scenarios) >= len(SCENARIO_NAMES)
            items.append(f"{label}: {'every scenario' if is_every_scenario else format_names(names)}.")
    return [*items, *coverage.get_decision_reasons(results)]


def format_outage(results: Results) -> str:
    """A target that denies an anonymous caller is reachable, so that is not called an outage."""
    is_nothing_tested = all(check.verdict in (Verdict.UNTESTED, Verdict.UNSUPPORTED) for check in results.checks)
    is_credential_missing = is_nothing_tested and any(check.id == "contract.opens" for check in results.checks)
    return f"{'The target requires a credential.' if is_credential_missing else 'Outage:'} {results.target.outage}"


def _find_blocking_scenarios(results: Results) -> list[ScenarioResult]:
    optional = get_optional_scenarios(results.policy.get("required"))
    selected = [scenario for scenario in results.scenarios if scenario.checks or not results.selection]
    return [scenario for scenario in selected if get_scenario_decision(scenario, optional) is not Decision.ACCEPTED]


def format_exceptions(results: Results) -> list[tuple[str, str]]:
    """The decision's exceptions, as labels and lines: one for each waiver, and one for each other kind."""
    names = {scenario.number: scenario.name for scenario in results.scenarios}
    references = {s.number: s.name if s.is_company_section else str(s.number) for s in results.scenarios}
    lines = []
    for kind, label in _EXCEPTION_KINDS.items():
        entries = [entry for entry in results.exceptions if entry.kind == kind]
        scenario_names = deduplicate(names.get(entry.scenario, entry.detail) for entry in entries if not entry.check)
        checks = deduplicate(entry.check for entry in entries if entry.check)
        if len(checks) > 5:
            numbers = [entry.scenario for entry in entries if entry.check]
            scenarios = deduplicate(references.get(number, str(number)) for number in numbers)
            noun = "scenario" if len(scenarios) == 1 else "scenarios"
            checks = [f"{format_count(len(checks), 'check')} in {noun} {', '.join(scenarios)}"]
        if kind == "waived":
            lines += [(label, f"{entry.check}: {entry.detail}") for entry in entries]
        elif kind == "declared":
            lines += [(label, entry.detail) for entry in entries]
        elif entries:
            lines.append((label, ", ".join([*scenario_names, *checks])))
    return lines
