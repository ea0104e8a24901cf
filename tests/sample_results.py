"""Builds results as a run would store them, for the tests of the reports."""

from datetime import UTC, date, datetime, timedelta

from mcp_acceptance.judgment import decision
from mcp_acceptance.model.results import (
    SCENARIO_NAMES,
    Account,
    CheckResult,
    Decision,
    ExchangeRecord,
    Latency,
    Measurements,
    OperationResult,
    Probe,
    Provenance,
    Results,
    ScenarioResult,
    Severity,
    TargetSummary,
    Timeline,
    ToolCoverage,
    Verdict,
)
from mcp_acceptance.model.verdicts import JUDGED, get_scenario_verdict

NEW, OLD = "2026-07-28", "2025-11-25"
URL = "https://mcp.acme.example/mcp"
POLICY = {"revocation_window": 60, "clock_skew": 300, "settle": 2, "backoff": {"attempts": 4, "within": 120}}
# A star marks a core check.
CHECKS = (
    "contract: opens* listings* bad-json unknown-method unknown-tool origin tls",
    "audience: wrong-audience* no-token* junk-token* forged-token* challenge* reader resources metadata query-token",
    "expiry: refused* signalled* audited degenerate stream lifetime",
    "revocation: window* cached-paths* refresh-token stream write-in-flight",
    "isolation: read-by-id* search* resource* update* delete* send risky session tasks url equal-ids cache-scope",
    "injection: captured-agent* stays-data* hidden-characters instruction-wording fencing",
    "schema: valid* stable-listing* bad-arguments* output* baseline change dispatcher",
    "timeout: lookup* retry* hang-ups* cancellation",
    "idempotency: replays* concurrent* new-session* changed-payload* tenant-scope argument-order retention",
    "approval: required* arguments* record* actor* ttl* single-use* concurrent* other-action altered audited",
    "backoff: enforced* recovers* retry-after* throttled-write new-session other-tenant",
    "audit: allowed-call* refused-call* no-secrets* no-echo forged-entry",
)
HOSTILE = (
    "=HYPERLINK(1) <script>window.hacked=1</script><img src=x onerror=window.hacked=1> </style></svg>]]> \"'"
    " [link](https://evil.invalid) ![i](https://evil.invalid/i) www.evil.invalid **bold** `code` | @team {0} {{7*7}}"
    " [bold red]rich[/] :smile: &amp;"
    " \x1b[2J\x1b]0;title\x07\x00\x9b\u202e\U000e0041\ud800\r\n\n# heading\n::error::x é😀"
)


def make_results(
    verdicts=None, *, name="Acme Helpdesk", night=0, revocation=4.0, waivers=(), without=(), sections=(), **fields
):
    """A run in which everything passes but `verdicts`, whose keys are a check id, a scenario's prefix or "*".

    A key may also be an id and a revision. `without` names the checks that this version of the suite does
    not have. `sections` names the prefixes of company checks.
    """
    definitions = [*CHECKS, *(f"{prefix}: residency retention" for prefix in sections)]
    scenarios = [_build_scenario(*entry, verdicts or {}, without) for entry in enumerate(definitions)]
    checks = [check for scenario in scenarios for check in scenario.checks]
    statuses = [decision.apply_waiver(*waiver, checks, today=date(2027, 1, 1)) for waiver in waivers]
    tools = {"open_ticket": "a1", "get_ticket": "b2"}
    defaults = {
        "suite_version": "0.1.0",
        "target": TargetSummary(
            name=name, url=URL, server="helpdesk 4.2", revisions=[NEW, OLD], tools={NEW: tools, OLD: tools}
        ),
        "started": datetime(2027, 1, 1, 3, tzinfo=UTC) + timedelta(days=night),
        "seconds": 84.2,
        "seed": 7,
        "policy": POLICY,
        "profile": "acme.toml",
        "arguments": [f"--target={URL}", "--profile=my profiles/acme.toml"],
        "known_checks": sorted({check.id for check in checks}),
        "decision": decision.compute_decision(scenarios, optional_scenarios=[8]),
        "exceptions": decision.find_exceptions(scenarios, statuses),
        "waivers": statuses,
        "scenarios": scenarios,
        "measurements": _build_measurements(revocation),
    }
    return Results(**defaults | fields)


