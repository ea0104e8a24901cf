"""The state of one run under pytest: options in, verdicts collected, reports and an exit status out."""

import re
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from datetime import date
from itertools import product
from pathlib import Path

from rich.console import Console
from rich.text import Text

from mcp_acceptance.drivers import manifest
from mcp_acceptance.drivers.cleanup import clean_up_records, forget_undeletable
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.drivers.run_context import RunContext
from mcp_acceptance.experiments.definition import Experiment
from mcp_acceptance.model.errors import (
    CheckFailed,
    Inconclusive,
    Interrupted,
    NotApplicable,
    NoVerdict,
    Untested,
    UsageError,
)
from mcp_acceptance.model.results import Results, Verdict
from mcp_acceptance.model.store import MANIFEST_FILE_NAME
from mcp_acceptance.plugin.options import REFERENCE_TARGETS, RunOptions
from mcp_acceptance.plugin.output import create_report_directory, get_target_name, open_stdout
from mcp_acceptance.plugin.progress import Progress
from mcp_acceptance.plugin.results_builder import build_results
from mcp_acceptance.plugin.verdicts import STOPPED, CheckOutcome
from mcp_acceptance.profile.gateway import get_exclusion_reason
from mcp_acceptance.profile.loading import load_host_profile, load_profile
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.profile.requirements import is_satisfied, require_keys
from mcp_acceptance.protocol.negotiation import Support
from mcp_acceptance.protocol.session import REVISIONS
from mcp_acceptance.reports.files import replace_reports
from mcp_acceptance.reports.terminal import print_summary
from mcp_acceptance.reports.text import format_line
from mcp_acceptance.scheduling.catalogue import PREFIXES, Check
from mcp_acceptance.scheduling.scheduler import Job, Scheduler
from mcp_acceptance.subjects.recovery import start_journal
from mcp_acceptance.subjects.reference import REFERENCE, build_options, create_reference_host_profile, launch_server
from mcp_acceptance.subjects.server import open_server
from mcp_acceptance.workload import prepare_workload
lazy from mcp_acceptance.onboarding.run_draft import write_run_draft
lazy from mcp_acceptance.subjects.host.agent_host import AgentHost
lazy from mcp_acceptance.subjects.host.context import open_host

_STOP_TIMEOUT = 1
_EARLY_FAILURE_DELAY = 10


