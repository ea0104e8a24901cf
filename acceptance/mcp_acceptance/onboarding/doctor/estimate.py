"""What a run will write, about how long it will take, and which checks it will leave untested."""

import statistics
from collections import Counter
from collections.abc import Container, Iterator
from contextlib import suppress

from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.experiments.matrix.selection import READS, WRITES
from mcp_acceptance.experiments.token_invalidation.expiry import get_expiring_source
from mcp_acceptance.experiments.token_invalidation.revocation import get_revocable_source
from mcp_acceptance.model import limits
from mcp_acceptance.model.errors import NoVerdict, Untested
from mcp_acceptance.model.text import format_duration
from mcp_acceptance.onboarding.coverage_suggestions import suggest_additions
from mcp_acceptance.onboarding.doctor.diagnostics import Diagnostics
from mcp_acceptance.profile.gateway import get_exclusion_reason, get_gateway_requirements
from mcp_acceptance.profile.requirements import RISKY, SENDING, require_keys
from mcp_acceptance.reports.text import format_count
from mcp_acceptance.scheduling.catalogue import get_builtin_checks

_TOKEN_SOURCES = {"expiry": get_expiring_source, "revocation": get_revocable_source}
# Fitted to full runs on the calibration servers. Each is for one revision.
_REQUESTS_PER_CHECK, _REQUESTS_PER_READ, _REQUESTS_PER_WRITE = 5, 2, 12
_RECORDS_PER_CHECK, _RECORDS_PER_WRITE, _RECORDS_PER_KEY_CHECK, _OBJECTS_PER_APPROVAL_CHECK = 0.5, 2, 8, 5
_EXTRA_REQUESTS = dict.fromkeys(("expiry", "revocation", "idempotency", "approval", "backoff"), 14)
"""For each check whose experiment polls, races or repeats."""
_MESSAGES, _RISKY_ACTIONS, _SETTLE_WAITS = 10, 15, 10