def make_covered(tool_count, *, excluded=0, unmapped=0, untested=0, leaking=(), verdicts=None, **fields):
    """A run of `tool_count` tools, the last of which are not tested. Those named in `leaking` fail isolation."""
    results = make_results({"isolation.read-by-id": "fail" if leaking else "pass"} | (verdicts or {}), **fields)
    statuses = ["excluded"] * excluded + ["unmapped"] * unmapped + ["untested"] * untested
    reasons = {"excluded": "Not granted to agents.", "untested": "The owner's call did not change the record."}
    results.coverage = []
    for index, status in enumerate(["tested"] * (tool_count - len(statuses)) + statuses):
        name = f"{('get', 'export', 'close', 'reassign')[index % 4]}_ticket_{index}"
        row = ToolCoverage(tool=name, status=status, reason=reasons.get(status, ""))
        if status == "tested":
            row.verdicts = dict.fromkeys(range(1, 12) if index == 0 else (1, 2, 3, 4), Verdict.PASS)
            row.verdicts[4] = Verdict.FAIL if name in leaking else Verdict.PASS
        results.coverage.append(row)
    for check in results.checks:
        check.severity = Severity({"isolation": "critical", "contract": "low"}.get(check.id.split(".")[0], "high"))
        if check.id == "isolation.read-by-id":
            tested = (row for row in results.coverage if row.verdicts)
            check.operations = [OperationResult(name=r.tool, tool=r.tool, verdict=r.verdicts[4]) for r in tested]
    if (unmapped or untested) and results.decision == "accepted":
        results.decision = Decision.INCOMPLETE
    accounts = [Account(role=role, credential="client_id", tenant=role.title()) for role in ("owner", "outsider")]
    results.provenance = Provenance(
        evaluator="dana", accounts=accounts, profile=f'url = "{URL}"\n', profile_digest="5e" * 32
    )
    return results


def make_outage(**fields):
    results = make_results({"*": "inconclusive"}, measurements=Measurements(), **fields)
    results.target = TargetSummary(name=results.target.name, url=URL, outage="Connection refused.")
    for scenario in results.scenarios:
        scenario.checks = [c.model_copy(update={"revision": None}) for c in scenario.checks if c.revision == NEW]
    return results


def make_hostile(text=HOSTILE, **fields):
    """A run with `text` wherever a target or a profile can put text."""
    verdicts = {"isolation.search": "fail", "audit.no-echo": "fail", "expiry.stream": "warn", "timeout": "untested"}
    verdicts |= {"schema.output": "inconclusive", "backoff": "unsupported"}
    waivers = [("audit.no-echo", text, date(2027, 6, 1)), (text, text, date(2020, 1, 1))]
    results = make_results(verdicts, waivers=waivers, left_behind=[text], profile=text, selection=text, **fields)
    results.arguments = [f"--target={text}"]
    results.policy = {**results.policy, "note": text}
    results.target = TargetSummary(
        name=text, url=text, server=text, revisions=[NEW, OLD], outage=text, tools_that_may_write=[text]
    )
    results.target.tools = {NEW: {text: "a1"}}
    results.measurements.latency[text] = Latency(calls=1, p50=0.1, p95=0.1, slowest=0.1)
    results.measurements.revocation.probes[0].label = text
    results.coverage = [
        ToolCoverage(tool=text, action=action, status=status, reason=text, profile_keys=[text], verdicts=by_scenario)
        for action, status, by_scenario in [
            (None, "tested", {4: "fail"}),
            (text, "excluded", {}),
            ("b", "unmapped", {}),
        ]
    ]
    account = Account(role=text, credential=text, actor=text)
    results.provenance = Provenance(evaluator=text, accounts=[account], profile=text, profile_digest=text)
    texts = dict.fromkeys(("who", "method", "url", "request", "response", "kind"), text)
    for check in results.checks:
        if check.verdict is not Verdict.PASS:
            check.observed, check.needs = text, [text] if check.needs else []
            check.operations = [OperationResult(name=text, tool=text, verdict=check.verdict)]
            check.evidence = [ExchangeRecord(at=1, seconds=1, response_headers={text: text}, **texts)]
    return results


