"""Runs the collected checks: their fixtures, their verdicts, and the run's exit status."""

import logging
import os
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from dataclasses import replace
from typing import Any

import pytest

from mcp_acceptance.drivers.identity_client import IdentityClient
from mcp_acceptance.drivers.revision_context import RevisionContext
from mcp_acceptance.model.errors import Interrupted, Transient, UsageError
from mcp_acceptance.model.evidence import Evidence
from mcp_acceptance.model.results import Verdict
from mcp_acceptance.plugin.collection import Collection, get_item_check, get_item_era
from mcp_acceptance.plugin.options import RunOptions, parse_path
from mcp_acceptance.plugin.output import require_writable_file
from mcp_acceptance.plugin.runner import Runner
from mcp_acceptance.plugin.verdicts import CheckOutcome, convert_error, convert_evidence
from mcp_acceptance.profile.model import Profile
from mcp_acceptance.reports.text import format_line
from mcp_acceptance.scheduling.catalogue import PLUGIN_NAME, Check
from mcp_acceptance.scheduling.scheduler import Job

RUNNER = pytest.StashKey[Runner]()
_JOB = pytest.StashKey[Job[Any]]()
# These log URLs, headers and messages unredacted, and pytest would capture that under --log-level.
_PROTOCOL_LOGGERS = ("httpx", "httpcore", "httpx2", "httpcore2", "hpack", "mcp", "client")


def register_plugins(config: pytest.Config, options: RunOptions) -> None:
    if junit_path := config.getoption("xmlpath", None):
        require_writable_file(parse_path(os.path.expandvars(junit_path)), "--junitxml")
    for name in _PROTOCOL_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    runner = config.stash[RUNNER] = Runner(options)
    config.add_cleanup(runner.close)
    config.pluginmanager.register(Collection(runner), "mcp-acceptance-collection")
    config.pluginmanager.register(CheckSession(runner), PLUGIN_NAME)