class RunEstimate:
    def __init__(self, context: RevisionContext, failed_keys: Container[str]) -> None:
        """A run makes no attempt with an entry in `failed_keys`."""
        self.context, self.profile, self.policy = context, context.profile, context.policy
        self.revision_count = len(context.run.contexts)
        self.missing_keys: dict[str, list[str]] = {}
        self.runnable: Counter[str] = Counter()
        """The number of checks that can run, by id prefix."""
        self._classify_checks()
        steps = [key.rpartition(".")[2] for key, step in self.profile.all_steps.items() if step.is_mcp or step.identity]
        accesses = Counter(
            entry.access for key, (_, entry) in self.profile.tool_entries.items() if key not in failed_keys
        )
        # The access matrix tries each operation with each credential.
        credential_count = self._count_credentials()
        read_count = credential_count * (sum(step in READS for step in steps) + accesses["read"])
        write_count = credential_count * (sum(step in WRITES for step in steps) + accesses["write"])
        request_count = _REQUESTS_PER_READ * read_count + _REQUESTS_PER_WRITE * write_count
        for prefix, check_count in self.runnable.items():
            request_count += check_count * (_REQUESTS_PER_CHECK + _EXTRA_REQUESTS.get(prefix, 0))
        self.request_count = self.revision_count * request_count
        # Scenarios 7 and 8 run on each record type.
        type_checks = len(self.profile.records) * (self.runnable["timeout"] + self.runnable["idempotency"])
        self.request_count += self.revision_count * type_checks * _REQUESTS_PER_WRITE
        record_count = _RECORDS_PER_CHECK * self.runnable.total() + _RECORDS_PER_WRITE * write_count
        record_count += _RECORDS_PER_KEY_CHECK * self.runnable["idempotency"] + _RECORDS_PER_WRITE * type_checks
        self.record_count = self.revision_count * record_count * context.has("steps.create")

    def print_sections(self, diagnostics: Diagnostics) -> None:
        diagnostics.start_section("A run will")
        for line in [*(list(self._describe_writes()) or ["write nothing"]), self._describe_duration()]:
            diagnostics.print_line(line)
        checks = format_count(len(self.missing_keys), "check")
        diagnostics.start_section(f"{checks} will be untested. These additions would enable the most")
        for line in suggest_additions(self.profile, self.missing_keys):
            diagnostics.print_line(line)

    def _classify_checks(self) -> None:
        for check in get_builtin_checks():
            if not check.is_for_profile(self.profile) or get_exclusion_reason(self.profile, check.id):
                continue
            try:
                require_keys(self.profile, check.requirements)
                if check.prefix in _TOKEN_SOURCES and check.subject == "server":
                    _TOKEN_SOURCES[check.prefix](self.context)
                self.runnable[check.prefix] += 1
            except Untested as reason:
                if check.scenario not in self.profile.not_offered:
                    self.missing_keys[check.id] = get_gateway_requirements(self.profile, reason.needs)
            except NoVerdict:
                pass

    def _count_credentials(self) -> int:
        """No token, junk and a forged one; then those of the profile. Tenants are tried in both directions."""
        identities, tokens = self.profile.identities, self.profile.tokens
        return (
            3
            + bool(tokens.wrong_audience)
            + sum(bool(self.runnable[prefix]) for prefix in _TOKEN_SOURCES)
            + 2 * ("outsider" in identities)
            + ("reader" in identities)
            + 2 * bool(self.profile.second_credential)
            + ("colleague" in identities and self.policy.isolate_users)
        )

    def _describe_writes(self) -> Iterator[str]:
        profile, steps, revision_count = self.profile, self.profile.steps, self.revision_count
        object_count = revision_count * _OBJECTS_PER_APPROVAL_CHECK * self.runnable["approval"]
        if record_count := self.record_count + (0 if steps.prepare_risky else object_count):
            tables = [profile.for_record_type(name).steps for name in profile.record_types]
            deletes = {table.create.tool or "steps.create": table.delete for table in tables if table.create}
            left = ", ".join(tool for tool, delete in deletes.items() if not delete or delete.manual)
            outcome = (
                "at the backend" if profile.upstream else f"and LEAVE those of {left}" if left else "and delete them"
            )
            yield f"create about {_format_rounded(record_count)} records with {', '.join(deletes)}, {outcome}"
        if steps.prepare_risky and object_count:
            tool = steps.prepare_risky.tool or "steps.prepare_risky"
            yield f"create about {_format_rounded(object_count)} objects with {tool}, and LEAVE them"
        if steps.risky and self.context.has(*RISKY):
            action_count = _format_rounded(revision_count * _RISKY_ACTIONS)
            yield f"really perform {steps.risky.tool or 'steps.risky'} about {action_count} times"
            if steps.other_risky:
                yield f"really perform {steps.other_risky.tool or 'steps.other_risky'} a few times, once approved"
        if writes := dict.fromkeys(tool for tool, entry in profile.tool_entries.values() if entry.access == "write"):
            yield f"call {', '.join(writes)} on its own records"
        if self.context.has(*SENDING):
            yield f"send about {revision_count * _MESSAGES} messages to {profile.injection.allowed_destination}"
        if self.runnable["revocation"]:
            with suppress(NoVerdict):
                source = get_revocable_source(self.context)
                is_issued = source.can_issue and not source.has_one_grant
                yield "revoke a token issued for the purpose" if is_issued else "revoke tokens.revocable, permanently"
        if steps.change_schema:
            yield "change the schema, and restore it"
        if profile.workload:
            yield f"run a workload of {format_count(profile.workload.tasks, 'task')}, which writes too"
        if (limit := profile.rate_limit) and limit.burst and self.runnable["backoff"]:
            yield f"exceed the rate limit with up to {2 * limit.calls + 1:,} calls"
        if manual := [key for key, step in profile.all_steps.items() if step.manual]:
            yield f"prompt you at the terminal, each time it needs {', '.join(manual)}"

    def _describe_duration(self) -> str:
        limit, latencies = self.profile.rate_limit, self.context.run.latencies.values()
        latency = statistics.median([seconds for samples in latencies for seconds in samples] or [0])
        concurrency = limits.REQUESTS_IN_FLIGHT if limit else limits.REQUESTS_IN_FLIGHT_UNDECLARED
        durations = {"the requests themselves": self.request_count * latency / concurrency, **self._get_waits()}
        if limit and limit.identity in (None, "owner"):
            durations["staying under the rate limit"] = self.request_count / limit.calls * limit.per
        longest = max(durations, key=durations.__getitem__)
        seconds = durations[longest] + _SETTLE_WAITS * self.policy.settle * bool(self.record_count)
        seconds += limit.per if limit and limit.burst else 0
        skew = f". Add up to {format_duration(self.policy.clock_skew)} if the target serves a token past its expiry"
        return (
            f"send about {_format_rounded(self.request_count)} requests, and take about"
            f" {format_duration(max(round(seconds), 1))}; the longest part is {longest}"
            + skew
            * bool(self.runnable["expiry"] and self.policy.clock_skew > seconds / 10)
        )

    def _get_waits(self) -> dict[str, float]:
        contract = self.profile.idempotency
        waits = {
            "policy.revocation_window": self.policy.revocation_window * bool(self.runnable["revocation"]),
            "approval.ttl": (self.profile.approval.ttl or 0) * bool(self.runnable["approval"]),
            "idempotency.retention": min((contract and contract.retention) or 0, self.policy.max_wait),
        }
        with suppress(NoVerdict):
            source = get_expiring_source(self.context)
            if self.runnable["expiry"] and source.name != "expired" and not source.identity.sign:
                waits["the wait for a token to expire"] = source.get_token().lifetime or 0
        return {reason: seconds for reason, seconds in waits.items() if seconds <= self.policy.max_wait}


def _format_rounded(number: float) -> str:
    return f"{float(f'{number:.{1 if number < 100 else 2}g}'):,.0f}"