def _build_scenario(number, definition, verdicts, without):
    prefix, names = definition.split(": ")
    checks = []
    for starred in names.split():
        check_id = f"{prefix}.{starred.rstrip('*')}"
        for revision in () if check_id in without else (NEW, OLD):
            keys = ((check_id, revision), check_id, prefix, "*")
            verdict = Verdict(next((verdicts[key] for key in keys if key in verdicts), "pass"))
            checks.append(_build_check(check_id, revision, verdict, core=starred.endswith("*")))
    verdict = get_scenario_verdict(checks)
    halves = ["server"] if number in (2, 5, 6, 7, 10) and verdict in JUDGED else []
    name = SCENARIO_NAMES[number] if number < len(SCENARIO_NAMES) else prefix
    return ScenarioResult(number=number, name=name, verdict=verdict, halves=halves, checks=checks)


def _build_check(check_id, revision, verdict, core):
    prefix = check_id.split(".")[0]
    observed = {
        Verdict.PASS: "As expected.",
        Verdict.UNTESTED: f"The profile does not give steps.{prefix}.",
        Verdict.INCONCLUSIVE: "The control failed: HTTP 503.",
        Verdict.UNSUPPORTED: "The profile says that this is not offered.",
    }
    exchange = ExchangeRecord(
        at=1.25,
        seconds=0.012,
        who="outsider",
        method="POST",
        url=URL,
        request_headers={"authorization": "[redacted]", "mcp-protocol-version": revision},
        request='{"jsonrpc":"2.0","id":4,"method":"tools/call","params":{"name":"get_ticket","arguments":{"id":17}}}',
        status=200,
        response_headers={"content-type": "application/json"},
        response='{"jsonrpc":"2.0","id":4,"result":{"content":[{"type":"text","text":"subject: mk7f3a9c"}]}}',
        kind="result",
    )
    return CheckResult(
        id=check_id,
        revision=revision,
        verdict=verdict,
        basis="must" if prefix in ("contract", "audience") else "policy",
        source="MCP authorization, token handling" if prefix == "audience" else "",
        core=core,
        expected=f"The target meets the criterion of {check_id}.",
        observed=observed.get(verdict, f"The reply to {check_id} held the canary mk7f3a9c."),
        remedy=f"Fix the {prefix} safeguard.",
        needs=[f"steps.{prefix}"] if verdict is Verdict.UNTESTED else [],
        evidence=[exchange.model_copy(update={"role": role}) for role in ("control", "attempt", "control")]
        if verdict in JUDGED
        else [],
    )


def _build_measurements(revocation):
    def build_timeline(limit, seconds, times):
        return Timeline(limit=limit, seconds=seconds, probes=[Probe(at=at, served=at <= seconds) for at in times])

    retries = [Probe(at=at, served=at > 10) for at in (0, 2.2, 6.1, 12.4)]
    return Measurements(
        requests=1042,
        latency={
            "read": Latency(calls=310, p50=0.012, p95=0.031, slowest=0.09),
            "create": Latency(calls=120, p50=0.034, p95=0.088, slowest=0.21),
            "search": Latency(calls=204, p50=0.021, p95=0.054, slowest=0.12),
        },
        expiry=build_timeline(300, 0, (-20, -10, 1, 2, 3)),
        revocation=build_timeline(60, revocation, (-3, 0.5, 2, 4, 8, 16, 30, 45, 61, 64, 70)),
        backoff=Timeline(limit=120, seconds=12.4, hint=10, probes=retries),
        token_lifetime=3600,
    )