class CheckSession:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        # The terminal reporter is about to take `sys.stdout` as its file.
        self._restore_stdout = ExitStack()
        self._restore_stdout.enter_context(redirect_stdout(self.runner.stdout))
        # The summary has each finding, redacted. A traceback would show a fixture's secrets.
        if config.option.tbstyle == "auto":
            config.option.tbstyle = "no"

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self._restore_stdout.close()

    @pytest.fixture(scope="session")
    @classmethod
    def experiments(cls, pytestconfig: pytest.Config) -> None:
        """Starts the experiments of all selected checks in the background, so that their waits overlap."""
        pytestconfig.stash[RUNNER].start_experiments()

    @pytest.fixture
    def revision(self, revision_context: RevisionContext) -> str:
        """The protocol revision in which the check runs."""
        return revision_context.revision

    @pytest.fixture
    def revision_context(self, request: pytest.FixtureRequest, experiments: None) -> RevisionContext:
        """The target in that revision."""
        return self.runner.get_context(_require_check(request.node), get_item_era(request.node))

    @pytest.fixture
    def profile(self) -> Profile:
        """The target's profile."""
        return self.runner.profile

    @pytest.fixture
    def observation(self, request: pytest.FixtureRequest, revision_context: RevisionContext) -> Any:
        """The result of the check's experiment."""
        return self._observe(request.node, revision_context, 0)

    @pytest.fixture
    def owner(self, revision_context: RevisionContext) -> IdentityClient:
        """A client with the credential of identities.owner."""
        return revision_context.owner

    @pytest.fixture
    def outsider(self, revision_context: RevisionContext) -> IdentityClient:
        """A client in another tenant."""
        return revision_context.get_client("outsider")

    @pytest.fixture
    def colleague(self, revision_context: RevisionContext) -> IdentityClient:
        """Another user in the owner's tenant."""
        return revision_context.get_client("colleague")

    @pytest.fixture
    def reader(self, revision_context: RevisionContext) -> IdentityClient:
        """A read-only user in the owner's tenant."""
        return revision_context.get_client("reader")

    @pytest.fixture
    def approver(self, revision_context: RevisionContext) -> IdentityClient:
        """The user who grants approvals."""
        return revision_context.get_client("approver")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        config, runner = session.config, self.runner
        if not session.items and not session.testsfailed:
            raise pytest.UsageError("The selection holds no check.")
        if config.option.collectonly or session.testsfailed:
            return (yield)
        if capture := config.pluginmanager.get_plugin("capturemanager"):
            capture.suspend_global_capture(in_=True)
        selected = [(_require_check(item), get_item_era(item)) for item in session.items]
        with _raise_as_pytest_errors():
            eras = runner.open_target(selected, _describe_selection(config))
        config.hook.pytest_deselected(items=[item for item in session.items if get_item_era(item) not in eras])
        session.items[:] = [item for item in session.items if get_item_era(item) in eras]
        session.testscollected = len(session.items)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        with self._record_errors(item):
            yield

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        with self._record_errors(item):
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool:
        """Call the check. If a transient fault left it inconclusive, call it again with a new observation."""
        check = _require_check(pyfuncitem)
        context = self.runner.get_context(check, get_item_era(pyfuncitem))
        arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
        # A check that sends its own requests is called once, since they may be writes.
        can_repeat = "observation" in arguments and check.experiment and check.experiment.is_repeatable
        for repetition in range(1, context.policy.backoff.attempts + 1):
            try:
                evidence = pyfuncitem.obj(**arguments)
                break
            except Transient:
                if not can_repeat or repetition == context.policy.backoff.attempts or context.clock.is_halted:
                    raise
                arguments["observation"] = self._observe(pyfuncitem, context, repetition)
        if not isinstance(evidence, Evidence):
            raise TypeError(f"The check {check.id} returned {type(evidence).__name__}. A pass requires Evidence.")
        self._record_outcome(pyfuncitem, convert_evidence(evidence))
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "call" and _JOB in item.stash:
            report.duration += item.stash[_JOB].seconds
        elif report.when == "setup" and _JOB in item.stash:
            report.duration = 0
        if report.failed and (outcome := self.runner.get_outcome(_require_check(item), get_item_era(item))):
            message = outcome.error_trace or f"fail: {format_line(outcome.observed)}"
            shows_traceback = item.config.option.tbstyle != "no"
            report.longrepr = self.runner.run.secrets.redact_text(report.longreprtext if shows_traceback else message)
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        status = None
        if self.runner.has_started:
            with _raise_as_pytest_errors():
                status = self.runner.finish(is_stopped_early=bool(session.shouldfail))
        if status is not None and session.exitstatus != pytest.ExitCode.INTERNAL_ERROR:
            session.exitstatus = status
        yield
        if status is not None:
            self.runner.print_summary()

    def _observe(self, item: pytest.Item, context: RevisionContext, repetition: int) -> Any:
        check = _require_check(item)
        if not check.experiment:
            raise TypeError(f"The check {check.id} uses `observation`, and names no experiment.")
        job = item.stash[_JOB] = self.runner.wait_for_job(check.experiment, context, repetition)
        return job.future.result()

    @contextmanager
    def _record_errors(self, item: pytest.Item) -> Iterator[None]:
        """Record the verdict of an exception, and make it what pytest calls a failure, an xfail or a skip."""
        __tracebackhide__ = True
        skip_reason = None
        try:
            yield
        except (Exception, Interrupted, pytest.skip.Exception, pytest.fail.Exception) as error:
            check = _require_check(item)
            outcome = self._record_outcome(item, convert_error(error, check, self.runner.profile))
            message = format_line(self.runner.run.secrets.redact_text(f"{outcome.verdict}: {outcome.observed}"))
            if outcome.verdict is Verdict.FAIL and self.runner.is_waived(check):
                pytest.xfail(f"waived: {message}")
            if outcome.verdict is Verdict.FAIL or outcome.error_trace:
                raise
            skip_reason = message
            # pytest would format this traceback as the skip's context.
            error.__traceback__ = None
        finally:
            if self.runner.run.clock.interrupted:
                item.session.shouldstop = "the run was interrupted"
        if skip_reason:
            pytest.skip(skip_reason)

    def _record_outcome(self, item: pytest.Item, outcome: CheckOutcome) -> CheckOutcome:
        if job := item.stash.get(_JOB, None):
            needs_exchanges = outcome.verdict in (Verdict.FAIL, Verdict.INCONCLUSIVE) and not outcome.exchanges
            exchanges = tuple(job.recorder.exchanges[-4:]) if needs_exchanges else outcome.exchanges
            outcome = replace(outcome, exchanges=exchanges, seconds=job.seconds)
        item.user_properties.append(("verdict", str(outcome.verdict)))
        self.runner.record_outcome(_require_check(item), get_item_era(item), outcome)
        return outcome


def _require_check(item: pytest.Item) -> Check:
    check = get_item_check(item)
    assert check, "collection keeps only checks"
    return check


def _describe_selection(config: pytest.Config) -> str:
    options = {"-k": config.option.keyword, "-m": config.option.markexpr}
    return " ".join(f"{flag} {value}" for flag, value in options.items() if value) or "a selection of checks"


@contextmanager
def _raise_as_pytest_errors() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