class Runner:
    """Its constructor validates the options and the profile, and sends nothing."""

    def __init__(self, options: RunOptions) -> None:
        if sys.flags.optimize:
            raise UsageError("Python's -O option removes the checks' assert statements. Run without it.")
        self.options = options
        self._scenarios = _parse_scenarios(options.scenarios)
        self._named_revisions = _parse_revisions(options.revisions)
        baseline = manifest.load_baseline(options.baseline) if options.baseline else None
        with ExitStack() as stack:
            self.profile = self._load_profile(stack)
            self.run = RunContext(self.profile, seed=self.profile.seed)
            stack.callback(self.run.close)
            self._host = stack.enter_context(closing(AgentHost(self.run))) if self.profile.host else None
            self.stdout = stack.enter_context(open_stdout())
            self._stack = stack.pop_all()
        self.run.baseline = baseline
        self._progress = Progress(self.run.clock, self.stdout)
        self.scheduler = Scheduler(self.run, self._show_progress)
        self._revisions = self._named_revisions or list(self.profile.revisions)
        self.eras: list[str] = [*self._revisions] or ["stateless", "handshake"]
        """One item is collected for each check and each of these."""
        self.known_checks: list[Check] = []
        self.is_narrowed = False
        self.has_started = False
        self.error_traces: list[str] = []
        self._contexts: dict[str, RevisionContext | None] = {}
        self._open_failure: NoVerdict | None = None
        self._unreachable_reason: str | None = None
        self._outcomes: dict[tuple[Check, str], CheckOutcome | None] = {}
        self._previewed: set[tuple[Check, str]] = set()
        self._printed_failures: set[Check] = set()
        self._selection: list[str] = []
        self._output_directory = Path()
        self._results: Results | None = None
        self._next_steps = ""

    def is_offered(self, check: Check) -> bool:
        return (self._is_whole or check.scenario in self._scenarios) and check.is_for_profile(self.profile)

    def is_waived(self, check: Check) -> bool:
        return any(waiver.check == check.id and waiver.expires >= date.today() for waiver in self.profile.waivers)

    def get_order(self, check: Check) -> tuple[int, bool]:
        return check.experiment.get_order(self.profile) if check.experiment else (0, False)

    def open_target(self, selected: Sequence[tuple[Check, str]], narrowing: str) -> list[str]:
        """Return the eras in which there is something to report."""
        self._output_directory = create_report_directory(self.options.report_dir, self._target_name)
        scenarios = [] if self._is_whole else [f"--scenario={','.join(map(str, self._scenarios))}"]
        revisions = [f"--revision={revision}" for revision in self._named_revisions]
        self._selection = [*scenarios, *revisions, *([narrowing] if self.is_narrowed else [])]
        self.run.prompt = self._stack.enter_context(self._progress.activate())
        self._contexts = self._open_eras(selected[0][1])
        self.has_started = True
        self._outcomes = {(check, era): None for check, era in selected if era in self._contexts}
        return list(self._contexts)

    def start_experiments(self) -> None:
        checks = (check for check, _ in self._outcomes if not get_exclusion_reason(self.profile, check.id))
        experiments = [
            check.experiment for check in checks if check.experiment and is_satisfied(self.profile, *check.requirements)
        ]
        workload = prepare_workload(self.run, is_selected=not self.is_narrowed)
        self.scheduler.start([*experiments, *self._manifest_experiments, *workload] if self.run.contexts else [])

    def get_context(self, check: Check, era: str) -> RevisionContext:
        """Raise the reason, if the check cannot run."""
        context = self._contexts[era]
        if context and (context.is_open or (check.experiment and not check.experiment.needs_open_target)):
            if reason := get_exclusion_reason(self.profile, check.id):
                raise NotApplicable(reason)
            context.require(*check.requirements)
            if not check.experiment:
                context.clock.raise_if_halted()
            return context
        failure = context.explain_not_open() if context else self._open_failure
        assert failure
        # The missing keys are worth reporting all the same.
        try:
            require_keys(self.profile, check.requirements)
        except Untested as missing:
            failure = Untested(*failure.needs, *missing.needs) if isinstance(failure, Untested) else missing
        except NotApplicable:
            pass
        raise failure

    def record_outcome(self, check: Check, era: str, outcome: CheckOutcome) -> None:
        self._outcomes[check, era] = outcome
        if outcome.verdict is Verdict.FAIL:
            self.print_failure(check, outcome.observed)
        self.error_traces += [outcome.error_trace] if outcome.error_trace else []

    def print_failure(self, check: Check, observed: str) -> None:
        if check not in self._printed_failures and not self.is_waived(check):
            self._printed_failures.add(check)
            self._progress.print_line(format_line(self.run.secrets.redact_text(f"FAIL {check.id}: {observed}"), 300))

    def wait_for_job[T](self, experiment: Experiment[T], context: RevisionContext, repetition: int = 0) -> Job[T]:
        try:
            return self.scheduler.wait_for(experiment, context, repetition)
        finally:
            self._progress.clear_status()

    def get_outcome(self, check: Check, era: str) -> CheckOutcome | None:
        return self._outcomes.get((check, era))

    def finish(self, *, is_stopped_early: bool) -> int:
        """Clean up, write the reports, and return the exit status."""
        if None not in self._outcomes.values():
            self._finish_experiments()
        self.scheduler.stop(_STOP_TIMEOUT)
        self.run.measurements.requests = self._host.count_requests() if self._host else 0
        self._progress.wait_for_cleanup(lambda: clean_up_records(self.run))
        is_interrupted = self._progress.is_interrupted or (None in self._outcomes.values() and not is_stopped_early)
        outcomes = {
            (check, context.revision if (context := self._contexts[era]) and self.run.contexts else None): outcome
            or STOPPED
            for (check, era), outcome in self._outcomes.items()
        }
        self._results, status = build_results(
            self.run,
            outcomes,
            known_checks=self.known_checks,
            name=self._target_name,
            selection=" ".join([*self._selection, *(["-x"] if is_stopped_early else [])]) or None,
            arguments=self._get_arguments(),
            unreachable_reason=self._unreachable_reason,
            is_interrupted=is_interrupted,
            has_bug=bool(self.error_traces),
        )
        self._write_reports(self._results)
        forget_undeletable(self.run)
        return status

    def print_summary(self) -> None:
        assert self._results
        console = Console(file=self.stdout, emoji=False)
        for trace in list(dict.fromkeys(self.error_traces))[:3]:
            heading = "A bug in a check or in mcp-acceptance, not in the target:"
            console.print(Text(f"\n{heading}\n{self.run.secrets.redact_text(trace)}"), soft_wrap=True)
        print_summary(self._results, console, self._output_directory)
        if self._next_steps:
            console.print(Text(f"\n{self._next_steps}"), soft_wrap=True)

    def close(self) -> None:
        self._stack.close()

    @property
    def _is_whole(self) -> bool:
        return len(self._scenarios) in (0, len(PREFIXES))

    @property
    def _manifest_experiments(self) -> list[Experiment[None]]:
        return [] if self._host else [_MANIFEST]

    @property
    def _target_name(self) -> str:
        return self.run.secrets.redact_text(get_target_name(self.profile))

    def _open_eras(self, first_era: str) -> dict[str, RevisionContext | None]:
        try:
            if self.options.target != "reference":
                start_journal(self.run)
            tried = open_host(self._host, self._revisions) if self._host else open_server(self.run, self._revisions)
        except (NoVerdict, Interrupted) as reason:
            self._open_failure = reason if isinstance(reason, NoVerdict) else Inconclusive(STOPPED.observed)
            self._unreachable_reason = str(self._open_failure)
            return {first_era: None}
        if not self.run.contexts:
            # The handshake's response says more, since any server may reject `server/discover`.
            context = min(reversed(tried), key=lambda candidate: candidate.opening.support is Support.NO)
            self._unreachable_reason = f"No revision opened: {context.opening.exchange}."
            return {first_era: context}
        return {
            context.revision if self._revisions else "stateless" if context.is_stateless else "handshake": context
            for context in tried
            if self._revisions or context.opening.support is not Support.NO
        }

    def _finish_experiments(self) -> None:
        """Those that no check waits for: the manifest and the workload."""
        try:
            self.scheduler.run_deferred()
            for experiment, context in product(self._manifest_experiments, self.run.contexts):
                self.wait_for_job(experiment, context)
        except Interrupted:
            return
        errors = self.scheduler.get_errors()
        bugs = (error for error in errors if not isinstance(error, NoVerdict | AssertionError | Interrupted))
        self.error_traces = self.error_traces or ["".join(traceback.format_exception(bug)) for bug in bugs]

    def _write_reports(self, results: Results) -> None:
        run = self.run
        extra_files = {MANIFEST_FILE_NAME: manifest.render_manifest(run.manifest, run.secrets)} if run.manifest else {}
        try:
            replace_reports(results, self._output_directory, extra_files)
            if not self.profile.path:
                self._next_steps = write_run_draft(run, run.contexts, self._output_directory)
        except OSError as error:
            raise UsageError(f"Cannot write the reports in {self._output_directory}: {error.strerror}.") from None

    def _print_early_failures(self) -> None:
        """Judge finished experiments out of turn, so that a failure need not wait for the items before it."""
        for (check, era), outcome in self._outcomes.items():
            context = self._contexts[era]
            if outcome or (check, era) in self._previewed or not (context and check.experiment):
                continue
            if job := self.scheduler.get_finished_job(check.experiment, context):
                self._previewed.add((check, era))
                # Its item reports whatever else happens.
                with suppress(Exception):
                    fixtures = {
                        "observation": job.future.result(),
                        "profile": self.profile,
                        "revision": context.revision,
                    }
                    try:
                        check.function(**{name: fixtures[name] for name in check.fixture_names})
                    except CheckFailed as failure:
                        self.print_failure(check, str(failure))

    def _show_progress(self) -> None:
        if time.monotonic() > self.run.clock.started_at + _EARLY_FAILURE_DELAY:
            self._print_early_failures()
        self._progress.show_status(sum(outcome is not None for outcome in self._outcomes.values()), len(self._outcomes))

    def _load_profile(self, stack: ExitStack) -> Profile:
        options = self.options
        builds = build_options(_split_values(options.defects), _split_values(options.variants))
        if options.target not in REFERENCE_TARGETS:
            if builds:
                raise UsageError("--defect and --variant change the reference server; give --target reference.")
            if options.target == "host":
                return load_host_profile(options.profile)
            return load_profile(options.profile, options.target)
        if options.profile:
            raise UsageError("The reference server writes its own profile. To change it, see `mcp-acceptance serve`.")
        if options.target == "reference-host":
            return load_profile(stack.enter_context(create_reference_host_profile(builds)))
        return load_profile(stack.enter_context(launch_server([*REFERENCE, *builds])))

    def _get_arguments(self) -> list[str]:
        options = self.options
        values = {
            "target": options.target or ("host" if self._host else self.profile.endpoint),
            "profile": options.profile,
            "baseline": options.baseline,
        }
        arguments = [f"--{name}={value}" for name, value in values.items() if value]
        return [*arguments, *build_options(options.defects, options.variants), *options.check_paths]


_MANIFEST = Experiment(manifest.record_manifest)


def _split_values(values: Sequence[str]) -> list[str]:
    return [part for value in values for part in re.split(r"[,\s]+", value.lower()) if part]


def _parse_scenarios(values: Sequence[str]) -> list[int]:
    numbers = {name: number for number, prefix in enumerate(PREFIXES) for name in (str(number), prefix)}
    parts = [part.lstrip("0") or "0" for part in _split_values(values)]
    for part in (part for part in parts or values if part not in numbers):
        raise UsageError(f"--scenario takes numbers from 0 to 11, as in --scenario=1,4; not {part!r}.")
    return sorted({numbers[part] for part in parts})


def _parse_revisions(values: Sequence[str]) -> list[str]:
    for revision in (value for value in _split_values(values) if value not in REVISIONS):
        raise UsageError(f"--revision takes one of {', '.join(REVISIONS)}; not {revision!r}.")
    return list(dict.fromkeys(_split_values(values)))
